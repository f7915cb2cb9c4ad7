#pragma once

// What a lane's two rows of W are multiplied by, before and after the tensor cores.

#include <cstdint>

#include <subtile/core.hpp>
#include <subtile/tile.cuh>

#include "cuda/dequant/decoder_traits.hpp"
#include "cuda/layout/device_weights.hpp"

namespace subtile::cuda {

struct RowScaling {
  /// For the decoder to multiply its scales by.
  RowPair gain{1, 1};
  /// For the sums.
  RowPair factor{1, 1};
};

/// The rows' exponents and factors as memory holds them. They are loaded at the start of a CTA
/// tile, so that no trip to memory is left for its end, and a warp does not stall on that trip
/// until it asks for the `scaling`.
struct StoredScaling {
  StoredScaling() = default;
  /// `row` is even, and counts within the row of tiles.
  __device__ StoredScaling(const WeightArrays& tile_row, int row) {
    if (tile_row.factors != nullptr)
      factor = *reinterpret_cast<const RowPair*>(tile_row.factors + row);
    exponent_bits = *reinterpret_cast<const std::uint16_t*>(tile_row.exponents + row);
  }

  template <class SliceDecoder>
  __device__ RowScaling scaling() const {
    const auto exponents = bit_cast<Exponents>(exponent_bits);
    const Gains gains = SliceDecoder::gains(exponents);
    RowScaling result{gains.before, factor * gains.after};
#pragma unroll
    for (int i = 0; i < 2; ++i) {
      if constexpr (SliceDecoder::kTakesFactors) {
        const int exponent = min(max((bit_cast<int>(factor[i]) >> 23 & 0xff) - 127, -64), 0);
        result.gain[i] *= power_of_two(exponent);
        result.factor[i] *= power_of_two(-exponent);
      }
      if (exponents[i] == kNotFinite) result.gain[i] = result.factor[i] = NAN;
    }
    return result;
  }

  RowPair factor{1, 1};
  std::uint16_t exponent_bits = 0;
};

template <int Tokens>
__device__ inline void scale_rows(Accumulator<float, Tokens>& sums, const RowPair& factor) {
#pragma unroll
  for (int i = 0; i < Tokens / 2; ++i) sums[i] *= factor[i / 2 % 2];
}

}  // namespace subtile::cuda
