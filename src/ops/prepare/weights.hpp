#pragma once

#include <memory>
#include <string_view>
#include <vector>

#include <subtile/weights.hpp>

#include "ops/prepare/origin.hpp"
#include "runtime/backend.hpp"

namespace subtile {

/// A run of rows with one encoding. In a stack it has those rows of every expert.
struct Segment {
  /// Of one expert.
  std::int64_t rows;
  /// As first prepared. Reloading may since have changed the order of its columns.
  LoweredMatrix matrix;
  /// Shared with every group that it is part of.
  std::shared_ptr<Prepared> prepared;
  /// Shared and reloaded with `prepared`.
  std::shared_ptr<Origin> origin;
};

/// One or more neighbouring segments that a back end multiplies by at once.
struct SegmentGroup {
  std::shared_ptr<const Multiplicand> weights;
  std::int64_t rows;
};

using detail::WeightsState;

struct detail::WeightsState {
  Extents shape;
  Format format;
  Device device;
  /// Side by side along N. There are none if the weights have no elements.
  std::vector<Segment> segments;
  /// The segments as a forward product takes them.
  std::vector<SegmentGroup> products;

  bool is_stack() const { return shape.size() == 3; }
  std::int64_t experts() const { return is_stack() ? shape.front() : 1; }
  std::int64_t rows() const { return shape[shape.size() - 2]; }
  std::int64_t columns() const { return shape.back(); }
  /// From one expert to the next, in the prepared matrix of a segment of that many rows.
  std::int64_t padded(std::int64_t count) const {
    return is_stack() ? round_up(count, kExpertRowMultiple) : count;
  }
  /// What multiplies by all the segments at once, or null if that takes several products.
  const Multiplicand* whole(bool is_transposed) const {
    const std::size_t count = is_transposed ? segments.size() : products.size();
    return count == 1 ? products.front().weights.get() : nullptr;
  }
};

/// Weights of a state that lacks only its `products`.
Weights make_weights(WeightsState state);

/// Throws unless the tensor has the two dimensions of weights.
void check_is_matrix(const Tensor& tensor);

/// The shape of `x · Wᵀ`. Throws unless x's last extent is the weights' K.
Extents product_shape(const Extents& x, const Extents& weights);

/// Throws unless x's last extent is `depth`.
void check_depth(const Extents& x, const Extents& weights, std::int64_t depth);

/// The type of an f16, bf16 or f32 tensor. Throws for any other, calling it `role`.
Real real_type(const Format& format, std::string_view role);

}  // namespace subtile
