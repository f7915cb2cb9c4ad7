// Attention for prompts on Hopper. One warpgroup fills a ring with tiles of keys and of values in
// turn, with two warps for each. It uses `cp.async` and not TMA, which could neither leave masked
// cells out nor decode.
//
// Two more warpgroups have 64 queries each. A tile's softmax takes about as long as its products,
// so it is hidden twice over, as in FlashAttention-3: a warpgroup weighs tile j while the tensor
// cores add the values of tile j - 1, and the two warpgroups take turns at starting products.
//
//     warpgroup 0   | QK j, PV j-1 | softmax j    | QK j+1, PV j | softmax j+1  |
//     warpgroup 1   | softmax j-1  | QK j, PV j-1 | softmax j    | QK j+1, PV j |

#include "block.cuh"
#include "cache_head.cuh"
#include "cell_tiles.cuh"
#include "epilogue.cuh"
#include "packed_loader.cuh"
#include "query_loader.cuh"
#include "softmax.cuh"

namespace subtile::attention {
namespace {

constexpr int kWarpgroupThreads = 4 * kWarpSize;
constexpr int kLoaderThreads = kWarpgroupThreads / 2;
constexpr int kWarpgroupQueries = 4 * kWarpQueries;
constexpr int kConsumers = kPromptQueries / kWarpgroupQueries;
constexpr int kConsumerThreads = kConsumers * kWarpgroupThreads;
constexpr int kThreads = kWarpgroupThreads + kConsumerThreads;

/// The block starts with 168 registers a thread, and the consumers take what the producer gives up.
template <int HeadSize>
constexpr int kConsumerRegisters = HeadSize == kMaxHeadSize ? 216 : 208;
template <int HeadSize>
constexpr int kProducerRegisters = 168 - kConsumers * (kConsumerRegisters<HeadSize> - 168);

// Named barriers: one after Q is staged, and one for each consumer's turn. Only sm_90a code
// uses them.
[[maybe_unused]] constexpr int kQueriesBarrier = 1;
[[maybe_unused]] constexpr int kFirstTurnBarrier = 2;

template <int HeadSize>
struct WgmmaStorage {
  static constexpr int kCells = tile_cells(Mainloop::kWgmma, HeadSize);
  static constexpr int kStages = 4;

  SharedTile<kCells, HeadSize> stages[kStages];
  SharedQueries<kPromptQueries, HeadSize> queries;
  StageBarriers barriers[kStages];
};

template <typename T, int HeadSize>
__device__ void produce(WgmmaStorage<HeadSize>& shared, const Ring& ring,
                        const QueryTile& queries) {
  constexpr int kCells = WgmmaStorage<HeadSize>::kCells;
  constexpr int kBatch = HeadSize == kMaxHeadSize ? 2 : 4;  // As many as its registers hold.
  const bool is_values = __shfl_sync(kAllLanes, threadIdx.x / kLoaderThreads, 0);
  const CacheHead cache(queries, is_values);
  const unsigned thread = threadIdx.x % kLoaderThreads;
  const auto fill_ring = [&](auto fill) {
    CellWalk<kCells> walk(queries, blockIdx.x, gridDim.x);
    RingCursor at{.stage = is_values};
    for (CellTile<kCells> tile; walk.next(tile); ring.advance(at), ring.advance(at)) {
      ring.acquire(at);
      fill(shared.stages[at.stage], tile);
      ptx::fence_proxy_async_shared();
      ring.commit(at);
    }
  };
  // In one loop, the addresses that each kind of cache keeps would not fit the registers together.
  if (cache.is_packed<T>()) {
    fill_ring([&](auto& stage, const auto& tile) {
      decode_cells<kLoaderThreads, kBatch>(stage, cache, tile, thread);
    });
  } else {
    fill_ring([&](auto& stage, const auto& tile) {
      const Pipeline pipeline;
      copy_cells<kLoaderThreads>(stage, cache, tile, thread);
      pipeline.commit();
      pipeline.wait();
    });
  }
}

template <typename T, int HeadSize>
class Consumer {
  static constexpr int kCells = WgmmaStorage<HeadSize>::kCells;

 public:
  __device__ Consumer(WgmmaStorage<HeadSize>& shared, const Ring& ring, int index)
      : shared_(shared), ring_(ring), index_(index) {}

  __device__ void run(const QueryTile& queries) {
    const int first_row = (threadIdx.x - kWarpgroupThreads) / kWarpSize * kWarpQueries;
    stage_warp_queries<T>(shared_.queries, queries, first_row);
    ptx::fence_proxy_async_shared();
    ptx::bar_sync(kQueriesBarrier, kConsumerThreads);

    Softmax softmax(queries, first_row);
    softmax.set_factors(shared_.queries.factors);
    CellWalk<kCells> walk(queries, blockIdx.x, gridDim.x);
    if (CellTile<kCells> tile; walk.next(tile)) {
      RingCursor keys;
      ring_.wait(keys);
      start_scores(keys);
      softmax.prepare(tile);
      finish_scores<0>(keys);
      softmax.weigh(scores_, tile);
      round_weights();

      if (index_ == 1) pass_turn();
      for (bool has_tile = walk.next(tile); has_tile;) {
        const RingCursor values = after(keys);
        keys = after(values);
        ring_.wait(values);
        ring_.wait(keys);
        take_turn();
        start_scores(keys);
        start_sums(values);
        pass_turn();
        softmax.prepare(tile);
        finish_scores<1>(keys);
        softmax.weigh(scores_, tile);
        // The walk's branches also keep ptxas from moving the wait below ahead of the softmax.
        pin_registers(scores_);
        has_tile = walk.next(tile);
        finish_sums(values);
        softmax.rescale(sums_);
        round_weights();
      }
      if (index_ == 0) take_turn();  // Leaves no arrival behind at the barrier.

      const RingCursor values = after(keys);
      ring_.wait(values);
      start_sums(values);
      finish_sums(values);
    }
    finish_warp(queries, softmax, sums_);
  }

 private:
  __device__ RingCursor after(RingCursor at) const {
    ring_.advance(at);
    return at;
  }

  __device__ void release(RingCursor at) const {
    if (ptx::lane_id() == 0) ring_.release(at);
  }

  __device__ void take_turn() const { ptx::bar_sync(kFirstTurnBarrier + index_, kConsumerThreads); }
  __device__ void pass_turn() const {
    ptx::bar_arrive(kFirstTurnBarrier + 1 - index_, kConsumerThreads);
  }

  __device__ void start_scores(RingCursor at) {
    using Queries = TileDescriptor<T, kPromptQueries>;
    const Queries a =
        Queries(&shared_.queries.tile).advanced(index_ * kWarpgroupQueries * Queries::kRowBytes);
    const TileDescriptor<T, kCells> b(&shared_.stages[at.stage]);
    pin_registers(scores_);
    ptx::wgmma_fence();
#pragma unroll
    for (int step = 0; step < HeadSize / 16; ++step) {
      wgmma(scores_, a.step(step), b.step(step), step > 0);
    }
    ptx::wgmma_commit_group();
  }

  template <int LaterGroups>
  __device__ void finish_scores(RingCursor at) {
    ptx::wgmma_wait_group<LaterGroups>();
    pin_registers(scores_);
    release(at);
  }

  __device__ void round_weights() {
#pragma unroll
    for (int step = 0; step < kCells / 16; ++step) weights_[step] = to_fragment<T>(scores_, step);
    pin_registers(weights_);
    pin_registers(sums_);
  }

  __device__ void start_sums(RingCursor at) {
    const TransposedTileDescriptor<T, kCells> b(&shared_.stages[at.stage]);
    ptx::wgmma_fence();
#pragma unroll
    for (int step = 0; step < kCells / 16; ++step) wgmma(sums_, weights_[step], b.step(step));
    ptx::wgmma_commit_group();
  }

  __device__ void finish_sums(RingCursor at) {
    ptx::wgmma_wait_group<0>();
    pin_registers(sums_);
    release(at);
  }

  WgmmaStorage<HeadSize>& shared_;
  const Ring& ring_;
  int index_;
  Accumulator<float, kCells> scores_{};
  FragmentA<T> weights_[kCells / 16];
  Accumulator<float, HeadSize> sums_{};
};

template <typename T, int HeadSize>
__global__ __launch_bounds__(ptx::kHasSm90a ? kThreads : kWarpSize,
                             1) void attend_wgmma(const __grid_constant__ Arguments arguments) {
  if constexpr (ptx::kHasSm90a) {
    ptx::griddepcontrol_launch_dependents();
    auto& shared = shared_storage<WgmmaStorage<HeadSize>>();
    const QueryTile queries = QueryTile::of_block(arguments, kPromptQueries);
    const Ring ring(shared.barriers, WgmmaStorage<HeadSize>::kStages);
    ring.init(ThisBlock{}, kLoaderThreads, kConsumerThreads / kWarpSize);
    __syncthreads();
    ptx::griddepcontrol_wait();

    // The shuffle tells ptxas that the index is uniform, as the descriptors made from it must be.
    const int warpgroup = __shfl_sync(kAllLanes, threadIdx.x / kWarpgroupThreads, 0);
    if (warpgroup == 0) {
      ptx::setmaxnreg_dec<kProducerRegisters<HeadSize>>();
      produce<T>(shared, ring, queries);
    } else {
      ptx::setmaxnreg_inc<kConsumerRegisters<HeadSize>>();
      Consumer<T, HeadSize>(shared, ring, warpgroup - 1).run(queries);
    }
  }
}

}  // namespace

Kernel wgmma_kernel(int head_size, bool is_bf16) {
  return instantiate(head_size, is_bf16, [](auto element, auto size) {
    return Kernel{attend_wgmma<decltype(element), size()>, kThreads,
                  kTileAlignment + sizeof(WgmmaStorage<size()>)};
  });
}

}  // namespace subtile::attention
