// Attention for few queries, where the time goes into waiting for the cache. All the warps of a
// block, and all the blocks of a split, take the same 16 queries and their own tiles of 16 cells.
// A warp has a single buffer and meets no other until the end: what keeps memory busy is the number
// of warps, and their prefetches into L2.

#include <cstdint>

#include "block.cuh"
#include "cache_loader.cuh"
#include "cell_tiles.cuh"
#include "epilogue.cuh"
#include "query_loader.cuh"
#include "softmax.cuh"
#include "warp_products.cuh"

namespace subtile::attention {
namespace {

template <int HeadSize>
struct Decode {
  static constexpr int kCells = tile_cells(Mainloop::kDecode, HeadSize);
  static constexpr int kMaxWarps = max_decode_warps(HeadSize);
  static constexpr int kMaxThreads = kMaxWarps * kWarpSize;
  static constexpr int kVectors = HeadSize / 4;
  using PartialRow = Vec4[partial_vectors(HeadSize)];

  union alignas(128) WarpStorage {
    SharedTile<kCells, HeadSize> cache[2];  // Keys, then values.
    PartialRow partials[kWarpQueries];
  };

  struct Storage {
    SharedQueries<kWarpQueries, HeadSize> queries;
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

/// Tells the block's inbox how much will come. The cluster's barrier, which `merge_block` waits
/// for, keeps others from sending before that.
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
  if constexpr (ptx::kHasSm90) {
    if (is_clustered) ptx::cluster_wait();
  }
  const int vector = threadIdx.x % Config::kVectors;
#pragma unroll 1
  for (int row = threadIdx.x / Config::kVectors; row < queries.count();
       row += blockDim.x / Config::kVectors) {
    const Partial partial = merge<kMinDecodeWarps>(shared.warps[0].partials[row],
                                                   sizeof(shared.warps[0]) / sizeof(Vec4),
                                                   arguments.plan.warps, vector);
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
      continue;
    }
    const Query query = queries.query(row);
    if (gridDim.x == 1) {
      store_total(arguments.problem, queries.output_row(query), query.head, vector, partial);
    } else {
      Vec4* const target = workspace_row(arguments, queries.output_row(query), blockIdx.x);
      target[1 + vector] = partial.values;
      if (vector == 0) target[0] = partial.header();
    }
  }
}

template <int HeadSize>
__device__ void merge_inbox(typename Decode<HeadSize>::Storage& shared, const QueryTile& queries) {
  using Config = Decode<HeadSize>;
  const int blocks = gridDim.x;
  const int vector = threadIdx.x % Config::kVectors;
#pragma unroll 1
  for (int slot = threadIdx.x / Config::kVectors * blocks; slot + blockIdx.x < queries.count();
       slot += blockDim.x / Config::kVectors * blocks) {
    const Query query = queries.query(slot + blockIdx.x);
    ptx::mbarrier_wait_parity_cluster(shared.inbox_full.address(), 0);
    store_total(queries.arguments.problem, queries.output_row(query), query.head, vector,
                merge<8>(shared.inbox[slot], partial_vectors(HeadSize), blocks, vector));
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
  CellWalk<Config::kCells> walk(queries, warp * gridDim.x + blockIdx.x, warps * gridDim.x);
  CellTile<Config::kCells> tile, later;
  bool has_tile = walk.next(tile);
  if (has_tile) prefetch_cells(queries, tile);
#pragma unroll 1
  for (int i = 0; i < arguments.plan.prefetch && walk.look_ahead(later); ++i) {
    prefetch_cells(queries, later);
  }
  ptx::griddepcontrol_wait();

  const Pipeline pipeline;
  const auto fetch = [&] {
#pragma unroll 1
    for (int is_values = 0; is_values < 2; ++is_values) {
      fetch_cells<T, kWarpSize, 2>(own.cache[is_values], CacheHead(queries, is_values), tile, lane);
      pipeline.commit();
    }
  };
  constexpr int kPassRows = QueryLoader<T, HeadSize, 1>::kPassRows;
  const QueryLoader<T, HeadSize, kWarpQueries / kPassRows / kMinDecodeWarps> loader(
      queries, warp * kPassRows, warps * kPassRows, queries.count());
  if (has_tile) fetch();
  loader.store(shared.queries);
  __syncthreads();

  Softmax softmax(queries, 0, shared.queries.factors);
  Accumulator<float, HeadSize> sums{};
  const int query_row = min(lane % kWarpQueries, queries.count() - 1);
  while (has_tile) {
    if (arguments.plan.prefetch > 0 && walk.look_ahead(later)) prefetch_cells(queries, later);
    softmax.prepare(tile);
    pipeline.wait<1>();
    __syncwarp();
    auto scores = multiply_keys<T>(shared.queries.tile, query_row, own.cache[0]);
    softmax.weigh(scores, tile);
    softmax.rescale(sums);
    pipeline.wait<0>();
    __syncwarp();
    add_values<T>(sums, scores, own.cache[1]);
    __syncwarp();  // The buffers have been read.
    has_tile = walk.next(tile);
    if (has_tile) fetch();
  }

  const RowPair totals{softmax.sum(0), softmax.sum(1)};
#pragma unroll
  for (int half = 0; half < 2; ++half) {
    if (softmax.row(half) >= queries.count()) break;
    store_partial(own.partials[softmax.row(half)], sums, half, softmax.max(half), totals[half]);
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
