#pragma once

#include "cuda/gemm/configs.hpp"
#include "cuda/gemm/problem.hpp"
#include "cuda/gemm/scheduler/work_tile.hpp"

namespace subtile::cuda {

/// For the down projection of an MoE layer with few tokens. A CTA tile has one token, and each of
/// its warps takes one of that token's experts and scales its sums by the routing weight. The
/// reduction that adds up split-K then also gives the sum over the experts.
struct CombiningMoeScheduler : SchedulerDefaults {
  static constexpr const char* kName = "combined";
  static constexpr bool kWaitsForIndices = true;

  Routing routing;

  static constexpr bool is_compiled_for(const Config& config) {
    return config.is_gemv() && config.tokens == 8;
  }
  static bool serves(const GemmProblem& problem) {
    return problem.top_k > 0 && !problem.shares_sort;
  }

  static TokenTiling tiling(const GemmProblem& problem, const Config&) {
    return {.tiles = problem.tokens / problem.top_k, .tile_tokens = 1};
  }

  static CombiningMoeScheduler from(const SchedulerInputs& inputs) { return {{}, inputs.routing}; }

  SUBTILE_HOST_DEVICE void assign(WorkTile& work, const TileGrid&, const Worker& worker) const {
    const int choice = work.token_tile * routing.top_k + worker.column;
    work.tokens = {routing.expert(choice), work.token_tile, 1};
    // x has a row for each choice, or one for each token.
    work.x_row = routing.repeats == 1 ? choice : work.token_tile;
    work.k = {work.k.first - worker.column, work.k.end};
    const float weight = routing.weights[choice];
    work.weight = work.tokens.expert < 0 ? 0 : weight;
  }
};

}  // namespace subtile::cuda
