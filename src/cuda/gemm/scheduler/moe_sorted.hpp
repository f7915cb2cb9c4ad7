#pragma once

#include <algorithm>
#include <cmath>

#ifdef __CUDACC__
#include <subtile/ptx/griddepcontrol.cuh>
#endif

#include "cuda/gemm/configs.hpp"
#include "cuda/gemm/problem.hpp"
#include "cuda/gemm/scheduler/work_tile.hpp"

namespace subtile::cuda {

/// The experts that tokens routed at random would touch, or 1 without MoE.
inline double likely_experts(const GemmProblem& problem) {
  if (problem.experts == 0) return 1;
  return problem.experts * (1 - std::pow(1 - 1.0 / problem.experts, problem.tokens));
}

/// A grouped GEMM for MoE with many tokens. They are sorted by expert first, and a CTA tile takes
/// tokens of one expert.
struct SortedMoeScheduler : SchedulerDefaults {
  static constexpr const char* kName = "sorted";
  static constexpr bool kSortsTokens = true;

  const TokenRange* ranges;
  bool follows_gather;

  static constexpr bool is_compiled_for(const Config& config) {
    return !config.is_dgrad() && !config.scales_each_tile() && !config.quantizes_x();
  }
  static bool serves(const GemmProblem& problem) {
    return problem.experts > 0 && problem.top_k == 0;
  }

  static TokenTiling tiling(const GemmProblem& problem, const Config& config) {
    // Blocks are launched for the worst case, in which each expert's last tile has one token.
    return {.tiles = problem.matrices() + (problem.tokens - problem.matrices()) / config.tokens,
            .busy_tiles = likely_tiles(problem, config.tokens),
            .tile_tokens = std::min(config.tokens, problem.tokens),
            .shares_weights = false};
  }

  static SortedMoeScheduler from(const SchedulerInputs& inputs) {
    return {{}, inputs.sorted, inputs.gathers_x};
  }

  /// The ranges may be read without waiting for a previous kernel that gathers x, since that lets
  /// this one start only after the sort has ended.
  SUBTILE_HOST_DEVICE void assign(WorkTile& work, const TileGrid&, const Worker&) const {
#ifdef __CUDA_ARCH__
    if (!follows_gather) ptx::griddepcontrol_wait();
#endif
    const TokenRange& range = ranges[work.token_tile];
    work.tokens = {load(range.expert), load(range.first), load(range.count)};
    work.x_row = work.tokens.first;
  }

  /// The count of an expert's tokens is taken to be normally distributed.
  static double likely_tiles(const GemmProblem& problem, int tile_tokens) {
    const double mean = 1.0 * problem.tokens / problem.experts;
    const double spread = std::sqrt(2 * mean);
    if (spread > tile_tokens) return problem.experts * (mean / tile_tokens + 0.5);
    double further = 0;
    for (int filled = tile_tokens; filled < mean + 3 * spread; filled += tile_tokens)
      further += std::erfc((filled + 0.5 - mean) / spread) / 2;
    return likely_experts(problem) + problem.experts * further;
  }

 private:
  /// Reads past L1, where an earlier product that is still running may have left its own ranges. A
  /// volatile load would too, but ptxas would then doubt that a warp's lanes agree on the result.
  SUBTILE_HOST_DEVICE static int load(const int& value) {
#ifdef __CUDA_ARCH__
    return __ldcg(&value);
#else
    return value;
#endif
  }
};

}  // namespace subtile::cuda
