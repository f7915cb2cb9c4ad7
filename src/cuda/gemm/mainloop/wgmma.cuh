#pragma once

// The warp-specialised mainloop for Hopper.
//
// A producer thread keeps a ring of stages full through TMA, and two consumer warpgroups multiply
// them with `wgmma`. A block that stores directly is persistent, and the ring fills for its next
// CTA tile while it stores the last. A stage is
//
//     x | four tiles of weights, one below the other
//
// The `Product` says how x is loaded and multiplied: see the other `wgmma_` files.

#include <subtile/core.hpp>
#include <subtile/tile.cuh>

#include "cuda/gemm/arguments.cuh"
#include "cuda/gemm/epilogue/reduction.cuh"
#include "cuda/gemm/mainloop/block_table.cuh"
#include "cuda/gemm/mainloop/pin_register.cuh"
#include "cuda/gemm/mainloop/row_scaling.cuh"
#include "cuda/gemm/scheduler/tile_scheduler.cuh"

namespace subtile::cuda {

/// Whose weights a consumer's lane takes. Under GLU a stage's tiles alternate between the gate and
/// the up projection, and a warp takes the same eight rows of two of them.
struct LaneCoordinates {
  int glu_half;
  int tile_in_stage;
  /// The slice of that tile, and the lane that the layout deals those weights to.
  int slice;
  int lane;
  /// The lane's first row within the CTA tile.
  int row;
};

__device__ inline LaneCoordinates lane_coordinates(int glu_halves, int warp, int lane) {
  const int half = glu_halves == 2 ? lane / kHalfWarp : 0;
  const int place = glu_halves == 2 ? warp * kHalfWarp + lane % kHalfWarp : warp * kWarpSize + lane;
  const int slice = place / kWarpSize;
  return {half, slice / kSlicesInTile * glu_halves + half, slice % kSlicesInTile, place % kWarpSize,
          first_row_of_lane(place)};
}

/// `SlicePlace::ldmatrix_offset`. Under GLU the quad whose row a lane names may have the other
/// tile.
__device__ inline int ldmatrix_offset(int glu_halves, int warp, int lane, int load_bytes) {
  const LaneCoordinates named = lane_coordinates(glu_halves, warp, lane % 8 * 4);
  return (named.glu_half - lane_coordinates(glu_halves, warp, lane).glu_half) * load_bytes +
         Plane::chunk_start(named.lane / 4, lane / 8);
}

/// What one consumer warp reads from.
struct ConsumerWarp {
  const Ring& ring;
  const Layout& layout;
  const std::byte* stages;
  int stage_bytes;
  int lane;
  /// From the lane's coordinates: where its tile starts in a stage, and `32 · slice + lane`.
  unsigned tile_start;
  unsigned slice_and_lane;
  int ldmatrix_offset;

  __device__ const std::byte* stage(RingCursor at) const { return stages + at.stage * stage_bytes; }

  __device__ SlicePlace place(RingCursor at, int tile) const {
    return {layout.view(stage(at) + tile_start, tile), static_cast<int>(slice_and_lane / kWarpSize),
            static_cast<int>(slice_and_lane % kWarpSize), ldmatrix_offset};
  }
};

template <class KernelConfig, class Product>
class WgmmaMainloop {
  static constexpr int kTokens = Product::kTokens;
  static constexpr int kConsumerThreads = kConsumerWarps * kWarpSize;
  static constexpr bool kMovesRegisters = KernelConfig::kValue.moves_registers();
  static constexpr int kMostStages = KernelConfig::kValue.most_stages();
  static constexpr int kProducerRegisters = 40;
  static constexpr int kConsumerRegisters =
      (Product::kRegisters * (kConsumerWarpgroups + 1) - kProducerRegisters) / kConsumerWarpgroups /
      8 * 8;

  using WarpTile = Shape<1, Step::kH, kTokens, Tile::kC>;
  using CtaTile = typename ShapeMul<WarpTile, Shape<1, kConsumerWarps, 1, 1>>::Shape;
  static constexpr int kTileRows = ShapeDivExact<CtaTile, Tile>::Shape::kH;
  static constexpr int kXBytes = Product::kXBytes;
  using Table = typename Product::Table;

 public:
  __device__ static void run(const GemmArguments& arguments, const TensorMap<2>& x) {
    extern __shared__ __align__(tile_alignment(TileSwizzle::k128)) std::byte wgmma_memory[];
    __shared__ StageBarriers barriers[kMostStages];
    __shared__ Barrier arrived;
    WgmmaMainloop(arguments, wgmma_memory, pin_shared(barriers), arrived).take_roles(x);
  }

 private:
  __device__ WgmmaMainloop(const GemmArguments& arguments, std::byte* memory,
                           StageBarriers* barriers, Barrier& arrived)
      : arguments_(arguments),
        block_(arguments.block),
        layout_(Product::specialize(arguments.weights.geometry.layout)),
        table_(arguments.table, layout_, memory),
        stages_(memory + table_.bytes()),
        ring_(barriers, block_.stages),
        reduction_(arguments, stages_, arrived) {}

  __device__ void take_roles(const TensorMap<2>& x) const {
    // Through a shuffle, so that the compiler knows that a warp's lanes agree.
    const int warp = __shfl_sync(~0U, threadIdx.x / kWarpSize, 0);
    // Each lane releases a stage for itself. That is no slower than one lane doing it for its warp,
    // and compute-sanitizer can follow it.
    if (warp == 0) ring_.init(ThisWarp(), 1, kConsumerThreads);
    if (threadIdx.x == kWarpSize) reduction_.init();
    if (threadIdx.x == kConsumerThreads) Product::prefetch_x(x);
    __syncthreads();
    if (warp >= kConsumerWarps) {
      if constexpr (kMovesRegisters) ptx::setmaxnreg_dec<kProducerRegisters>();
      if (warp == kConsumerWarps && ptx::elect_one()) produce(x);
    } else {
      if constexpr (kMovesRegisters) ptx::setmaxnreg_inc<kConsumerRegisters>();
      table_.fill(threadIdx.x, kConsumerThreads);
      if constexpr (Table::kIsShared) ptx::bar_sync(kConsumerBarrier, kConsumerThreads);
      consume(warp, threadIdx.x % kWarpSize);
    }
  }

  __device__ std::byte* stage(RingCursor at) const {
    return stages_ + at.stage * block_.stage_bytes;
  }

  /// The next tile in each row of tiles that a CTA tile reads. The producer's instructions run
  /// among the consumers', and with few tokens it sets their pace, so it works nothing out for each
  /// k that it need not.
  struct Sources {
    const std::byte* tile_rows[kTileRows];
    int count;
  };

  __device__ Sources find_sources(const WorkTile& work) const {
    const int is_glu = block_.glu_halves - 1;
    const int first = work.row_tile * (kTileRows >> is_glu);
    Sources sources{{}, min(kTileRows, (arguments_.weights.geometry.tile_rows - first) << is_glu)};
#pragma unroll
    for (int i = 0; i < kTileRows; ++i) {
      sources.tile_rows[i] =
          arguments_.weights.tile_row(work.tokens.expert, i & is_glu, first + (i >> is_glu)).tiles +
          layout_.load_start(work.k.first);
    }
    return sources;
  }

  __device__ void load_weights(RingCursor at, Sources& sources, int tile) const {
    const int bytes = layout_.load_bytes();
    const AnnouncedBytes announced =
        ring_.announce(at, Product::loaded_x_bytes(arguments_) + sources.count * bytes);
#pragma unroll
    for (int i = 0; i < kTileRows; ++i) {
      if (i >= sources.count) break;
      memcpy_async(stage(at) + kXBytes + i * bytes, sources.tile_rows[i], aligned_size_t<16>(bytes),
                   announced, block_.reads_weights_once ? L2Hint::kEvictFirst : L2Hint::kNone);
    }
    const unsigned step = layout_.distance(tile, 1);
#pragma unroll
    for (const std::byte*& address : sources.tile_rows) address += step;
  }

  __device__ void produce(const TensorMap<2>& x) const {
    TileScheduler<KernelConfig> scheduler(arguments_.scheduler, arguments_.grid);
    RingCursor cursor;
    bool is_first = true;
    do {
      const WorkTile work = scheduler.tile();
      if (work.tokens.count == 0) return ptx::griddepcontrol_wait();
      Sources sources = find_sources(work);
      // Weights never depend on the previous kernel, so the first lap of them loads while it ends.
      int ahead =
          is_first && block_.prefetches_weights ? min(block_.stages, work.k.end - work.k.first) : 0;
#pragma unroll 1
      for (int i = 0; i < ahead; ++i)
        load_weights({.stage = static_cast<unsigned>(i)}, sources, work.k.first + i);
      if (is_first && !block_.defers_wait) ptx::griddepcontrol_wait();
      is_first = false;

      const int trigger_from = scheduler.is_last() ? work.k.end - block_.pdl_lead : work.k.end;
#pragma unroll 1
      for (int tile = work.k.first; tile < work.k.end; ++tile, --ahead, ring_.advance(cursor)) {
        if (tile >= trigger_from) ptx::griddepcontrol_launch_dependents();
        if (ahead <= 0) {
          ring_.acquire(cursor);
          load_weights(cursor, sources, tile);
        }
        Product::load_x(arguments_, x, stage(cursor), work.x_row, tile, ring_.announced(cursor));
      }
    } while (scheduler.next());
  }

  __device__ int row_of(int row_tile, const LaneCoordinates& own) const {
    return row_tile * (CtaTile::kH >> (block_.glu_halves - 1)) + own.row;
  }

  __device__ void store_directly(Accumulator<float, kTokens>& sums, const OutputTile& tile) const {
    if (block_.defers_wait) ptx::griddepcontrol_wait();
    const int thread = pin_register(threadIdx.x);
    const int lane = thread % kWarpSize;
    const LaneCoordinates own = lane_coordinates(block_.glu_halves, thread / kWarpSize, lane);
    arguments_.epilogue.apply(OutputFragment<KernelConfig, typename Product::Input, kTokens, true>(
        sums, tile.tokens, 0, nullptr, row_of(tile.row_tile, own), arguments_.weights.geometry.rows,
        own.glu_half, lane));
  }

  __device__ void consume(int warp, int lane) const {
    const LaneCoordinates own = lane_coordinates(block_.glu_halves, warp, lane);
    const ConsumerWarp consumer{ring_,
                                layout_,
                                stages_,
                                block_.stage_bytes,
                                lane,
                                pin_register(kXBytes + own.tile_in_stage * layout_.load_bytes()),
                                pin_register(own.slice * kWarpSize + own.lane),
                                static_cast<int>(pin_register(ldmatrix_offset(
                                    block_.glu_halves, warp, lane, layout_.load_bytes())))};
    const Geometry& geometry = arguments_.weights.geometry;
    TileScheduler<KernelConfig> scheduler(arguments_.scheduler, arguments_.grid);
    RingCursor cursor;
    do {
      const WorkTile work = scheduler.tile();
      if (work.tokens.count == 0) return;
      SavedTile(warp).save(work, lane);
      const int row = row_of(work.row_tile, own);
      const WeightArrays tile_row = arguments_.weights.tile_row(
          work.tokens.expert, own.glu_half, min(row / Tile::kH, geometry.tile_rows - 1));
      Accumulator<float, kTokens> sums = {};
      Product::multiply(sums, table_.of_lane(lane), {tile_row, own.row % Tile::kH}, work.k,
                        consumer, cursor);
      const bool has_total = !TileScheduler<KernelConfig>::kHasStreamK ||
                             arguments_.stream_k.template gather<kTokens / 8, 1>(
                                 SavedTile(warp).load(), warp, kConsumerWarps, lane,
                                 [&](int index, int i) -> float& { return sums[4 * index + i]; });
      if (!has_total) continue;
      if (!block_.stores_directly) {
        return reduction_.run(warp, 0, lane, [&](int index) {
          Sums eight_tokens;
#pragma unroll
          for (int i = 0; i < 4; ++i) eight_tokens[i] = sums[4 * index + i];
          return eight_tokens;
        });
      }
      store_directly(sums, SavedTile(warp).load());
    } while (scheduler.next());
  }

  const GemmArguments& arguments_;
  const BlockConfig& block_;
  const Layout layout_;
  const Table table_;
  std::byte* const stages_;
  const Ring ring_;
  const SplitKReduction<KernelConfig> reduction_;
};

}  // namespace subtile::cuda
