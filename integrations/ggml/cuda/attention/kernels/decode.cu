// Attention for few queries, where the time goes into waiting for the cache. All the warps of a
// block, and all the blocks of a split, take the same 16 queries and their own tiles of 16 cells.
// A warp meets no other until the end. It has one buffer for keys and one for values, and starts to
// refill each as soon as it has read it.
//
// With a short cache, the time is that of the instructions which one warp issues after the previous
// kernel has ended. So all that needs neither Q nor the newest cells comes before that.

#include <cstdint>

#include "block.cuh"
#include "cache_head.cuh"
#include "cell_tiles.cuh"
#include "epilogue.cuh"
#include "query_loader.cuh"
#include "softmax.cuh"
#include "warp_cache.cuh"

namespace subtile::attention {
namespace {

template <int HeadSize>
struct Decode {
  static constexpr int kMaxWarps = max_decode_warps(HeadSize);
  static constexpr int kMaxThreads = kMaxWarps * kWarpSize;
  static constexpr int kVectors = HeadSize / 4;
  using PartialRow = Vec4[partial_vectors(HeadSize)];

  union alignas(128) WarpStorage {
    WarpTile<HeadSize> cache[2];  // Keys, then values.
    PartialRow partials[kWarpQueries];
  };

  struct Storage {
    SharedQueries<kWarpQueries, HeadSize> queries;
    int output_rows[kWarpQueries];
    float sinks[kWarpQueries];
    Barrier inbox_full;
    /// Block r of a cluster of n finishes rows r, r + n and so on. It receives each of them from
    /// all n blocks, side by side.
    PartialRow inbox[kMaxCluster];
    WarpStorage warps[kMaxWarps];  // A launch has memory for only as many as it uses.
  };
  static_assert(kMaxCluster == kWarpQueries, "the inbox fits a power of two of blocks up to 16");

  static constexpr int shared_bytes(int warps) {
    return kTileAlignment + sizeof(Storage) - (kMaxWarps - warps) * sizeof(WarpStorage);
  }
};

/// Tells the block's inbox how much will come. The cluster's barrier keeps others from sending
/// before that.
template <int HeadSize>
__device__ void open_inbox(typename Decode<HeadSize>::Storage& shared, const QueryTile& queries) {
  if (threadIdx.x == 0) {
    const int blocks = gridDim.x;
    const int rows = (queries.count() - blockIdx.x + blocks - 1) & -blocks;
    shared.inbox_full.init(1);
    shared.inbox_full.arrive_and_expect_bytes(rows * sizeof(shared.inbox[0]));
    fence_barrier_init();
  }
  __syncwarp();
  ptx::cluster_arrive_relaxed();
}

/// Merges the warps' partial results, and passes them on to the output, the workspace or an inbox.
template <int HeadSize>
__device__ void merge_block(typename Decode<HeadSize>::Storage& shared, const QueryTile& queries) {
  using Config = Decode<HeadSize>;
  const Arguments& arguments = queries.arguments;
  const bool is_clustered = ptx::kHasSm90 && arguments.plan.is_clustered;
  const int vector = threadIdx.x % Config::kVectors;
#pragma unroll 1
  for (int row = threadIdx.x / Config::kVectors; row < queries.count();
       row += blockDim.x / Config::kVectors) {
    constexpr int kStride = sizeof(shared.warps[0]) / sizeof(Vec4);
    const Vec4* const rows = shared.warps[0].partials[row];
    const Partial partial = arguments.plan.warps == kMinDecodeWarps
                                ? merge<kMinDecodeWarps>(rows, kStride, vector)
                                : merge<Config::kMaxWarps>(rows, kStride, vector);
    if (is_clustered) {
      if constexpr (ptx::kHasSm90) {
        const int owner = row & (gridDim.x - 1);
        const Vec4* const slot = shared.inbox[row - owner + blockIdx.x];
        const auto send = [&](int index, const Vec4& values) {
          ptx::st_async(ptx::mapa(ptx::shared_address(slot + index), owner),
                        bit_cast<Chunk>(values), ptx::mapa(shared.inbox_full.address(), owner));
        };
        send(1 + vector, partial.values);
        if (vector == 0) send(0, partial.header());
      }
    } else if (gridDim.x == 1) {
      store_total(arguments.problem, shared.output_rows[row], shared.sinks[row], vector, partial);
    } else {
      Vec4* const target = workspace_row(arguments, shared.output_rows[row], blockIdx.x);
      target[1 + vector] = partial.values;
      if (vector == 0) target[0] = partial.header();
    }
  }
}

template <int HeadSize>
__device__ Partial merge_cluster(const Vec4* rows, int blocks, int vector) {
  constexpr int kStride = partial_vectors(HeadSize);
  if (blocks == 2) return merge<2>(rows, kStride, vector);
  if (blocks == 4) return merge<4>(rows, kStride, vector);
  const Partial half = merge<8>(rows, kStride, vector);
  return blocks == 8 ? half : merge({half, merge<8>(rows + 8 * kStride, kStride, vector)});
}

template <int HeadSize>
__device__ void merge_inbox(typename Decode<HeadSize>::Storage& shared, const QueryTile& queries) {
  using Config = Decode<HeadSize>;
  const int blocks = gridDim.x;
  const int vector = threadIdx.x % Config::kVectors;
#pragma unroll 1
  for (int slot = threadIdx.x / Config::kVectors * blocks; slot + blockIdx.x < queries.count();
       slot += blockDim.x / Config::kVectors * blocks) {
    const int output_row = shared.output_rows[slot + blockIdx.x];
    const float sink = shared.sinks[slot + blockIdx.x];
    ptx::mbarrier_wait_parity_cluster(shared.inbox_full.address(), 0);
    store_total(queries.arguments.problem, output_row, sink, vector,
                merge_cluster<HeadSize>(shared.inbox[slot], blocks, vector));
  }
}

// Two blocks' registers fit a multiprocessor, which leaves room for the next kernel to start.
template <typename T, int HeadSize>
__global__ __launch_bounds__(Decode<HeadSize>::kMaxThreads,
                             2) void attend_decode(const __grid_constant__ Arguments arguments) {
  using Config = Decode<HeadSize>;
  ptx::griddepcontrol_launch_dependents();
  auto& shared = shared_storage<typename Config::Storage>();
  const QueryTile queries = QueryTile::of_block(arguments, kWarpQueries);
  const int warps = arguments.plan.warps;
  const int warp = __shfl_sync(kAllLanes, threadIdx.x / kWarpSize, 0);
  const int lane = ptx::lane_id();
  auto& own = shared.warps[warp];
  if constexpr (ptx::kHasSm90) {
    if (arguments.plan.is_clustered) open_inbox<HeadSize>(shared, queries);
  }

  // The previous kernel writes Q and the newest cells. Until it ends, only L2 may have them.
  CellWalk<kWarpCells> walk(queries, warp * gridDim.x + blockIdx.x, warps * gridDim.x);
  CellTile<kWarpCells> tile, next;
  const bool has_tile = walk.next(tile);
  if (has_tile) prefetch_cells(queries, tile);
  bool has_next = walk.next(next);
  if (has_next && arguments.plan.prefetch > 1) prefetch_cells(queries, next);
  if (threadIdx.x < kWarpQueries) {
    const Query query = queries.query(threadIdx.x);
    shared.output_rows[threadIdx.x] = queries.output_row(query);
    shared.sinks[threadIdx.x] = sink_of(arguments.problem, query.head);
  }
  const WarpCache<T, HeadSize> keys(own.cache[0], CacheHead(queries, false));
  const WarpCache<T, HeadSize> values(own.cache[1], CacheHead(queries, true));
  constexpr int kPassRows = QueryLoader<T, HeadSize, 1>::kPassRows;
  QueryLoader<T, HeadSize, kWarpQueries / kPassRows / kMinDecodeWarps> loader(
      queries, warp * kPassRows, warps * kPassRows, queries.count());
  if constexpr (ptx::kHasSm90) {
    if (arguments.plan.is_clustered) ptx::cluster_wait();
  }
  ptx::griddepcontrol_wait();

  const Pipeline pipeline;
  loader.load();
  if (has_tile) {
    keys.fetch(tile);
    pipeline.commit();
    values.fetch(tile);
    pipeline.commit();
  }
  loader.store(shared.queries);
  __syncthreads();

  Softmax softmax(queries, 0, shared.queries.factors);
  Accumulator<float, HeadSize> sums{};
  const int query_row = min(lane % kWarpQueries, queries.count() - 1);
  for (bool is_first = true; has_tile; is_first = false) {
    softmax.prepare(tile);
    pipeline.wait<1>();
    __syncwarp();
    auto scores = keys.multiply_keys(shared.queries.tile, query_row);
    __syncwarp();  // The keys have been read.
    if (has_next) keys.fetch(next);
    pipeline.commit();

    softmax.weigh(scores, tile);
    if (!is_first) softmax.rescale(sums);
    pipeline.wait<1>();
    __syncwarp();
    values.add_values(sums, scores);
    __syncwarp();  // The values have been read.
    if (!has_next) break;
    values.fetch(next);
    pipeline.commit();
    tile = next;
    has_next = walk.next(next);
  }

  const RowPair totals{softmax.sum(0), softmax.sum(1)};
#pragma unroll
  for (int half = 0; half < 2; ++half) {
    if (softmax.row(half) >= queries.count()) break;
    store_partial(own.partials[softmax.row(half)], sums, half, softmax.max(half), totals[half],
                  values.is_packed());
  }
  __syncthreads();
  merge_block<HeadSize>(shared, queries);
  if constexpr (ptx::kHasSm90) {
    if (arguments.plan.is_clustered) merge_inbox<HeadSize>(shared, queries);
  }
}

}  // namespace

Kernel decode_kernel(int head_size, bool is_bf16, int warps) {
  return instantiate(head_size, is_bf16, [&](auto element, auto size) {
    return Kernel{attend_decode<decltype(element), size()>, warps * kWarpSize,
                  Decode<size()>::shared_bytes(warps)};
  });
}

}  // namespace subtile::attention
