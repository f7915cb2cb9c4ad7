// Attention for prompts on any card. Eight warps have 16 queries each, and load the cache together.
// There is one buffer for keys and one for values: each fills while the other is multiplied.

#include "block.cuh"
#include "cache_head.cuh"
#include "cell_tiles.cuh"
#include "epilogue.cuh"
#include "packed_loader.cuh"
#include "query_loader.cuh"
#include "softmax.cuh"

namespace subtile::attention {
namespace {

constexpr int kThreads = kPromptQueries / kWarpQueries * kWarpSize;

template <int HeadSize>
struct MmaStorage {
  static constexpr int kCells = tile_cells(Mainloop::kMma, HeadSize);

  SharedTile<kCells, HeadSize> keys;
  SharedTile<kCells, HeadSize> values;
  SharedQueries<kPromptQueries, HeadSize> queries;
};

/// Q K^T. Lanes i and 16 + i pass the row of `queries` that becomes row i of the result.
template <typename T, int Rows, int Cells, int HeadSize>
__device__ Accumulator<float, Cells> multiply_keys(SharedTile<Rows, HeadSize>& queries,
                                                   unsigned query_row,
                                                   SharedTile<Cells, HeadSize>& keys) {
  const unsigned lane = ptx::lane_id();
  Accumulator<float, Cells> scores{};
#pragma unroll
  for (int step = 0; step < HeadSize / 16; ++step) {
    FragmentA<T> a;
    a.registers = ptx::ldmatrix<4>(&queries.at(query_row, 2 * step + lane / 16));
#pragma unroll
    for (int group = 0; group < Cells / 8; group += 2) {
      const Chunk b =
          ptx::ldmatrix<4>(&keys.at(8 * (group + lane / 16) + lane % 8, 2 * step + lane / 8 % 2));
      mma(scores, group, a, FragmentB<T>{b[0], b[1]});
      mma(scores, group + 1, a, FragmentB<T>{b[2], b[3]});
    }
  }
  return scores;
}

/// sums += weights V.
template <typename T, int Cells, int HeadSize>
__device__ void add_values(Accumulator<float, HeadSize>& sums,
                           const Accumulator<float, Cells>& weights,
                           SharedTile<Cells, HeadSize>& values) {
  const unsigned lane = ptx::lane_id();
#pragma unroll
  for (int step = 0; step < Cells / 16; ++step) {
    const FragmentA<T> a = to_fragment<T>(weights, step);
#pragma unroll
    for (int group = 0; group < HeadSize / 8; group += 2) {
      const Chunk b = ptx::ldmatrix<4, true>(&values.at(16 * step + lane % 16, group + lane / 16));
      mma(sums, group, a, FragmentB<T>{b[0], b[1]});
      mma(sums, group + 1, a, FragmentB<T>{b[2], b[3]});
    }
  }
}

template <typename T, int HeadSize>
__global__ __launch_bounds__(kThreads,
                             1) void attend_mma(const __grid_constant__ Arguments arguments) {
  constexpr int kCells = MmaStorage<HeadSize>::kCells;
  ptx::griddepcontrol_launch_dependents();
  auto& shared = shared_storage<MmaStorage<HeadSize>>();
  const QueryTile queries = QueryTile::of_block(arguments, kPromptQueries);
  const int first_row = threadIdx.x / kWarpSize * kWarpQueries;
  ptx::griddepcontrol_wait();

  CellWalk<kCells> walk(queries, blockIdx.x, gridDim.x);
  CellTile<kCells> tile;
  const Pipeline pipeline;
  const auto fetch = [&](bool is_values) {
    auto& target = is_values ? shared.values : shared.keys;
    const CacheHead cache(queries, is_values);
    if (cache.is_packed<T>()) {
      decode_cells<kThreads, 1>(target, cache, tile, threadIdx.x);
    } else {
      copy_cells<kThreads>(target, cache, tile, threadIdx.x);
    }
    pipeline.commit();
  };
  bool has_tile = walk.next(tile);
  if (has_tile) fetch(false);
  stage_warp_queries<T>(shared.queries, queries, first_row);
  __syncthreads();

  Softmax softmax(queries, first_row);
  softmax.set_factors(shared.queries.factors);
  Accumulator<float, HeadSize> sums{};
  while (has_tile) {
    pipeline.wait();
    __syncthreads();  // The keys have landed, and the last values have been read.
    fetch(true);
    softmax.prepare(tile);
    auto scores = multiply_keys<T>(shared.queries.tile, first_row + ptx::lane_id() % kWarpQueries,
                                   shared.keys);
    softmax.weigh(scores, tile);
    softmax.rescale(sums);

    pipeline.wait();
    __syncthreads();  // The values have landed, and the keys have been read.
    has_tile = walk.next(tile);
    if (has_tile) fetch(false);
    add_values<T>(sums, scores, shared.values);
  }
  finish_warp(queries, softmax, sums);
}

}  // namespace

Kernel mma_kernel(int head_size, bool is_bf16) {
  return instantiate(head_size, is_bf16, [](auto element, auto size) {
    return Kernel{attend_mma<decltype(element), size()>, kThreads,
                  kTileAlignment + sizeof(MmaStorage<size()>)};
  });
}

}  // namespace subtile::attention
