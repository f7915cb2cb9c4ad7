#pragma once

// The `mma.sync` mainloop: a GEMV for few tokens, and the GEMM of every card without `wgmma`.
//
// In the block's `WarpGrid` each warp copies its own weights, and a column shares a copy of x.
// Where a column is one warp, nothing ties warps together until the end. A column's stage is
//
//     x | tile of its first warp | tile of its second warp | ...

#include <subtile/core.hpp>
#include <subtile/tile.cuh>

#include "cuda/gemm/arguments.cuh"
#include "cuda/gemm/mainloop/block_table.cuh"
#include "cuda/gemm/mainloop/mma_loaders.cuh"
#include "cuda/gemm/mainloop/mma_products.cuh"
#include "cuda/gemm/mainloop/pin_register.cuh"
#include "cuda/gemm/mainloop/warp_grid.cuh"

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
class MmaMainloop {
  using Traits = DecoderTraits<Kind>;
  using Table = BlockTable<KernelConfig, Kind, T>;
  static constexpr int kTokens = KernelConfig::kValue.tokens;
  static constexpr bool kIsWide = KernelConfig::kValue.is_wide();
  using Product =
      std::conditional_t<KernelConfig::kValue.mainloop == Mainloop::kBf16x3,
                         Bf16x3Product<Kind, kTokens>, RoundedProduct<Kind, T, kTokens, kIsWide>>;
  using SliceDecoder = typename Product::SliceDecoder;

 public:
  __device__ static void run(const GemmArguments& arguments, const TensorMap<2>&) {
    extern __shared__ __align__(128) std::byte mma_memory[];
    const WarpGrid<KernelConfig> warp(arguments, threadIdx.x);
    TileScheduler<KernelConfig> scheduler = warp.scheduler();
    for (bool is_first = true;; is_first = false) {
      const WorkTile work = scheduler.tile();
      if (work.tokens.count == 0) return ptx::griddepcontrol_wait();
      multiply(arguments, warp, work, pin_shared(mma_memory), is_first,
               !kIsWide || scheduler.is_last());
      if (!kIsWide || !scheduler.next()) return;
      __syncthreads();  // The stages and the sums have been read.
    }
  }

 private:
  __device__ static void multiply(const GemmArguments& arguments,
                                  const WarpGrid<KernelConfig>& warp, const WorkTile& work,
                                  std::byte* table_memory, bool is_first, bool is_last) {
    __shared__ Barrier arrived;
    const BlockConfig& block = arguments.block;
    const Geometry& geometry = arguments.weights.geometry;
    const Layout layout = Traits::specialize(geometry.layout);
    const Table table(arguments.table, layout, table_memory);
    std::byte* const memory = table_memory + table.bytes();
    const int lane = warp.lane;
    const int row_warp = warp.row_warp;
    const int tokens = work.tokens.count;
    const auto opened = warp.open(work);
    const KRange k = opened.k;

    const int x_rows = kIsWide ? kTokens : tokens;
    const int tile_at = Product::kParts * x_rows * kTokenTileBytes + row_warp * layout.load_bytes();
    WeightLoader<Traits> weights(layout, opened.tile_row.tiles, k, tile_at, lane);
    TokenLoader<Product::kParts, kTokens, kIsWide> x(arguments.x, work.x_row, tokens, k, row_warp,
                                                     warp.row_warps(), lane);
    const int first_stage = warp.k_warp * block.stages * block.stage_bytes;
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
      if (warp.row_warps() > 1) __syncthreads();
      __syncwarp();
    };

    // Weights never depend on the previous kernel, so they load while it ends. Without PDL they go
    // stage by stage with x, so that the first stage need not wait for them all.
    if (block.prefetches_weights) {
      for_first_stages([&](std::byte* stage, int tile) {
        if (tile < k.end) weights.load(stage, tile);
      });
    }
    const StoredScaling stored[] = {warp.stored_scaling(opened, 0), warp.stored_scaling(opened, 1)};
    const SplitKReduction<KernelConfig> reduction(arguments, memory, arrived);
    if (is_first) {
      if (warp.thread() == 0) reduction.init();
      table.fill(warp.thread(), warp.threads());
      if constexpr (Table::kIsShared) __syncthreads();
    }
    if (!block.defers_wait) ptx::griddepcontrol_wait();
    const int trigger_from = is_last ? k.end - block.pdl_lead * k.stride : kLargestExtent;
    if (k.first >= trigger_from) ptx::griddepcontrol_launch_dependents();
    for_first_stages([&](std::byte* stage, int tile) {
      if (tile < k.end) {
        if (!block.prefetches_weights) weights.load(stage, tile);
        x.load(stage, tile);
      }
      Pipeline().commit();
    });

    const RowScaling scaling[] = {stored[0].template scaling<SliceDecoder>(),
                                  stored[1].template scaling<SliceDecoder>()};

    WarpSums<kTokens> sums = {};
    int at = first_stage;
    int previous = stages_end - block.stage_bytes;
    // Columns that share their barriers all take as many iterations as the first.
    const int end = k.end + (warp.row_warps() > 1 ? warp.column() : 0);
    const int ahead = depth * k.stride;
#pragma unroll 1
    for (int tile = k.first; tile < end; tile += k.stride) {
      wait_for_oldest(depth);
      synchronize_column();  // Every lane's copies have landed.
      if (tile >= trigger_from) ptx::griddepcontrol_launch_dependents();
      if constexpr (kIsWide) refill(previous, tile + ahead);
      if (KernelConfig::kValue.has_one_row_warp() || tile < k.end) {
        Product::add(sums, layout, table.of_lane(lane), layout.view(memory + at + tile_at, tile),
                     scaling, {memory + at, tokens}, geometry.columns - tile * Tile::kC, lane);
      }
      if constexpr (!kIsWide) {
        synchronize_column();  // The stage has been read.
        refill(at, tile + ahead);
      }
      previous = at;
      at += block.stage_bytes;
      if (at == stages_end) at = first_stage;
    }

    WarpGrid<KernelConfig>::again(arguments).template finish<SliceDecoder, T>(sums, scaling,
                                                                              reduction);
  }
};

}  // namespace subtile::cuda
