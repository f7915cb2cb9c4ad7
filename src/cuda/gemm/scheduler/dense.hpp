#pragma once

#include <algorithm>

#include "cuda/gemm/configs.hpp"
#include "cuda/gemm/problem.hpp"
#include "cuda/gemm/scheduler/work_tile.hpp"

namespace subtile::cuda {

/// For products without experts: data-parallel over the CTA tiles, with split-K if the plan has it.
struct DenseScheduler : SchedulerDefaults {
  static constexpr const char* kName = "dense";
  static constexpr bool kIsPersistent = true;

  int tokens;

  static constexpr bool is_compiled_for(const Config&) { return true; }
  static bool serves(const GemmProblem& problem) { return problem.experts == 0; }

  static TokenTiling tiling(const GemmProblem& problem, const Config& config) {
    const int tiles = divide_up(problem.tokens, config.tokens);
    // TMA is slower for rows beyond the end of x than for real ones, so tokens are shared evenly.
    const bool is_even = config.mainloop == Mainloop::kWgmma;
    return {.tiles = tiles,
            .tile_tokens = is_even ? divide_up(problem.tokens, tiles) : config.tokens};
  }

  static DenseScheduler from(const SchedulerInputs& inputs) { return {{}, inputs.tokens}; }

  SUBTILE_HOST_DEVICE void assign(WorkTile& work, const TileGrid& grid, const Worker&) const {
    work.x_row = work.token_tile * grid.tile_tokens;
    work.tokens = {0, work.x_row, std::min(tokens - work.x_row, grid.tile_tokens)};
  }
};

}  // namespace subtile::cuda
