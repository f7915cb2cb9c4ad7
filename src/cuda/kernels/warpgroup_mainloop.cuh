#pragma once

// The mainloop for many tokens on Hopper.
//
// One thread keeps a ring of stages full through the copy engine, and teams of four warps multiply
// them with `wgmma`. A block that stores directly takes patch after patch, and the ring fills for
// the next while it stores the last. A stage is
//
//     x | a window for each row of tiles
//
// The `Product` says how x is fetched and multiplied: see `team_product.cuh`.

#include <subtile/core.hpp>
#include <subtile/tile.cuh>

#include "cuda/arguments.hpp"
#include "cuda/configs.hpp"
#include "cuda/kernels/epilogue.cuh"
#include "cuda/strip.hpp"

namespace subtile::cuda {

/// What one warp of a team reads from.
template <int XBytes>
struct TeamWarp {
  const Ring& ring;
  const Layout& layout;
  const std::byte* stages;
  int stage_bytes;
  TileRange range;
  int index;
  int lane;

  __device__ const std::byte* stage(RingCursor at) const { return stages + at.stage * stage_bytes; }

  __device__ StripPlace place(RingCursor at, int tile) const {
    const std::byte* const start =
        stage(at) + XBytes + index / kStripsInTile * layout.window_bytes();
    return {layout.window(start, tile), index % kStripsInTile, lane};
  }
};

template <class Product>
class WarpgroupKernel {
  static constexpr int kTokens = Product::kTokens;
  static constexpr int kWarps = kTeams * kTeamWarps;
  static constexpr bool kMovesRegisters = kConfigs[Product::kConfig].moves_registers();
  static constexpr int kRegisters = kConfigs[Product::kConfig].registers(Product::kIsFixed);
  static constexpr int kFetchRegisters = 40;
  static constexpr int kTeamRegisters =
      (kRegisters * (kTeams + 1) - kFetchRegisters) / kTeams / 8 * 8;

  using WarpTile = Shape<1, Step::kH, kTokens, Tile::kC>;
  using BlockTile = typename ShapeMul<WarpTile, Shape<1, kWarps, 1, 1>>::Shape;
  static constexpr int kTileRows = ShapeDivExact<BlockTile, Tile>::Shape::kH;
  static constexpr int kXBytes = Product::kXBytes;

 public:
  static constexpr int kThreads = kConfigs[Product::kConfig].most_threads(Product::kIsFixed);
  static constexpr int kBlocks = kRegistersInMultiprocessor / kRegisters / kThreads;

  __device__ WarpgroupKernel(const Arguments& arguments, std::byte* stages, StageBarriers* barriers,
                             Barrier& arrived)
      : arguments_(arguments),
        schedule_(arguments.schedule),
        layout_(Product::specialize(arguments.weights.geometry.layout)),
        stages_(stages),
        ring_(barriers, schedule_.stages),
        reduction_(schedule_, stages, arrived, blockIdx.y),
        range_(
            share_of_tiles(arguments.weights.geometry.tile_columns, schedule_.split, blockIdx.y)),
        patches_(schedule_.row_patches * schedule_.token_patches) {}

  __device__ void run(const TensorMap<2>& x) const {
    // Through a shuffle, so that the compiler knows that a warp's lanes agree.
    const int warp = __shfl_sync(~0U, threadIdx.x / kWarpSize, 0);
    if (warp == 0) ring_.init(ThisWarp(), 1, kWarps);
    if (threadIdx.x == kWarpSize) reduction_.init();
    if (threadIdx.x == kWarps * kWarpSize) Product::prefetch_x(x);
    __syncthreads();
    if (warp >= kWarps) {
      if constexpr (kMovesRegisters) ptx::setmaxnreg_dec<kFetchRegisters>();
      if (warp == kWarps && ptx::elect_one()) fetch(x);
    } else {
      if constexpr (kMovesRegisters) ptx::setmaxnreg_inc<kTeamRegisters>();
      multiply(warp, threadIdx.x % kWarpSize);
    }
  }

 private:
  __device__ std::byte* stage(RingCursor at) const {
    return stages_ + at.stage * schedule_.stage_bytes;
  }

  __device__ void fetch_weights(RingCursor at, Patch patch, int expert, int tile) const {
    const Geometry& geometry = arguments_.weights.geometry;
    const int first = patch.row * kTileRows;
    const int count = min(kTileRows, geometry.tile_rows - first);
    const int bytes = layout_.window_bytes();
    const AnnouncedBytes announced = ring_.announce(at, kXBytes + count * bytes);
    const std::byte* source =
        arguments_.weights.tile_row(expert, first) + layout_.window_start(tile);
    const L2Hint hint = schedule_.token_patches == 1 ? L2Hint::kEvictFirst : L2Hint::kNone;
#pragma unroll 1
    for (int i = 0; i < count; ++i, source += geometry.tile_row_bytes) {
      memcpy_async(stage(at) + kXBytes + i * bytes, source, aligned_size_t<16>(bytes), announced,
                   hint);
    }
  }

  __device__ void fetch(const TensorMap<2>& x) const {
    // Weights never depend on the previous kernel, so the first lap of them loads while it ends.
    int ahead = arguments_.fetches_early ? min(schedule_.stages, range_.end - range_.first) : 0;
    RingCursor cursor;
    for (int i = 0; i < ahead; ++i, ring_.advance(cursor)) {
      fetch_weights(cursor, find_patch(schedule_, blockIdx.x), 0, range_.first + i);
    }
    ptx::griddepcontrol_wait();
    ptx::griddepcontrol_launch_dependents();

    cursor = {};
    for (int index = blockIdx.x; index < patches_; index += gridDim.x) {
      const Patch patch = find_patch(schedule_, index);
      const Route route = arguments_.route<kTokens>(patch.token);
      if (route.tokens == 0) return;
      for (int tile = range_.first; tile < range_.end; ++tile, --ahead, ring_.advance(cursor)) {
        if (ahead <= 0) {
          ring_.acquire(cursor);
          fetch_weights(cursor, patch, route.expert, tile);
        }
        Product::fetch_x(arguments_, x, stage(cursor), route.first_token, tile,
                         ring_.announced(cursor));
      }
    }
  }

  __device__ void multiply(int warp, int lane) const {
    if (arguments_.routes != nullptr) ptx::griddepcontrol_wait();
    RingCursor cursor;
    for (int index = blockIdx.x; index < patches_; index += gridDim.x) {
      const Patch patch = find_patch(schedule_, index);
      const Route route = arguments_.route<kTokens>(patch.token);
      if (route.tokens == 0) return;
      const int row = patch.row * BlockTile::kH + warp * WarpTile::kH + first_row_of_lane(lane);
      Accumulator<float, kTokens> sums = {};
      Product::multiply(sums, arguments_, route.expert, row,
                        {ring_, layout_, stages_, schedule_.stage_bytes, range_, warp, lane},
                        cursor);
      if (!schedule_.stores_directly) {
        return reduction_.run(arguments_, patch.token, patch.row * BlockTile::kH, warp, 0, lane,
                              [&](int i) { return sums_at(sums, i); });
      }
      add_bias(sums, arguments_, 0, row);
      if (arguments_.y.type == Real::kF32) {
        store_strip<float>(arguments_, patch.token * kTokens, row, lane, sums);
      } else {
        Product::store(arguments_, patch.token * kTokens, row, lane, sums);
      }
    }
  }

  const Arguments& arguments_;
  const Schedule& schedule_;
  const Layout layout_;
  std::byte* const stages_;
  const Ring ring_;
  const Reduction<1, kTokens> reduction_;
  const TileRange range_;
  const int patches_;
};

template <class Product>
__global__ void __launch_bounds__((WarpgroupKernel<Product>::kThreads),
                                  (WarpgroupKernel<Product>::kBlocks))
    warpgroup_product([[maybe_unused]] const __grid_constant__ Arguments arguments,
                      [[maybe_unused]] const __grid_constant__ TensorMap<2> x) {
  if constexpr (ptx::kHasSm90a) {
    extern __shared__ __align__(tile_alignment(TileSwizzle::k128)) std::byte warpgroup_memory[];
    __shared__ StageBarriers barriers[kMostWarpgroupStages];
    __shared__ Barrier arrived;
    WarpgroupKernel<Product>(arguments, warpgroup_memory, barriers, arrived).run(x);
  }
}

}  // namespace subtile::cuda
