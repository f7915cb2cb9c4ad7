#pragma once

// The mainloop for few tokens, and for every card without `wgmma`.
//
// A block is a grid of warps, `row_warps` by `k_warps`. Each warp has one row of tiles and copies
// its own weights. The warps of one column take the same tiles along k, so they share a copy of x.
// Where a column is one warp, nothing ties warps together until the end. A column's stage is
//
//     x | window of its first warp | window of its second warp | ...

#include <subtile/core.hpp>
#include <subtile/tile.cuh>

#include "cuda/arguments.hpp"
#include "cuda/configs.hpp"
#include "cuda/kernels/epilogue.cuh"
#include "cuda/kernels/warp_feeds.cuh"
#include "cuda/kernels/warp_products.cuh"

namespace subtile::cuda {

/// Waits for the oldest of `stages` stages. The instruction takes only a constant.
template <int Stages = kMostWarpStages>
__device__ inline void wait_for_oldest(int stages) {
  if (stages <= Stages) Pipeline().wait<Stages - 1>();
  if constexpr (Stages > 1) wait_for_oldest<Stages - 1>(stages);
}

template <int Decoder, class T, int ConfigIndex>
struct WarpKernel {
  using Traits = DecoderTraits<Decoder>;
  static constexpr int kTokens = kConfigs[ConfigIndex].tokens;
  static constexpr int kMostThreads = kConfigs[ConfigIndex].most_threads(Traits::kIsFixed);
  using Product =
      std::conditional_t<kConfigs[ConfigIndex].mainloop == Mainloop::kSplit,
                         SplitProduct<Decoder, kTokens>, RoundedProduct<Decoder, T, kTokens>>;

  __device__ static void run(const Arguments& arguments, std::byte* memory, Barrier& arrived) {
    const Schedule& schedule = arguments.schedule;
    const Geometry& geometry = arguments.weights.geometry;
    const Layout layout = Traits::specialize(geometry.layout);
    // The block is (lane, row warp, k warp) and the grid (patch, rank).
    const int lane = threadIdx.x;
    const int row_warp = __shfl_sync(~0U, threadIdx.y, 0);
    const int k_warp = __shfl_sync(~0U, threadIdx.z, 0);
    const int rank = blockIdx.y;
    const Patch patch = find_patch(schedule, blockIdx.x);
    if (arguments.routes != nullptr) ptx::griddepcontrol_wait();
    const auto [expert, first_token, tokens] = arguments.route<kTokens>(patch.token);
    if (tokens == 0) return;
    const int tile_row = patch.row * schedule.row_warps + row_warp;
    const bool has_rows = tile_row < geometry.tile_rows;
    const TileRange range = share_of_tiles(geometry.tile_columns, schedule.split, rank);

    const TileWalk walk{range.first + k_warp, schedule.k_warps, range.end};
    WindowFeed<Traits> windows(layout, arguments.weights.tile_row(expert, tile_row),
                               {walk.first, walk.stride, has_rows ? walk.end : 0}, lane);
    TokenFeed<Product::kParts> x(arguments.x, first_token, tokens, walk,
                                 row_warp * kWarpSize + lane, schedule.row_warps * kWarpSize);
    const int first_stage = k_warp * schedule.stages * schedule.stage_bytes;
    const int stages_end = first_stage + schedule.stages * schedule.stage_bytes;
    const int window_at =
        Product::kParts * tokens * kTokenTileBytes + row_warp * layout.window_bytes();
    const auto synchronize_column = [&] {
      schedule.row_warps == 1 ? __syncwarp() : __syncthreads();
    };

    // Weights never depend on the previous kernel, so they load while it ends. Without overlap
    // they go stage by stage with x, so that the first stage need not wait for them all.
    if (arguments.fetches_early) {
#pragma unroll 1
      for (int at = first_stage; at < stages_end; at += schedule.stage_bytes) {
        windows.fetch(memory + at + window_at);
      }
    }
    const int first_row = tile_row * Tile::kH + first_row_of_lane(lane);
    const RowScaling scaling[] = {
        load_row_scaling<typename Product::Strip>(arguments.weights, expert, first_row),
        load_row_scaling<typename Product::Strip>(arguments.weights, expert, first_row + Step::kH)};
    const Reduction<kStripsInTile, kTokens> reduction(schedule, memory, arrived, rank);
    if (lane == 0 && row_warp == 0 && k_warp == 0) reduction.init();
    // Letting the next kernel in before the wait would let a whole queue of them crowd the card.
    ptx::griddepcontrol_wait();
    ptx::griddepcontrol_launch_dependents();
#pragma unroll 1
    for (int at = first_stage; at < stages_end; at += schedule.stage_bytes) {
      if (!arguments.fetches_early) windows.fetch(memory + at + window_at);
      x.fetch(memory + at);
      Pipeline().commit();
    }

    WarpSums<kTokens> sums = {};
    int at = first_stage;
#pragma unroll 1
    for (int turn = range.first; turn < range.end; turn += schedule.k_warps) {
      const int tile = turn + k_warp;
      wait_for_oldest(schedule.stages);
      synchronize_column();  // Every lane's copies have landed.
      if (has_rows && tile < range.end) {
        Product::add(sums, layout, arguments.table, layout.window(memory + at + window_at, tile),
                     scaling, {memory + at, tokens}, geometry.columns - tile * Tile::kC, lane);
      }
      synchronize_column();  // The stage has been read.
      windows.fetch(memory + at + window_at);
      x.fetch(memory + at);
      Pipeline().commit();
      at += schedule.stage_bytes;
      if (at == stages_end) at = first_stage;
    }

    reduction.run(arguments, patch.token, patch.row * schedule.row_warps * Tile::kH, row_warp,
                  k_warp, lane, [&](int index) {
                    const int strip = index / (kTokens / 8);
                    Sums result = sums[strip][index % (kTokens / 8)];
                    scale_rows(result, scaling[strip].factor);
                    return result;
                  });
  }
};

template <int Decoder, class T, int Config>
__global__ void __launch_bounds__((WarpKernel<Decoder, T, Config>::kMostThreads), 1)
    warp_product(const __grid_constant__ Arguments arguments) {
  extern __shared__ __align__(128) std::byte warp_memory[];
  __shared__ Barrier arrived;
  // ptxas would work the address out again at each use, from a special register that is slow to
  // read. It cannot see through a shuffle.
  const std::uint32_t address = __shfl_sync(~0U, ptx::shared_address(warp_memory), 0);
  WarpKernel<Decoder, T, Config>::run(
      arguments, static_cast<std::byte*>(__cvta_shared_to_generic(address)), arrived);
}

}  // namespace subtile::cuda
