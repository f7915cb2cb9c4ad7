#pragma once

// Where a kernel finds prepared weights.

#include <cstddef>
#include <cstdint>
#include <limits>

#include "cuda/layout/layout.hpp"

namespace subtile::cuda {

/// The arrays of a prepared matrix, from some row of tiles on.
struct WeightArrays {
  const std::byte* tiles;
  const float* factors;  ///< Null if all are 1.
  const std::int8_t* exponents;

  /// The same arrays from `index` rows of tiles further on.
  SUBTILE_HOST_DEVICE WeightArrays from_tile_row(const Geometry& geometry, int index) const {
    return {tiles + index * geometry.tile_row_bytes,
            geometry.has_factors ? factors + index * Tile::kH : nullptr,
            exponents + index * Tile::kH};
  }
};

/// The arrays of the matrix that is stored at `start`.
inline WeightArrays arrays_at(const Geometry& geometry, const std::byte* start) {
  const auto* const factors = reinterpret_cast<const float*>(start + geometry.factors_start());
  return {start, geometry.has_factors ? factors : nullptr,
          reinterpret_cast<const std::int8_t*>(start + geometry.exponents_start())};
}

/// One or more prepared matrices of one layout and one K, which a kernel reads as one: the rows of
/// tiles of each follow those of the one before. That is how q, k and v, or gate and up, share a
/// launch without being copied together.
struct DeviceWeights {
  static constexpr int kMostParts = 4;

  struct Part {
    WeightArrays arrays;
    int first_tile_row = std::numeric_limits<int>::max();
    /// The rows of tiles from one expert of this part to the next.
    int expert_tile_rows;
  };

  /// Of the matrix that gives y its columns: all parts of one expert, or under GLU half of that.
  Geometry geometry;
  Part parts[kMostParts];

#ifdef __CUDACC__
  /// One row of tiles of an expert. `glu_half` is 1 for the up projection of a GLU, and otherwise
  /// 0.
  __device__ WeightArrays tile_row(int expert, int glu_half, int index) const {
    index += glu_half * geometry.tile_rows;
    Part found = parts[0];
    // Each trip to the constant cache delays the first load, so the usual case makes only one.
    if (index >= parts[1].first_tile_row) {
      int part = 1;
      SUBTILE_UNROLL
      for (int i = 2; i < kMostParts; ++i) part += index >= parts[i].first_tile_row;
      found = parts[part];
    }
    const WeightArrays arrays = found.arrays.from_tile_row(
        geometry, expert * found.expert_tile_rows + index - found.first_tile_row);
    // The compiler knows this of an argument, but not of one that is picked at run time.
    __builtin_assume(__isGlobal(arrays.tiles));
    return arrays;
  }
#endif
};

}  // namespace subtile::cuda
