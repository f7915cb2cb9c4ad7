// Attention for few queries. All the warps of a block, and all the blocks of a split, take the same
// 8 queries and their own tiles of 16 cells. A warp meets no other until the end. It has one buffer
// for keys and one for values, and starts to refill each as soon as it has read it.
//
// With a short cache, the time is that of the instructions which one warp issues after the previous
// kernel has ended, at about five cycles each on the H100. So all that needs neither Q nor the
// newest cells comes before that, and 16-bit caches have kernels that jump over no decoder.

#include <cstdint>
#include <type_traits>

#include "block.cuh"
#include "cache_head.cuh"
#include "cell_tiles.cuh"
#include "epilogue.cuh"
#include "query_loader.cuh"
#include "softmax.cuh"
#include "tile_cursor.cuh"
#include "warp_cache.cuh"

namespace subtile::attention {
namespace {

template <int HeadSize>
struct Decode {
  static constexpr int kMaxWarps = max_decode_warps(HeadSize);
  static constexpr int kMaxThreads = kMaxWarps * kWarpSize;
  static constexpr int kVectors = HeadSize / 4;
  /// Without the workspace's padding, so that the rows of a warp's sums fall in different banks.
  using PartialRow = Vec4[kVectors + 1];

  union alignas(128) WarpStorage {
    WarpTile<HeadSize> cache[2];  // Keys, then values.
    PartialRow partials[kDecodeQueries];
  };

  struct Storage {
    SharedQueries<kDecodeQueries, HeadSize> queries;
    int output_rows[kDecodeQueries];
    float sinks[kDecodeQueries];
    Barrier inbox_full;
    /// Block r of a cluster of n finishes rows r, r + n and so on. It receives each of them from
    /// all n blocks, side by side.
    PartialRow inbox[kMaxCluster];
    WarpStorage warps[kMaxWarps];  // A launch has memory for only as many as it uses.
  };
  static_assert(kMaxCluster == kDecodeQueries, "the inbox fits a power of two of blocks up to 8");

  static constexpr int shared_bytes(int warps) {
    return kTileAlignment + sizeof(Storage) - (kMaxWarps - warps) * sizeof(WarpStorage);
  }
};

/// Merges the results of a block's warps, and then those of a cluster's blocks. A thread takes one
/// vector of every few rows.
template <int HeadSize>
class Merger {
  using Config = Decode<HeadSize>;
  using Storage = typename Config::Storage;
  static constexpr int kVectors = Config::kVectors;

 public:
  /// The block must synchronise before `finish`.
  __device__ Merger(Storage& shared, const QueryTile& queries)
      : arguments_(queries.arguments),
        shared_(*shared_pointer<Storage>(settled(ptx::shared_address(&shared)))),
        rows_(queries.count()),
        thread_(threadIdx.x) {
    if (threadIdx.x < kDecodeQueries) {
      const Query query = queries.query(threadIdx.x);
      shared.output_rows[threadIdx.x] = queries.output_row(query);
      shared.sinks[threadIdx.x] = sink_of(arguments_.problem, query.head);
    }
    if constexpr (ptx::kHasSm90) {
      if (!is_clustered()) return;
      if (threadIdx.x == 0) {
        const int blocks = gridDim.x;
        const int slots = (rows_ - block() + blocks - 1) & -blocks;
        shared.inbox_full.init(1);
        shared.inbox_full.arrive_and_expect_bytes(slots * sizeof(shared.inbox[0]));
        fence_barrier_init();
      }
      __syncwarp();
      ptx::cluster_arrive_relaxed();
    }
  }

  /// Waits until every inbox of the cluster knows how much will come.
  __device__ void await_cluster() const {
    if constexpr (ptx::kHasSm90) {
      if (is_clustered()) ptx::cluster_wait();
    }
  }

  /// Takes the warps' partial results to the output or to the workspace.
  __device__ void finish() const {
    if constexpr (ptx::kHasSm90) {
      if (is_clustered()) {
        merge_warps([&](int row, const Partial& partial) { send(row, partial); });
        if (gridDim.x == 4) return merge_inbox<4>();
        return gridDim.x == 2 ? merge_inbox<2>() : merge_inbox<kMaxCluster>();
      }
    }
    merge_warps([&](int row, const Partial& partial) {
      const int output_row = shared_.output_rows[row];
      if (gridDim.x == 1) {
        return store_total(arguments_.problem, output_row, shared_.sinks[row], vector(), partial,
                           row_lanes());
      }
      Vec4* const target = workspace_row(arguments_, output_row, block());
      target[vector()] = partial.values;
      if (vector() < 2) target[kVectors + vector()] = partial.header();
    });
  }

 private:
  __device__ bool is_clustered() const { return arguments_.plan.is_clustered; }
  __device__ int first_row() const { return thread_ / kVectors; }
  __device__ int vector() const { return thread_ % kVectors; }
  /// The lanes of the warp that have the same row.
  __device__ unsigned row_lanes() const {
    return kVectors < kWarpSize ? 0xffffU << (thread_ & 16) : kAllLanes;
  }
  __device__ static int block() { return blockIdx.x; }
  __device__ static int row_step() { return blockDim.x / kVectors; }

  template <typename Take>
  __device__ void merge_warps(Take take) const {
    constexpr int kStride = sizeof(shared_.warps[0]) / sizeof(Vec4);
#pragma unroll 1
    for (int row = first_row(); row < rows_; row += row_step()) {
      const Vec4* const first = shared_.warps[0].partials[row];
      if (arguments_.plan.warps == kMinDecodeWarps) {
        take(row, merge<kMinDecodeWarps>(first, kStride, kVectors, vector()));
      } else {
        take(row, merge<Config::kMaxWarps>(first, kStride, kVectors, vector()));
      }
    }
  }

  __device__ void send(int row, const Partial& partial) const {
    const int owner = row & (gridDim.x - 1);
    const auto slot = ptx::mapa(ptx::shared_address(shared_.inbox[row - owner + block()]), owner);
    const auto barrier = ptx::mapa(shared_.inbox_full.address(), owner);
    const auto store = [&](int index, const Vec4& values) {
      ptx::st_async(slot + index * sizeof(Vec4), bit_cast<Chunk>(values), barrier);
    };
    store(vector(), partial.values);
    if (vector() == 0) store(kVectors, partial.header());
  }

  template <int Blocks>
  __device__ void merge_inbox() const {
#pragma unroll 1
    for (int slot = first_row() * Blocks; slot + block() < rows_; slot += row_step() * Blocks) {
      const int output_row = shared_.output_rows[slot + block()];
      const float sink = shared_.sinks[slot + block()];
      ptx::mbarrier_wait_parity_cluster(shared_.inbox_full.address(), 0);
      store_total(arguments_.problem, output_row, sink, vector(),
                  merge<Blocks>(shared_.inbox[slot], kVectors + 1, kVectors, vector()),
                  row_lanes());
    }
  }

  const Arguments& arguments_;
  Storage& shared_;
  int rows_;
  unsigned thread_;
};

/// Where a warp leaves its partial results. A lane has the sums of queries `2 * (lane % 4)` and the
/// next, and the softmax of query `lane / 4`.
template <int HeadSize>
class PartialWriter {
  using PartialRow = typename Decode<HeadSize>::PartialRow;

 public:
  __device__ PartialWriter(PartialRow* rows, bool is_even_first)
      : rows_(rows), half_distance_(is_even_first ? 1 : 8) {
    const unsigned lane = ptx::lane_id();
    const auto* const elements = reinterpret_cast<const float*>(rows[lane % 4 * 2]);
    sums_ = settled(ptx::shared_address(elements + lane / 4 * (is_even_first ? 2 : 1)));
  }

  __device__ void write(const WarpSums<HeadSize>& sums, const Partial& softmax) const {
    constexpr int kRowFloats = 4 * std::extent_v<PartialRow>;
#pragma unroll
    for (int step = 0; step < HeadSize / 16; ++step) {
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        shared_pointer<float>(sums_)[i / 2 * half_distance_ + i % 2 * kRowFloats + 16 * step] =
            sums[step][i];
      }
    }
    const unsigned lane = ptx::lane_id();
    if (lane % 4 == 0) rows_[lane / 4][HeadSize / 4] = softmax.header();
  }

 private:
  PartialRow* rows_;
  int half_distance_;  // From the element in row i of the sums to that in row 8 + i.
  std::uint32_t sums_;
};

/// As `Softmax::rescale`, for transposed sums.
template <int HeadSize>
__device__ void rescale(WarpSums<HeadSize>& sums, float decay) {
  if (__all_sync(kAllLanes, decay == 1)) return;
  const int lane = ptx::lane_id() % 4 * 8;
  const float decays[] = {__shfl_sync(kAllLanes, decay, lane),
                          __shfl_sync(kAllLanes, decay, lane + 4)};
#pragma unroll
  for (auto& sum : sums) {
#pragma unroll
    for (int i = 0; i < 4; ++i) sum[i] *= decays[i % 2];
  }
}

// Two blocks' registers fit a multiprocessor, which leaves room for the next kernel to start.
// Before Hopper no kernel starts early, and the decoders need a few more registers.
template <typename T, int HeadSize, bool MayBePacked>
__global__ __launch_bounds__(
    Decode<HeadSize>::kMaxThreads,
    ptx::kHasSm90 || !MayBePacked
        ? 2
        : 1) void attend_decode(const __grid_constant__ Arguments arguments) {
  ptx::griddepcontrol_launch_dependents();
  auto& shared = shared_storage<typename Decode<HeadSize>::Storage>();
  const QueryTile queries = QueryTile::of_block(arguments, kDecodeQueries);
  const int warps = arguments.plan.warps;
  const int warp = __shfl_sync(kAllLanes, threadIdx.x / kWarpSize, 0);
  const int lane = ptx::lane_id();
  auto& own = shared.warps[warp];
  const Merger<HeadSize> merger(shared, queries);

  // The previous kernel writes Q and the newest cells. Until it ends, only L2 may have them.
  CellWalk<kWarpCells> walk(queries, warp * gridDim.x + blockIdx.x, warps * gridDim.x);
  CellTile<kWarpCells> tile{}, next;
  walk.next(tile);  // A warp that has no tile takes an empty one.
  prefetch_cells(queries, tile);
  bool has_next = walk.next(next);

  const WarpCache<T, HeadSize, MayBePacked> keys(own.cache[0], queries, false);
  const WarpCache<T, HeadSize, MayBePacked> values(own.cache[1], queries, true);
  const PartialWriter<HeadSize> writer(own.partials, values.is_packed());
  constexpr int kPassRows = QueryLoader<T, HeadSize, 1>::kPassRows;
  QueryLoader<T, HeadSize, divide_up(kDecodeQueries, kPassRows * kMinDecodeWarps)> loader(
      queries, warp * kPassRows, warps * kPassRows, queries.count());
  const std::uint32_t query_start = TileCursor<kDecodeQueries>::start(
      shared.queries.tile, min(lane % 8, queries.count() - 1), lane / 8 % 2 * 2 + lane / 16);
  const std::uint32_t factor =
      settled(ptx::shared_address(&shared.queries.factors[min(lane / 4, queries.count() - 1)]));
  Softmax<1> softmax(queries, 0);
  softmax.prepare(tile);
  merger.await_cluster();
  ptx::griddepcontrol_wait();

  const Pipeline pipeline;
  loader.load();
  keys.fetch(tile);
  pipeline.commit();
  values.fetch(tile);
  pipeline.commit();
  // The first tile is in L2, so memory would otherwise be idle until that has been multiplied.
  if (has_next && arguments.plan.prefetch > 1) prefetch_cells(queries, next);
  loader.store(shared.queries);
  __syncthreads();

  softmax.set_factor(0, *shared_pointer<float>(factor));
  QueryFragments<T, HeadSize> fragments;
#pragma unroll
  for (int block = 0; block < HeadSize / 32; ++block) {
    fragments[block].registers =
        ptx::ldmatrix<4>(TileCursor<kDecodeQueries>::at(query_start, 0, 4 * block));
  }
  WarpSums<HeadSize> sums{};
  for (bool is_first = true;; is_first = false) {
    pipeline.wait<1>();
    __syncwarp();
    WarpScores scores = keys.multiply_keys(fragments);
    __syncwarp();  // The keys have been read.
    if (has_next) keys.fetch(next);
    pipeline.commit();

    softmax.weigh(scores, tile);
    if (!is_first) rescale<HeadSize>(sums, softmax.decay(0));
    pipeline.wait<1>();
    __syncwarp();
    values.add_values(sums, scores);
    __syncwarp();  // The values have been read.
    if (!has_next) break;
    values.fetch(next);
    pipeline.commit();
    tile = next;
    softmax.prepare(tile);
    has_next = walk.next(next);
  }

  writer.write(sums, {softmax.max(0), softmax.sum(0)});
  __syncthreads();
  merger.finish();
}

}  // namespace

Kernel decode_kernel(int head_size, Type cache, int warps) {
  return instantiate(head_size, cache == Type::kBf16, [&](auto element, auto size) {
    using T = decltype(element);
    const auto function = is_packed(cache) ? attend_decode<T, size(), std::is_same_v<T, half_t>>
                                           : attend_decode<T, size(), false>;
    return Kernel{function, warps * kWarpSize, Decode<size()>::shared_bytes(warps)};
  });
}

}  // namespace subtile::attention
