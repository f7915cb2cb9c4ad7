#pragma once

#include "cuda/gemm/configs.hpp"
#include "cuda/gemm/problem.hpp"
#include "cuda/gemm/scheduler/work_tile.hpp"

namespace subtile::cuda {

/// For MoE with few tokens: each expert of each token is a GEMV of its own. That reads an expert
/// once for each of its tokens, but spares the two launches that sort them.
struct GemvMoeScheduler : SchedulerDefaults {
  static constexpr const char* kName = "unsorted";
  static constexpr bool kWaitsForIndices = true;

  Routing routing;

  static constexpr bool is_compiled_for(const Config& config) { return config.tokens == 8; }
  static bool serves(const GemmProblem& problem) {
    return problem.experts > 0 && problem.top_k == 0 && !problem.shares_sort;
  }

  static TokenTiling tiling(const GemmProblem& problem, const Config&) {
    return {.tiles = problem.tokens, .tile_tokens = 1};
  }

  static GemvMoeScheduler from(const SchedulerInputs& inputs) { return {{}, inputs.routing}; }

  SUBTILE_HOST_DEVICE void assign(WorkTile& work, const TileGrid&, const Worker&) const {
    work.tokens = {routing.expert(work.token_tile), work.token_tile, 1};
    work.x_row = work.token_tile / static_cast<unsigned>(routing.repeats);
  }
};

}  // namespace subtile::cuda
