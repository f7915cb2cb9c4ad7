#pragma once

// What the two mainloops share whose blocks are a grid of warps, `row_warps` by `k_warps`. Each
// warp has one row of tiles, and the warps of one column take the same tiles along k.

#include <subtile/core.hpp>
#include <subtile/tile.cuh>

#include "cuda/gemm/arguments.cuh"
#include "cuda/gemm/epilogue/reduction.cuh"
#include "cuda/gemm/mainloop/pin_register.cuh"
#include "cuda/gemm/mainloop/row_scaling.cuh"
#include "cuda/gemm/scheduler/tile_scheduler.cuh"

namespace subtile::cuda {

template <int Tokens>
using WarpSums = Sums[kSlicesInTile][Tokens / 8];

/// One warp's place in such a block, and how it starts and ends a CTA tile.
template <class KernelConfig>
class WarpGrid {
  static constexpr int kEighths = KernelConfig::kValue.tokens / 8;
  static constexpr bool kHasOneRow = KernelConfig::kValue.has_one_row_warp();

 public:
  /// Through shuffles, so that the compiler knows that a warp's lanes agree.
  __device__ WarpGrid(const GemmArguments& arguments, int own_lane)
      : lane(own_lane),
        row_warp(kHasOneRow ? 0 : __shfl_sync(~0U, threadIdx.y, 0)),
        k_warp(__shfl_sync(~0U, threadIdx.z, 0)),
        arguments_(arguments) {}

  /// Asking again spares a loop the registers of an earlier answer, and of all that nvcc would work
  /// out from it ahead of time.
  __device__ static WarpGrid again(const GemmArguments& arguments) {
    return {arguments, static_cast<int>(pin_register(threadIdx.x) % kWarpSize)};
  }

  __device__ int row_warps() const { return kHasOneRow ? 1 : arguments_.block.row_warps; }
  __device__ int index() const { return k_warp * row_warps() + row_warp; }
  __device__ int thread() const { return index() * kWarpSize + lane; }
  __device__ int threads() const { return arguments_.block.k_warps * row_warps() * kWarpSize; }
  /// Under GLU two neighbouring k warps, one for each half, are one column.
  __device__ int column() const { return k_warp >> is_glu(); }

  __device__ TileScheduler<KernelConfig> scheduler() const {
    return {arguments_.scheduler, arguments_.grid, column(), arguments_.block.k_warps >> is_glu()};
  }
  __device__ SavedTile saved_tile() const { return SavedTile(index()); }

  struct Weights {
    KRange k;
    WeightArrays tile_row;
    bool has_expert;
  };

  /// The weights that the warp multiplies for a CTA tile: none if its index names no expert. A warp
  /// past the last rows repeats them, and stores nothing.
  __device__ Weights open(const WorkTile& work) const {
    saved_tile().save(work, lane);
    const bool has_expert = kEighths > 1 || work.tokens.expert >= 0;
    return {{work.k.first, has_expert ? work.k.end : 0, work.k.stride},
            arguments_.weights.tile_row(max(work.tokens.expert, 0), k_warp & is_glu(),
                                        min(work.row_tile * row_warps() + row_warp,
                                            arguments_.weights.geometry.tile_rows - 1)),
            has_expert};
  }

  __device__ StoredScaling stored_scaling(const Weights& weights, int slice) const {
    if (!weights.has_expert) return {};
    return {weights.tile_row, first_row_of_lane(lane) + slice * Step::kH};
  }

  /// Takes the warp's sums to the epilogue.
  template <class SliceDecoder, class Input>
  __device__ void finish(Sums (&sums)[kSlicesInTile][kEighths],
                         const RowScaling (&scaling)[kSlicesInTile],
                         const SplitKReduction<KernelConfig>& reduction) const {
    const bool has_total = !TileScheduler<KernelConfig>::kHasStreamK ||
                           arguments_.stream_k.template gather<kEighths, kSlicesInTile>(
                               saved_tile().load(), index(), threads() / kWarpSize, lane,
                               [&](int at, int i) -> float& {
                                 return sums[at % kSlicesInTile][at / kSlicesInTile][i];
                               });
    if (!has_total) return;
    const float weight = kEighths == 1 ? saved_tile().load().weight : 1;
    const auto factor_of = [&](int slice) {
      RowPair factor = scaling[slice].factor;
      // Such weights have no factors of their own, so no register need hold this during the loop.
      if constexpr (requires { SliceDecoder::undo(factor); })
        factor = SliceDecoder::undo(scaling[slice].gain);
      return factor * RowPair{weight, weight};
    };
#pragma unroll
    for (int at = 0; at < kSlicesInTile * kEighths; ++at)
      scale_rows(sums[at / kEighths][at % kEighths], factor_of(at / kEighths));
    if constexpr (KernelConfig::kValue.is_wide()) {
      if (arguments_.block.stores_directly) return store_directly<Input>(sums);
    }
    reduction.run(row_warp, k_warp, lane,
                  [&](int at) { return sums[at / kEighths][at % kEighths]; });
  }

  const int lane;
  const int row_warp;
  const int k_warp;

 private:
  __device__ int is_glu() const { return arguments_.block.glu_halves - 1; }

  /// The slices take turns in the same registers, so that the epilogue is compiled once.
  template <class Input>
  __device__ void store_directly(const Sums (&sums)[kSlicesInTile][kEighths]) const {
    using Slice = Accumulator<float, 8 * kEighths>;
    if (arguments_.block.defers_wait) ptx::griddepcontrol_wait();
    const OutputTile tile = saved_tile().load();
    const int first_row = (tile.row_tile * row_warps() + row_warp) * Tile::kH;
    const auto slice_of = [&](int index) {
      Slice slice;
#pragma unroll
      for (int i = 0; i < 4 * kEighths; ++i) slice[i] = sums[index][i / 4][i % 4];
      return slice;
    };
    Slice slice = slice_of(0);
#pragma unroll 1
    for (int row = first_row; row < first_row + Tile::kH; row += Step::kH) {
      arguments_.epilogue.apply(OutputFragment<KernelConfig, Input, 8 * kEighths, true>(
          slice, tile.tokens, 0, nullptr, row + first_row_of_lane(lane),
          arguments_.weights.geometry.rows, 0, lane));
      slice = slice_of(1);
    }
  }

  const GemmArguments& arguments_;
};

}  // namespace subtile::cuda
