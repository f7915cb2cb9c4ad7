#pragma once

// Decodes weights into the prepared layout of their dense transpose, which the ordinary mainloops
// then multiply. A block takes one tile, and each of its two warps a strip.

#include <subtile/core.hpp>

#include "cuda/exact_decoder.hpp"
#include "cuda/kernels/epilogue.cuh"

namespace subtile::cuda {

/// Stores a row's elements at an even column and the next.
__device__ inline void store_dense_pair(const Transposition& work, int row, int column,
                                        const RowPair& values) {
  const auto place = [&](Plane plane) {
    const int strip_bytes = plane.bytes();
    return work.target + row / Tile::kH * work.target_row_bytes +
           std::int64_t{column / Tile::kC * kStripsInTile + row % Tile::kH / Step::kH} *
               strip_bytes +
           plane.bit_in_strip(Values::kF32, row % Step::kH, column % Tile::kC) / 8;
  };
  if (work.type == Real::kF32) {
    *reinterpret_cast<RowPair*>(place({32})) = values;
  } else {
    *reinterpret_cast<std::uint32_t*>(place({16})) =
        work.type == Real::kF16 ? pair_bits(pack_pair<half_t>(values[0], values[1]))
                                : pair_bits(pack_pair<bfloat16_t>(values[0], values[1]));
  }
}

template <int Decoder>
__global__ void __launch_bounds__(kStripsInTile* kWarpSize)
    transpose(const __grid_constant__ Transposition work) {
  using Strip = ExactDecoder<Decoder>;
  extern __shared__ uint4 window[];
  const Geometry& geometry = work.weights.geometry;
  const Layout layout = DecoderTraits<Decoder>::specialize(geometry.layout);
  const int tile = blockIdx.x % geometry.tile_columns;
  const int tile_row = blockIdx.x / geometry.tile_columns;
  const int lane = threadIdx.x % kWarpSize;
  if (blockIdx.x == 0) {
    for (std::int64_t i = threadIdx.x; i < work.target_rows; i += blockDim.x)
      work.exponents[i] = work.exponent;
  }

  // The transpose is padded to whole tiles of its own, so some blocks only write zeros.
  const auto* const source = reinterpret_cast<const uint4*>(
      work.weights.tiles + tile_row * geometry.tile_row_bytes + layout.window_start(tile));
  for (int i = threadIdx.x; i < layout.window_bytes() / 16; i += blockDim.x) {
    window[i] = tile_row < geometry.tile_rows ? source[i] : uint4{};
  }
  __syncthreads();

  const StripPlace place{layout.window(reinterpret_cast<const std::byte*>(window), tile),
                         static_cast<int>(threadIdx.x / kWarpSize), lane};
  const int row = tile_row * Tile::kH + place.row();
  const float gain = power_of_two(work.exponent);
  RowPair factor = load_row_scaling<Strip>(work.weights, 0, row).factor * RowPair{gain, gain};
  factor = {row < geometry.rows ? factor[0] : 0, row + 1 < geometry.rows ? factor[1] : 0};
  Strip strip(layout, place);
#pragma unroll
  for (int step = 0; step < kStepsInStrip; ++step) {
    strip.enter(step);
    Array<float, kLaneCodesInStep> codes{};
#pragma unroll
    for (int part = DecoderTraits<Decoder>::kMostParts - 1; part >= 0; --part) {
      if (part > 0 && part >= Strip::part_count(work.table)) continue;
      const auto elements = strip.decode(step, part, work.table).elements();
#pragma unroll
      for (int i = 0; i < kLaneCodesInStep; ++i) codes[i] += static_cast<float>(elements[i]);
    }
    const GroupTerms& terms = strip.terms();
    const RowPair bias = layout.offsets == Offsets::kMinimums ? terms.offset : RowPair{};
#pragma unroll
    for (int i = 0; i < kLaneCodesInStep; ++i) {
      if (i % 4 >= 2) continue;  // The second row's, which go with the first's.
      int column =
          tile * Tile::kC + step * Step::kC + FragmentA<bfloat16_t>::position(lane, i).column;
      if (column >= geometry.columns) continue;
      if (work.column_sources != nullptr) column = work.column_sources[column];
      const RowPair values{codes[i] * terms.scale[0] + bias[0],
                           codes[i + 2] * terms.scale[1] + bias[1]};
      if (column >= 0) store_dense_pair(work, column, row, values * factor);
    }
  }
}

}  // namespace subtile::cuda
