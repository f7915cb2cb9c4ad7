#pragma once

// What follows from a plan: its tiles, its blocks and their shared memory.

#include <cstdint>

#include "cuda/device_properties.hpp"
#include "cuda/gemm/block_config.hpp"
#include "cuda/gemm/problem.hpp"
#include "cuda/gemm/scheduler/work_tile.hpp"
#include "cuda/plan/plan.hpp"

namespace subtile::cuda {

/// The k iterations before its end at which a block lets the next kernel start, if all end
/// together.
inline constexpr int kUsualPdlLead = 4;

struct LaunchConfig {
  TileGrid grid;
  BlockConfig block;
  /// The rows of W that a block multiplies at a time, of both halves under GLU.
  int cta_rows;
  /// The rows of x in a stage.
  int x_rows;
  /// The most tiles along k that one warp multiplies for a CTA tile.
  int k_iterations;
  /// The token tiles that are expected to have tokens.
  double busy_token_tiles;
  int threads;
  int shared_bytes;
  /// How many such blocks a multiprocessor can hold.
  int resident_blocks;

  std::int64_t blocks() const {
    return std::int64_t{grid.row_tiles} * grid.token_tiles * grid.split_k;
  }
};

/// The problem that the plan's mainloop sees.
inline GemmProblem mainloop_problem(const Plan& plan, const GemmProblem& problem) {
  return plan.dequantizes ? with_dense_transpose(problem) : problem;
}

/// For a `mainloop_problem`. A dgrad launch takes at most `kMostDgradTokens` of its tokens.
LaunchConfig launch_config(const Plan& plan, const GemmProblem& problem,
                           const DeviceProperties& device);

/// The blocks that the busiest multiprocessor gets if so many are dealt out as evenly as they can
/// be.
int blocks_on_busiest(std::int64_t blocks, const Plan& plan, const DeviceProperties& device);

/// Whether there is a kernel of the plan's config and scheduler that can run a `mainloop_problem`.
bool has_kernel(const Plan& plan, const GemmProblem& problem, const DeviceProperties& device);

bool is_legal(const Plan& plan, const GemmProblem& whole, const DeviceProperties& device);

}  // namespace subtile::cuda
