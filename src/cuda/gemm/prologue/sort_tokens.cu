#include "cuda/gemm/prologue/sort_tokens.cuh"

#include <cub/block/block_scan.cuh>

#include <subtile/ptx/griddepcontrol.cuh>

#include "cuda/layout/layout.hpp"
#include "cuda/runtime.hpp"

namespace subtile::cuda {
namespace {

constexpr int kThreads = 1024;

/// One block does it all, by a counting sort. The order within an expert depends on timing, but no
/// result depends on a token's place in its CTA tile.
__global__ void __launch_bounds__(kThreads) sort_tokens(const TokenSort sort) {
  using Scan = cub::BlockScan<std::int64_t, kThreads, cub::BLOCK_SCAN_WARP_SCANS>;
  __shared__ Scan::TempStorage scan_storage;
  // Counts, and then the next free places. Rows without an expert come last.
  extern __shared__ int places[];
  const int thread = threadIdx.x;
  const int experts = sort.routing.experts;
  const auto expert_of = [&](int row) {
    const int expert = sort.routing.expert(row);
    return expert < 0 ? experts : expert;
  };

  ptx::griddepcontrol_launch_dependents();
  for (int expert = thread; expert <= experts; expert += kThreads) places[expert] = 0;
  __syncthreads();
  ptx::griddepcontrol_wait();
  const int unsorted_rows = sort.is_sorted ? 0 : sort.rows;
  for (int row = thread; row < unsorted_rows; row += kThreads)
    atomicAdd(&places[expert_of(row)], 1);
  __syncthreads();

  // Tiles in the high half and tokens in the low one, so that one scan counts both.
  std::int64_t before = 0;
  for (int first = 0; first <= experts; first += kThreads) {
    const int expert = first + thread;
    const int tokens = expert >= experts ? 0
                       : sort.is_sorted  ? sort.counts[expert]
                                         : places[expert];
    if (expert < experts && sort.counts != nullptr) sort.counts[expert] = tokens;
    const int tiles = divide_up(tokens, sort.tile_tokens);
    std::int64_t start = 0;
    std::int64_t total = 0;
    Scan(scan_storage).ExclusiveSum(std::int64_t{tiles} << 32 | tokens, start, total);
    start += before;
    before += total;
    const auto first_token = static_cast<int>(start);
    if (expert <= experts) places[expert] = first_token;
    for (int tile = 0; tile < tiles; ++tile) {
      const int done = tile * sort.tile_tokens;
      sort.ranges[(start >> 32) + tile] = {expert, first_token + done,
                                           min(tokens - done, sort.tile_tokens)};
    }
    __syncthreads();
  }
  for (std::int64_t tile = (before >> 32) + thread; tile < sort.tiles; tile += kThreads)
    sort.ranges[tile] = {};
  for (int row = thread; row < unsorted_rows; row += kThreads) {
    sort.token_rows[atomicAdd(&places[expert_of(row)], 1)] = row;
  }

  // No CTA tile has the rows without an expert, whose product is zero.
  __syncthreads();
  for (int token = static_cast<int>(before) + thread / kWarpSize; token < sort.rows;
       token += kThreads / kWarpSize) {
    const int row = sort.token_rows[token];
    for (int column = thread % kWarpSize; column < sort.columns; column += kWarpSize)
      sort.store.write(row, column, sort.residual.at(row, column));
  }
}

}  // namespace

void load_sort_tokens() { load_kernel(sort_tokens); }

void launch_sort_tokens(const TokenSort& sort, bool uses_pdl, Stream stream) {
  const int shared_bytes = (sort.routing.experts + 1) * 4;
  launch(sort_tokens,
         {.grid = 1, .block = kThreads, .shared_bytes = shared_bytes, .uses_pdl = uses_pdl}, stream,
         sort);
}

}  // namespace subtile::cuda
