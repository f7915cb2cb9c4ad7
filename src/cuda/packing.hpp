#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

#include "cuda/layout.hpp"
#include "formats/lowering.hpp"

namespace subtile::cuda {

/// The bytes of a prepared matrix, on the host.
struct PackedWeights {
  std::vector<std::byte> bytes;
  /// As in `RowRange`, for every row.
  bool fits_f16 = true;
  bool fits_one_step = true;
};

/// Throws if an extent is beyond what the kernels index.
Geometry geometry_of(const LoweredMatrix& matrix);

PackedWeights pack(const Lowering& lowering);

}  // namespace subtile::cuda
