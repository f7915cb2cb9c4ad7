#pragma once

#include <memory>
#include <string_view>

#include <subtile/weights.hpp>

#include "runtime/backend.hpp"

namespace subtile {

struct WeightsState {
  Extents shape;
  Format format;
  Device device;
  /// Null if the matrix has no elements.
  std::unique_ptr<Prepared> prepared;
};

/// Throws unless the tensor has the two dimensions of weights.
void check_is_matrix(const Tensor& tensor);

/// Throws unless x's last extent is the weights' K.
void check_depth(const Extents& x, const Extents& weights);

/// The shape of `x · Wᵀ`. Throws as `check_depth` does.
Extents product_shape(const Extents& x, const Extents& weights);

/// The type of an f16, bf16 or f32 tensor. Throws for any other, calling it `role`.
Real real_type(const Format& format, std::string_view role);

}  // namespace subtile
