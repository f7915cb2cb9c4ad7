#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

#include "cuda/layout.hpp"
#include "cuda/row_range.hpp"
#include "formats/lowering.hpp"

namespace subtile::cuda {

/// The bytes of a prepared matrix, on the host.
struct PackedWeights {
  std::vector<std::byte> bytes;
  /// Whether every row fits, each under its own exponent.
  RowRange worst_row;
  /// The same for all rows under one exponent, which their transpose needs.
  RowRange whole_range;
};

/// Throws if an extent is beyond what the kernels index.
Geometry geometry_of(const LoweredMatrix& matrix);

PackedWeights pack(const Lowering& lowering);

}  // namespace subtile::cuda
