#pragma once

#include <algorithm>

#include "cuda/gemm/configs.hpp"
#include "cuda/gemm/problem.hpp"
#include "cuda/gemm/scheduler/moe_sorted.hpp"
#include "cuda/gemm/scheduler/work_tile.hpp"

namespace subtile::cuda {

/// For MoE with tens of tokens. A block finds its expert's tokens by reading all the indices
/// itself, so each expert is read once, and nothing is sorted or gathered first. If the expert has
/// more tokens than a CTA tile, the block makes further passes.
struct ScanningMoeScheduler : SchedulerDefaults {
  static constexpr const char* kName = "scanned";
  static constexpr bool kWaitsForIndices = true;
  static constexpr bool kHasPasses = true;
  static constexpr int kTokens = 8;
  static constexpr int kMostRows = 1024;

  Routing routing;
  int rows;

  static constexpr bool is_compiled_for(const Config& config) {
    return config.mainloop == Mainloop::kLdg && config.tokens == kTokens;
  }
  static bool serves(const GemmProblem& problem) {
    return problem.experts > 0 && problem.top_k == 0 && !problem.shares_sort &&
           problem.tokens <= kMostRows;
  }

  /// A tile for each expert and one for the rows that name none, or for each row if those are
  /// fewer.
  static TokenTiling tiling(const GemmProblem& problem, const Config&) {
    return {.tiles = std::min(problem.tokens, problem.experts + 1),
            .busy_tiles = SortedMoeScheduler::likely_tiles(problem, kTokens),
            .tile_tokens = std::min(problem.tokens, kTokens),
            .shares_weights = false};
  }

  static ScanningMoeScheduler from(const SchedulerInputs& inputs) {
    return {{}, inputs.routing, inputs.tokens};
  }

#ifdef __CUDACC__
  /// The rows of sums that the block's present pass has, and after them the count of all that are
  /// left.
  __device__ static int* found_rows() {
    __shared__ int found[kTokens + 1];
    return found;
  }

  /// The whole block calls this together.
  __device__ void assign(WorkTile& work, const TileGrid&, const Worker& worker) const {
    const bool is_by_row = rows <= routing.experts;
    const int expert = is_by_row ? routing.expert(work.token_tile) : work.token_tile - 1;
    int* const found = found_rows();
    if (__all_sync(~0U, threadIdx.y == 0 && threadIdx.z == 0)) {
      const int lane = threadIdx.x;
      int count = -worker.pass * kTokens;
      bool is_taken = false;
#pragma unroll 2
      for (int first = 0; first < rows; first += kWarpSize) {
        const int row = first + lane;
        const bool matches = routing.expert(min(row, rows - 1)) == expert && row < rows;
        const unsigned lanes = __ballot_sync(~0U, matches);
        const unsigned place = count + __popc(lanes & ((1U << lane) - 1));
        if (matches && place < kTokens) found[place] = row;
        is_taken |= is_by_row && matches && row < work.token_tile;
        count += __popc(lanes);
      }
      if (__any_sync(~0U, is_taken)) count = 0;  // The tile of the expert's first row has them all.
      if (lane == 0) found[kTokens] = count;
    }
    __syncthreads();
    work.tokens = {expert, 0, found[kTokens]};
    work.token_rows = found;
    work.repeats = routing.repeats;
  }
#endif
};

}  // namespace subtile::cuda
