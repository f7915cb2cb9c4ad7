#pragma once

// Decodes weights into the prepared layout of their dense transpose, which the ordinary mainloops
// then multiply. A block takes one tile, and each of its two warps a slice.

#include <subtile/core.hpp>
#include <subtile/tile.cuh>

#include "cuda/dequant/exact_decoder.hpp"
#include "cuda/layout/device_weights.hpp"

namespace subtile::cuda {

struct DenseTranspose {
  Geometry geometry;
  WeightArrays weights;
  /// In bf16 parts that add up to the exact values.
  CodeTable table;
  const std::int32_t* column_sources;  ///< As in `LoweredMatrix`, or null.
  /// The exponent of every row of an f16 transpose.
  const std::int8_t* exponent;
  Real type;
  std::byte* target;
  std::int64_t target_row_bytes;
  std::int64_t target_rows;
  std::int8_t* target_exponents;
};

/// Writes what one lane decodes: two rows of W, which are two neighbouring columns of the target.
class TransposeWriter {
 public:
  __device__ TransposeWriter(const DenseTranspose& work, int row)
      : work_(work), is_wide_(work.type == Real::kF32) {
    const int column = row % Tile::kC;
    const int slice_bytes = is_wide_ ? Plane{32}.bytes() : Plane{16}.bytes();
    start_ = work.target + std::int64_t{row / Tile::kC} * kSlicesInTile * slice_bytes +
             (is_wide_ ? byte_of<32>(0, column) : byte_of<16>(0, column));
  }

  /// The target's even `row` and the next lie side by side, and a warp's fill whole sectors.
  __device__ void write_two(int row, const RowPair& first, const RowPair& second) const {
    if (is_wide_) {
      *reinterpret_cast<float4*>(place<32>(row)) = {first[0], first[1], second[0], second[1]};
    } else {
      *reinterpret_cast<uint2*>(place<16>(row)) = {rounded(first), rounded(second)};
    }
  }

  __device__ void write_one(int row, const RowPair& values) const {
    if (is_wide_) {
      *reinterpret_cast<RowPair*>(place<32>(row)) = values;
    } else {
      *reinterpret_cast<std::uint32_t*>(place<16>(row)) = rounded(values);
    }
  }

 private:
  /// It is the sum of what the row and the column give alone.
  template <int Bits>
  __device__ static int byte_of(unsigned row, unsigned column) {
    return Plane{Bits}.bit_in_slice(Values::kF32, row, column) / 8;
  }

  template <int Bits>
  __device__ std::byte* place(unsigned row) const {
    return start_ + row / Tile::kH * work_.target_row_bytes +
           (row % Tile::kH / Step::kH * Plane{Bits}.bytes() + byte_of<Bits>(row % Step::kH, 0));
  }

  __device__ std::uint32_t rounded(const RowPair& values) const {
    return work_.type == Real::kF16 ? pair_bits(pack_pair<half_t>(values[0], values[1]))
                                    : pair_bits(pack_pair<bfloat16_t>(values[0], values[1]));
  }

  const DenseTranspose& work_;
  bool is_wide_;
  std::byte* start_;
};

/// What a row's weights are multiplied by. The transpose is padded with zeros to whole tiles of its
/// own.
__device__ inline float factor_of_row(const DenseTranspose& work, int row, int exponent) {
  const WeightArrays& weights = work.weights;
  if (row >= work.geometry.rows) return 0;
  if (weights.exponents[row] == kNotFinite) return NAN;
  return (weights.factors != nullptr ? weights.factors[row] : 1) * power_of_two(exponent);
}

/// A step's weights in f32, in the order of a `FragmentA`.
template <class Kind>
__device__ inline Array<float, kLaneCodesInStep> exact_weights(ExactDecoder<Kind>& slice, int step,
                                                               const Layout& layout,
                                                               const CodeTable& table,
                                                               const RowPair& factor) {
  slice.enter(step);
  Array<float, kLaneCodesInStep> values{};
#pragma unroll
  for (int part = DecoderTraits<Kind>::kMostParts - 1; part >= 0; --part) {
    if (part > 0 && part >= slice.part_count(table)) continue;
    const auto elements = slice.decode(step, part, table).elements();
#pragma unroll
    for (int i = 0; i < kLaneCodesInStep; ++i) values[i] += static_cast<float>(elements[i]);
  }
  const GroupParams& params = slice.params();
  const RowPair bias = layout.offsets == Offsets::kMinimums ? params.offset : RowPair{};
#pragma unroll
  for (int i = 0; i < kLaneCodesInStep; ++i)
    values[i] = (values[i] * params.scale[i / 2 % 2] + bias[i / 2 % 2]) * factor[i / 2 % 2];
  return values;
}

/// Apart from the kernel's loop, where it would be compiled once for each step.
__device__ __noinline__ inline void scatter_columns(const DenseTranspose& work, int row, int column,
                                                    RowPair first, RowPair second) {
  const TransposeWriter writer(work, row);
#pragma unroll
  for (int i = 0; i < 2; ++i) {
    if (column + i >= work.geometry.columns) return;
    const int source = work.column_sources[column + i];
    if (source >= 0) writer.write_one(source, i == 0 ? first : second);
  }
}

/// Eight blocks leave 128 registers a thread. Left to choose, the compiler takes fewer and spills.
template <class Kind>
__global__ void __launch_bounds__(kSlicesInTile* kWarpSize, 8)
    write_dense_transpose(const __grid_constant__ DenseTranspose work) {
  extern __shared__ uint4 dense_tile[];
  const Geometry& geometry = work.geometry;
  const Layout layout = DecoderTraits<Kind>::specialize(geometry.layout);
  const int tile = blockIdx.x % geometry.tile_columns;
  const int tile_row = blockIdx.x / geometry.tile_columns;
  const auto* const source = reinterpret_cast<const uint4*>(
      work.weights.tiles + tile_row * geometry.tile_row_bytes + layout.load_start(tile));
  const int bytes = tile_row < geometry.tile_rows ? sizeof(uint4) : 0;
#pragma unroll 1
  for (int i = threadIdx.x; i < layout.load_bytes() / 16; i += blockDim.x)
    ptx::cp_async<sizeof(uint4)>(dense_tile + i, source + i, bytes);
  Pipeline().commit();

  const SlicePlace place{layout.view(reinterpret_cast<const std::byte*>(dense_tile), tile),
                         static_cast<int>(threadIdx.x / kWarpSize),
                         static_cast<int>(threadIdx.x % kWarpSize)};
  const int row = tile_row * Tile::kH + place.row();
  const std::int8_t exponent = work.type == Real::kF16 ? *work.exponent : 0;
  const RowPair factor{factor_of_row(work, row, exponent), factor_of_row(work, row + 1, exponent)};
  if (tile_row == 0) {
    // The target has no more rows than W has padded columns.
    const int end = min(std::int64_t{tile + 1} * Tile::kC, work.target_rows);
    for (int i = tile * Tile::kC + threadIdx.x; i < end; i += blockDim.x)
      work.target_exponents[i] = exponent;
  }
  Pipeline().wait();
  __syncthreads();

  const TransposeWriter writer(work, row);
  ExactDecoder<Kind> slice(layout, place);
#pragma unroll
  for (int step = 0; step < kStepsInSlice; ++step) {
    const auto values = exact_weights(slice, step, layout, work.table, factor);
#pragma unroll
    for (int i = 0; i < kLaneCodesInStep; i += 4) {
      const int column =
          tile * Tile::kC + step * Step::kC + FragmentA<bfloat16_t>::position(place.lane, i).column;
      const RowPair first{values[i], values[i + 2]};
      const RowPair second{values[i + 1], values[i + 3]};
      if (work.column_sources != nullptr) {
        scatter_columns(work, row, column, first, second);
      } else if (column < work.target_rows) {
        writer.write_two(column, first, second);
      }
    }
  }
}

}  // namespace subtile::cuda
