#pragma once

// What follows from a plan: its tiles, its blocks and their shared memory.

#include <cstdint>

#include "cuda/device_properties.hpp"
#include "cuda/gemm/block_config.hpp"
#include "cuda/gemm/configs.hpp"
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
  /// Zero, or the blocks under stream-K.
  int stream_k;
  /// The most tiles along k that one block multiplies for a CTA tile, or under stream-K in all, and
  /// those of one warp.
  int block_k_tiles;
  int k_iterations;
  /// The token tiles that are expected to have tokens.
  double busy_token_tiles;
  int threads;
  int shared_bytes;
  /// How many such blocks a multiprocessor can hold.
  int resident_blocks;

  std::int64_t blocks() const { return stream_k != 0 ? stream_k : tiles() * grid.split_k; }
  std::int64_t tiles() const { return std::int64_t{grid.row_tiles} * grid.token_tiles; }
};

/// The problem that the plan's mainloop sees.
inline GemmProblem mainloop_problem(const Plan& plan, const GemmProblem& problem) {
  if (plan.dequantizes) return with_dense_transpose(problem);
  GemmProblem seen = problem;
  const Layout& layout = problem.geometry.layout;
  const Mainloop mainloop = kConfigs[plan.config].mainloop;
  if (mainloop == Mainloop::kWgmmaFp8) seen.decoder = find_decoder(layout);
  if (mainloop == Mainloop::kLdg) seen.decoder = find_gemv_decoder(layout, problem.decoder);
  return seen;
}

/// For a `mainloop_problem`. A dgrad launch takes at most `kMostDgradTokens` of its tokens.
LaunchConfig launch_config(const Plan& plan, const GemmProblem& problem,
                           const DeviceProperties& device);

/// The workspace in which stream-K's blocks exchange their sums.
std::int64_t stream_k_bytes(const Plan& plan);

/// The blocks that the busiest multiprocessor gets if so many are dealt out as evenly as they can
/// be.
int blocks_on_busiest(std::int64_t blocks, const Plan& plan, const DeviceProperties& device);

/// Whether there is a kernel of the plan's config and scheduler that can run a `mainloop_problem`.
bool has_kernel(const Plan& plan, const GemmProblem& problem, const DeviceProperties& device);

bool is_legal(const Plan& plan, const GemmProblem& whole, const DeviceProperties& device);

}  // namespace subtile::cuda
