#pragma once

// The mainloop for many tokens on Hopper.
//
// One thread keeps a ring of stages full through the copy engine. Teams of four warps decode their
// strips into registers and multiply them by the stage's x with `wgmma`; while one team decodes,
// another's products run. A block that stores directly takes patch after patch, and the ring
// fills for the next while it stores the last. A stage is
//
//     x, columns 0 to 63 | x, columns 64 to 127 | a window for each row of tiles

#include <subtile/core.hpp>
#include <subtile/tile.cuh>

#include "cuda/arguments.hpp"
#include "cuda/configs.hpp"
#include "cuda/kernels/epilogue.cuh"
#include "cuda/rounded_decoder.hpp"

namespace subtile::cuda {

template <int Decoder, class T, int ConfigIndex>
class WarpgroupKernel {
  using Traits = DecoderTraits<Decoder>;
  using Strip = RoundedDecoder<Decoder, T>;
  static constexpr int kTokens = kConfigs[ConfigIndex].tokens;
  static constexpr int kWarps = kTeams * kTeamWarps;
  static constexpr bool kMovesRegisters = kConfigs[ConfigIndex].moves_registers();
  static constexpr int kRegisters = kConfigs[ConfigIndex].registers(Traits::kIsFixed);
  static constexpr int kFetchRegisters = 40;
  static constexpr int kTeamRegisters =
      (kRegisters * (kTeams + 1) - kFetchRegisters) / kTeams / 8 * 8;

  using WarpTile = Shape<1, Step::kH, kTokens, Tile::kC>;
  using BlockTile = typename ShapeMul<WarpTile, Shape<1, kWarps, 1, 1>>::Shape;
  static constexpr int kTileRows = ShapeDivExact<BlockTile, Tile>::Shape::kH;
  using Descriptor = TileDescriptor<T, kTokens>;
  static constexpr int kXBytes = kTokens * kTokenTileBytes;
  /// Steps that are decoded while the ones before them multiply.
  static constexpr int kBatch = 2;

 public:
  static constexpr int kThreads = kConfigs[ConfigIndex].most_threads(Traits::kIsFixed);
  static constexpr int kBlocks = kRegistersInMultiprocessor / kRegisters / kThreads;

  __device__ WarpgroupKernel(const Arguments& arguments, std::byte* stages, StageBarriers* barriers,
                             Barrier& arrived)
      : arguments_(arguments),
        schedule_(arguments.schedule),
        layout_(Traits::specialize(arguments.weights.geometry.layout)),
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
    if (threadIdx.x == kWarps * kWarpSize) prefetch(x);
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

  __device__ void fetch_weights(RingCursor at, Patch patch, int tile) const {
    const Geometry& geometry = arguments_.weights.geometry;
    const int first = patch.row * kTileRows;
    const int count = min(kTileRows, geometry.tile_rows - first);
    const int bytes = layout_.window_bytes();
    const AnnouncedBytes announced = ring_.announce(at, kXBytes + count * bytes);
    const std::byte* source =
        arguments_.weights.tiles + first * geometry.tile_row_bytes + layout_.window_start(tile);
    const L2Hint hint = schedule_.token_patches == 1 ? L2Hint::kEvictFirst : L2Hint::kNone;
#pragma unroll 1
    for (int i = 0; i < count; ++i, source += geometry.tile_row_bytes) {
      memcpy_async(stage(at) + kXBytes + i * bytes, source, aligned_size_t<16>(bytes), announced,
                   hint);
    }
  }

  __device__ void fetch(const TensorMap<2>& x) const {
    // Weights never depend on the previous kernel, so the first lap of them loads while it ends.
    int ahead = arguments_.is_overlapped ? min(schedule_.stages, range_.end - range_.first) : 0;
    RingCursor cursor;
    for (int i = 0; i < ahead; ++i, ring_.advance(cursor)) {
      fetch_weights(cursor, find_patch(schedule_, blockIdx.x), range_.first + i);
    }
    ptx::griddepcontrol_wait();
    ptx::griddepcontrol_launch_dependents();

    cursor = {};
    for (int index = blockIdx.x; index < patches_; index += gridDim.x) {
      const Patch patch = find_patch(schedule_, index);
      for (int tile = range_.first; tile < range_.end; ++tile, --ahead, ring_.advance(cursor)) {
        if (ahead <= 0) {
          ring_.acquire(cursor);
          fetch_weights(cursor, patch, tile);
        }
#pragma unroll
        for (int panel = 0; panel < kXBytes / Descriptor::kPanelBytes; ++panel) {
          const int column = tile * Tile::kC + panel * Descriptor::kRowBytes / sizeof(T);
          load_tile(stage(cursor) + panel * Descriptor::kPanelBytes, x,
                    {patch.token * kTokens, column}, ring_.announced(cursor));
        }
      }
    }
  }

  __device__ void multiply_stage(Accumulator<float, kTokens>& sums, const std::byte* start,
                                 int tile, const RowPair& gain, int warp, int lane) const {
    const Window window =
        layout_.window(start + kXBytes + warp / kStripsInTile * layout_.window_bytes(), tile);
    Strip strip(layout_, {window, warp % kStripsInTile, lane}, gain);
    const Descriptor x(start);

    FragmentA<T> weights[2][kBatch];
#pragma unroll
    for (int batch = 0; batch < kStepsInStrip / kBatch; ++batch) {
      auto& decoded = weights[batch % 2];
#pragma unroll
      for (int i = 0; i < kBatch; ++i)
        decoded[i] = strip.decode(batch * kBatch + i, arguments_.table);
      pin_registers(decoded);
      ptx::wgmma_fence();
#pragma unroll
      for (int i = 0; i < kBatch; ++i) wgmma(sums, decoded[i], x.step(batch * kBatch + i));
      ptx::wgmma_commit_group();
      ptx::wgmma_wait_group<1>();  // Frees the other half of `weights`.
    }
    // A product left in flight across the loop's back edge makes ptxas serialise all of them.
    ptx::wgmma_wait_group<0>();
  }

  __device__ void multiply(int warp, int lane) const {
    RingCursor cursor;
    for (int index = blockIdx.x; index < patches_; index += gridDim.x) {
      const Patch patch = find_patch(schedule_, index);
      const int row = patch.row * BlockTile::kH + warp * WarpTile::kH + first_row_of_lane(lane);
      const RowScaling scaling = load_row_scaling<Strip>(arguments_.weights, row);

      Accumulator<float, kTokens> sums = {};
      int tile = range_.first;
#pragma unroll 1
      do {  // The planner leaves no block without a tile.
        ring_.wait(cursor);
        multiply_stage(sums, stage(cursor), tile, scaling.gain, warp, lane);
        if (lane == 0) ring_.release(cursor);
        ring_.advance(cursor);
      } while (++tile < range_.end);
      pin_registers(sums);

      if (!schedule_.stores_directly) {
        return reduction_.run(arguments_, patch.token * kTokens, patch.row * BlockTile::kH, warp, 0,
                              lane, [&](int i) { return finished(sums, i, scaling.factor); });
      }
      store_strip<T>(arguments_, patch.token * kTokens, row, lane, sums, scaling.factor);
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

template <int Decoder, class T, int Config>
__global__ void __launch_bounds__((WarpgroupKernel<Decoder, T, Config>::kThreads),
                                  (WarpgroupKernel<Decoder, T, Config>::kBlocks))
    warpgroup_product([[maybe_unused]] const __grid_constant__ Arguments arguments,
                      [[maybe_unused]] const __grid_constant__ TensorMap<2> x) {
  if constexpr (ptx::kHasSm90a) {
    extern __shared__ __align__(tile_alignment(TileSwizzle::k128)) std::byte warpgroup_memory[];
    __shared__ StageBarriers barriers[kMostWarpgroupStages];
    __shared__ Barrier arrived;
    WarpgroupKernel<Decoder, T, Config>(arguments, warpgroup_memory, barriers, arrived).run(x);
  }
}

}  // namespace subtile::cuda
