#pragma once

// The `mma.sync` mainloop: a GEMV for few tokens, and the GEMM of every card without `wgmma`.
//
// A block is a grid of warps, `row_warps` by `k_warps`. Each warp has one row of tiles and copies
// its own weights. The warps of one column take the same tiles along k, so they share a copy of x.
// Where a column is one warp, nothing ties warps together until the end. A column's stage is
//
//     x | tile of its first warp | tile of its second warp | ...

#include <subtile/core.hpp>
#include <subtile/tile.cuh>

#include "cuda/gemm/arguments.cuh"
#include "cuda/gemm/epilogue/reduction.cuh"
#include "cuda/gemm/mainloop/block_table.cuh"
#include "cuda/gemm/mainloop/mma_loaders.cuh"
#include "cuda/gemm/mainloop/mma_products.cuh"
#include "cuda/gemm/mainloop/pin_register.cuh"
#include "cuda/gemm/scheduler/tile_scheduler.cuh"

namespace subtile::cuda {

/// Waits for the oldest of `stages` stages. The instruction takes only a constant.
__device__ inline void wait_for_oldest(int stages) {
  static_assert(Gemv8::kValue.most_stages() == 4);
  Pipeline().wait<3>();
  if (stages == 4) return;
  Pipeline().wait<2>();
  if (stages == 3) return;
  Pipeline().wait<1>();
  if (stages == 1) Pipeline().wait<0>();
}

template <class KernelConfig, class Kind, class T>
struct MmaMainloop {
  using Traits = DecoderTraits<Kind>;
  static constexpr int kTokens = KernelConfig::kValue.tokens;
  static constexpr bool kIsWide = KernelConfig::kValue.is_wide();
  static constexpr int kTableBytes = KernelConfig::kValue.table_bytes(Kind::kValue.layout);
  using Product =
      std::conditional_t<KernelConfig::kValue.mainloop == Mainloop::kBf16x3,
                         Bf16x3Product<Kind, kTokens>, RoundedProduct<Kind, T, kTokens, kIsWide>>;

  __device__ static void run(const GemmArguments& arguments, const TensorMap<2>&) {
    extern __shared__ __align__(128) std::byte mma_memory[];
    __shared__ Barrier arrived;
    std::byte* const table_memory = pin_shared(mma_memory);
    std::byte* const memory = table_memory + kTableBytes;
    const BlockConfig& block = arguments.block;
    const Geometry& geometry = arguments.weights.geometry;
    const Layout layout = Traits::specialize(geometry.layout);
    // Through shuffles, so that the compiler knows that a warp's lanes agree.
    const int lane = threadIdx.x;
    const int row_warp = __shfl_sync(~0U, threadIdx.y, 0);
    const int k_warp = __shfl_sync(~0U, threadIdx.z, 0);
    const int is_glu = block.glu_halves - 1;
    const int column = k_warp >> is_glu;

    const WorkTile work = TileScheduler<KernelConfig>(arguments.scheduler, arguments.grid, column,
                                                      block.k_warps >> is_glu)
                              .tile();
    const int tokens = work.tokens.count;
    if (tokens == 0) return ptx::griddepcontrol_wait();
    SavedTile(k_warp * block.row_warps + row_warp).save(work, lane);
    const bool has_expert = kTokens > 8 || work.tokens.expert >= 0;
    const KRange k{work.k.first, has_expert ? work.k.end : 0, work.k.stride};
    // A warp past the last rows repeats them, and stores nothing.
    const WeightArrays tile_row = arguments.weights.tile_row(
        max(work.tokens.expert, 0), k_warp & is_glu,
        min(work.row_tile * block.row_warps + row_warp, geometry.tile_rows - 1));

    const int x_rows = kIsWide ? kTokens : tokens;
    const int tile_at = Product::kParts * x_rows * kTokenTileBytes + row_warp * layout.load_bytes();
    WeightLoader<Traits> weights(layout, tile_row.tiles, k, tile_at, lane);
    TokenLoader<Product::kParts, kTokens, kIsWide> x(arguments.x, work.x_row, tokens, k, row_warp,
                                                     block.row_warps, lane);
    const int first_stage = k_warp * block.stages * block.stage_bytes;
    const int stages_end = first_stage + block.stages * block.stage_bytes;
    // A wide tile refills a stage one iteration late, after the barrier that it needs in any case.
    const int depth = block.stages - kIsWide;
    const auto for_first_stages = [&](auto visit) {
#pragma unroll 1
      for (int i = 0; i < depth; ++i)
        visit(memory + first_stage + i * block.stage_bytes, k.first + i * k.stride);
    };
    const auto refill = [&](int at, int tile) {
      if (tile < k.end) {
        weights.load(memory + at, tile);
        x.load(memory + at, tile);
      }
      Pipeline().commit();
    };
    const auto synchronize_column = [&] {
      if (block.row_warps > 1) __syncthreads();
      __syncwarp();
    };

    // Weights never depend on the previous kernel, so they load while it ends. Without PDL they go
    // stage by stage with x, so that the first stage need not wait for them all.
    if (block.prefetches_weights) {
      for_first_stages([&](std::byte* stage, int tile) {
        if (tile < k.end) weights.load(stage, tile);
      });
    }
    StoredScaling stored[kSlicesInTile];
    if (has_expert) {
      stored[0] = {tile_row, first_row_of_lane(lane)};
      stored[1] = {tile_row, first_row_of_lane(lane) + Step::kH};
    }
    const SplitKReduction<KernelConfig> reduction(arguments, memory, arrived);
    if (lane == 0 && row_warp == 0 && k_warp == 0) reduction.init();
    const auto& table = block_table<T, kTableBytes != 0 ? Traits::kBits : 0>(
        arguments.table, table_memory, (k_warp * block.row_warps + row_warp) * kWarpSize + lane,
        block.k_warps * block.row_warps * kWarpSize);
    if constexpr (kTableBytes != 0) __syncthreads();
    if (!block.defers_wait) ptx::griddepcontrol_wait();
    const int trigger_from = k.end - block.pdl_lead * k.stride;
    if (k.first >= trigger_from) ptx::griddepcontrol_launch_dependents();
    for_first_stages([&](std::byte* stage, int tile) {
      if (tile < k.end) {
        if (!block.prefetches_weights) weights.load(stage, tile);
        x.load(stage, tile);
      }
      Pipeline().commit();
    });

    const RowScaling scaling[] = {stored[0].scaling<typename Product::SliceDecoder>(),
                                  stored[1].scaling<typename Product::SliceDecoder>()};

    WarpSums<kTokens> sums = {};
    int at = first_stage;
    int previous = stages_end - block.stage_bytes;
    // Columns that share their barriers all take as many iterations as the first.
    const int end = k.end + (block.row_warps > 1 ? column : 0);
    const int ahead = depth * k.stride;
#pragma unroll 1
    for (int tile = k.first; tile < end; tile += k.stride) {
      wait_for_oldest(depth);
      synchronize_column();  // Every lane's copies have landed.
      if (tile >= trigger_from) ptx::griddepcontrol_launch_dependents();
      if constexpr (kIsWide) refill(previous, tile + ahead);
      if (tile < k.end) {
        Product::add(sums, layout, table, layout.view(memory + at + tile_at, tile), scaling,
                     {memory + at, tokens}, geometry.columns - tile * Tile::kC, lane);
      }
      if constexpr (!kIsWide) {
        synchronize_column();  // The stage has been read.
        refill(at, tile + ahead);
      }
      previous = at;
      at += block.stage_bytes;
      if (at == stages_end) at = first_stage;
    }

    reduction.run(row_warp, k_warp, lane, [&](int index) {
      const int slice = index / (kTokens / 8);
      Sums result = sums[slice][index % (kTokens / 8)];
      RowPair factor = scaling[slice].factor;
      // Such weights have no factors of their own, so no register need hold this during the loop.
      if constexpr (requires { Product::SliceDecoder::undo(factor); })
        factor = Product::SliceDecoder::undo(scaling[slice].gain);
      scale_rows(result, factor * RowPair{work.weight, work.weight});
      return result;
    });
  }
};

}  // namespace subtile::cuda
