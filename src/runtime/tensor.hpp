#pragma once

#include <string>
#include <vector>

#include <subtile/tensor.hpp>

#include "formats/codec.hpp"
#include "runtime/region.hpp"

namespace subtile {

struct TensorState {
  Extents shape;
  Format format;
  Device device;
  /// As `Codec::part_bytes` lists them.
  std::vector<Region> parts;
  /// False for the bytes of a mapped file.
  bool is_writable = true;
};

/// The product of all extents but the last.
std::int64_t rows_of(const Extents& shape);

/// The size of each part of such a tensor. Throws if the format cannot hold the shape.
std::vector<std::int64_t> part_bytes(const Extents& shape, const Format& format);

/// Throws unless the parts have the sizes that the shape and format need.
Tensor make_tensor(TensorState state);

/// The bytes of a tensor on the CPU.
PackedMatrix packed_matrix(const Tensor& tensor);

/// A shape as messages show it: `[3, 4]`.
std::string describe(const Extents& shape);

}  // namespace subtile
