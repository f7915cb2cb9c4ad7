#include "cuda/plan/launch_config.hpp"

#include <algorithm>
#include <limits>

#include <subtile/tile/tile_swizzle.hpp>

#include "cuda/gemm/configs.hpp"
#include "cuda/gemm/mainloop/dgrad_memory.hpp"
#include "cuda/gemm/scheduler/schedulers.hpp"
#include "cuda/gemm/scheduler/stream_k.hpp"

namespace subtile::cuda {
namespace {

constexpr int kLargestCluster = 8;
/// Kernels multiply it by the number of k iterations, in 32 bits.
constexpr int kLargestDgradSplit = 256;
/// Stream-K counts all k iterations in 32 bits, and has nothing to gain from more tiles or a longer
/// k.
constexpr int kMostStreamKTiles = 1 << 15;

/// The next kernel's first weights should load while memory would be idle. If all blocks end
/// together, that is a few iterations before: any sooner, and they only hold up this kernel's.
/// Otherwise it should take the place of each block that ends.
int pdl_lead(const LaunchConfig& launch, const DeviceProperties& device) {
  constexpr int kIterationsToDriftApart = 48;
  const int together = launch.k_iterations < kIterationsToDriftApart ? launch.resident_blocks : 1;
  return launch.blocks() <= std::int64_t{device.multiprocessors} * together ? kUsualPdlLead
                                                                            : launch.k_iterations;
}

/// The steps of 128 along the dimension that is summed over.
int k_tiles(const GemmProblem& problem) {
  const Geometry& geometry = problem.geometry;
  return problem.is_transposed() ? divide_up(geometry.tile_rows, kDgradTiles)
                                 : geometry.tile_columns;
}

/// Sets the sizes of the stages and of all shared memory.
void lay_out_memory(LaunchConfig& launch, const Plan& plan, const Layout& layout, int x_bytes) {
  const Config& config = kConfigs[plan.config];
  BlockConfig& block = launch.block;
  if (config.is_dgrad()) {
    block.stage_bytes = DgradMemory{config.tokens, layout.load_bytes()}.stage_bytes();
    launch.shared_bytes = DgradMemory::kDecodedBytes + plan.stages * block.stage_bytes;
    return;
  }
  block.stage_bytes = round_up(x_bytes + launch.cta_rows / Tile::kH * layout.load_bytes(),
                               config.uses_wgmma() ? tile_alignment(TileSwizzle::k128) : 128);
  if (config.mainloop == Mainloop::kLdg) block.stage_bytes = 0;
  // The reduction takes over the stages' memory.
  const int slots = divide_up(launch.cta_rows / Step::kH * (config.tokens / 8), plan.split_k);
  const int reduction_bytes = slots * plan.split_k * kSumsBytes;
  launch.shared_bytes = config.table_bytes(layout) +
                        plan.k_warps * std::max(plan.stages * block.stage_bytes, reduction_bytes);
}

/// Sets the blocks that a multiprocessor holds, and keeps it to the plan's limit.
void find_occupancy(LaunchConfig& launch, const Plan& plan, int registers,
                    const DeviceProperties& device) {
  launch.resident_blocks =
      std::min({device.shared_bytes / (launch.shared_bytes + kBarrierBytes + kReservedBytes),
                kRegistersInMultiprocessor / (launch.threads * registers),
                device.most_threads / launch.threads, plan.blocks});
  if (plan.blocks == kMostResidentBlocks) return;
  // Asking for shared memory that goes unused is the only way to limit them.
  launch.shared_bytes =
      std::max(launch.shared_bytes,
               round_up(device.shared_bytes / (plan.blocks + 1) - kReservedBytes + 1, 128));
}

bool has_legal_warps(const Plan& plan, const GemmProblem& problem, const DeviceProperties& device) {
  const Config& config = kConfigs[plan.config];
  if (!config.has_warp_grid()) return plan.row_warps == kConsumerWarps && plan.k_warps == 1;
  if (config.has_one_row_warp() && plan.row_warps != 1) return false;
  // A warp whose expert is out of range skips its iterations, so it must share no barriers.
  if (problem.top_k > 0 && (plan.k_warps != problem.top_k || plan.row_warps != 1)) return false;
  return plan.row_warps >= 1 && plan.k_warps >= 1 && plan.k_warps % problem.glu_halves == 0 &&
         plan.row_warps <= config.most_threads(kDecoders[problem.decoder], device.has_wgmma) /
                               kWarpSize / plan.k_warps;
}

bool has_legal_stream_k(const Plan& plan, const GemmProblem& problem, const LaunchConfig& launch,
                        const DeviceProperties& device) {
  if (plan.stream_k == 0) return true;
  const Config& config = kConfigs[plan.config];
  if (plan.stream_k < 0 || plan.split_k != 1 || !config.has_stream_k(device.has_clusters) ||
      problem.spares_workspace || !kSchedulers[plan.scheduler].is_persistent ||
      std::max<std::int64_t>({launch.tiles(), launch.grid.k_tiles, plan.stream_k}) >
          kMostStreamKTiles) {
    return false;
  }
  // Every block needs work, and one that cannot persist must have it in one CTA tile.
  return plan.stream_k <= launch.tiles() * launch.grid.k_tiles &&
         (config.can_persist() || plan.stream_k % launch.tiles() == 0);
}

}  // namespace

std::int64_t stream_k_bytes(const Plan& plan) {
  const Config& config = kConfigs[plan.config];
  return std::int64_t{plan.stream_k} * plan.row_warps * plan.k_warps *
         stream_k_slot_bytes(config.warp_slices() * config.tokens / 8);
}

LaunchConfig launch_config(const Plan& plan, const GemmProblem& problem,
                           const DeviceProperties& device) {
  const Config& config = kConfigs[plan.config];
  const Decoder& decoder = kDecoders[problem.decoder];
  const SchedulerInfo& scheduler = kSchedulers[plan.scheduler];
  if (config.is_dgrad() && problem.tokens > kMostDgradTokens) {
    GemmProblem first = problem;
    first.tokens = kMostDgradTokens;
    return launch_config(plan, first, device);
  }
  const TokenTiling tiling = scheduler.tiling(problem, config);
  const int k_columns = problem.top_k > 0 ? 1 : divide_up(plan.k_warps, problem.glu_halves);

  LaunchConfig launch{
      .cta_rows = plan.row_warps * config.warp_slices() * Step::kH,
      .x_rows = config.x_parts() * (config.uses_wgmma() || config.is_wide()
                                        ? config.tokens
                                        : std::min(tiling.tile_tokens, problem.tokens)),
      .stream_k = plan.stream_k,
      .busy_token_tiles = tiling.busy_tiles,
      .threads = config.has_warp_grid() ? plan.row_warps * plan.k_warps * kWarpSize
                                        : config.most_threads(decoder, device.has_wgmma)};
  const int x_bytes = config.stage_x_bytes(launch.x_rows);
  // x may fill a third of L2, as each half of the chip keeps its own copy of what both read.
  const std::int64_t cached_tiles = tiling.shares_weights && !config.is_dgrad()
                                        ? device.cache_bytes / 3 / x_bytes / k_tiles(problem)
                                        : 1;
  const auto raster_groups =
      static_cast<int>(divide_up(tiling.tiles, std::max<std::int64_t>(cached_tiles, 1)));
  const int output_rows = launch.cta_rows / (config.has_warp_grid() ? 1 : problem.glu_halves);
  launch.grid = {.row_tiles = config.is_dgrad() ? problem.geometry.tile_columns
                                                : divide_up(problem.geometry.rows, output_rows),
                 .token_tiles = tiling.tiles,
                 .tile_tokens = tiling.tile_tokens,
                 .raster_group = divide_up(tiling.tiles, raster_groups),
                 .k_tiles = k_tiles(problem),
                 .split_k = plan.split_k};
  launch.block_k_tiles = divide_up(k_tiles(problem), plan.split_k);
  if (plan.stream_k > 0 && launch.tiles() <= kMostStreamKTiles) {
    StreamK::share_out(launch.grid, plan.stream_k);
    launch.block_k_tiles =
        static_cast<int>(divide_up(launch.tiles() * k_tiles(problem), plan.stream_k));
  }
  launch.k_iterations = divide_up(launch.block_k_tiles, k_columns);
  launch.block = {.row_warps = plan.row_warps,
                  .k_warps = plan.k_warps,
                  .glu_halves = problem.glu_halves,
                  .stages = plan.stages,
                  .split_k_inverse = divide_up(1 << 16, plan.split_k),
                  .prefetches_weights = problem.uses_pdl && !scheduler.waits_for_indices,
                  .reads_weights_once = tiling.tiles == 1 || !tiling.shares_weights,
                  .stores_directly = config.can_persist() && plan.split_k == 1 &&
                                     plan.k_warps == 1 && scheduler.is_persistent};
  lay_out_memory(launch, plan, problem.geometry.layout, x_bytes);
  find_occupancy(launch, plan, config.registers(decoder, device.has_wgmma), device);
  launch.block.pdl_lead = pdl_lead(launch, device);
  return launch;
}

int blocks_on_busiest(std::int64_t blocks, const Plan& plan, const DeviceProperties& device) {
  // A cluster lies within one GPC, and large ones leave about one multiprocessor in nine over.
  const bool has_large_clusters = plan.split_k > 2 && !kConfigs[plan.config].is_dgrad();
  return static_cast<int>(
      divide_up(blocks + (has_large_clusters ? divide_up(blocks, 8) : 0), device.multiprocessors));
}

bool has_kernel(const Plan& plan, const GemmProblem& problem, const DeviceProperties& device) {
  const Config& config = kConfigs[plan.config];
  const SchedulerInfo& scheduler = kSchedulers[plan.scheduler];
  const bool suits_input = config.mainloop == Mainloop::kWgmmaA8 ? problem.a8_kind.has_value()
                           : config.mainloop == Mainloop::kWgmmaFp8
                               ? problem.allows_fp8
                               : problem.needs_bf16x3 == config.is_bf16x3();
  // TMA counts the rows of all three parts in 32 bits.
  if (config.mainloop == Mainloop::kWgmmaBf16x3 && problem.tokens > kLargestExtent / 2)
    return false;
  if (config.mainloop == Mainloop::kLdg && problem.geometry.columns % kLdgColumnMultiple != 0)
    return false;
  return suits_input && config.is_dgrad() == problem.is_transposed() &&
         config.is_compiled_for(device.has_wgmma) && config.serves(kDecoders[problem.decoder]) &&
         scheduler.serves(problem) && scheduler.is_compiled_for(config);
}

bool is_legal(const Plan& plan, const GemmProblem& whole, const DeviceProperties& device) {
  if (plan.dequantizes && !whole.is_transposed()) return false;
  const GemmProblem problem = mainloop_problem(plan, whole);
  if (!has_kernel(plan, problem, device) || !has_legal_warps(plan, problem, device)) return false;
  const Config& config = kConfigs[plan.config];
  const int largest_split = config.is_dgrad() ? kLargestDgradSplit
                            : device.has_clusters && !kSchedulers[plan.scheduler].has_passes
                                ? std::min(kLargestCluster, device.multiprocessors)
                                : 1;
  if (plan.split_k < 1 || plan.split_k > std::min(largest_split, k_tiles(problem))) return false;
  if (plan.blocks < 1 || plan.blocks > kMostResidentBlocks) return false;
  if (plan.stages < 1 || plan.stages > config.most_stages()) return false;

  const LaunchConfig launch = launch_config(plan, problem, device);
  if (!has_legal_stream_k(plan, problem, launch, device)) return false;
  // These wait for the next stage before they release the last.
  const bool needs_two_stages = config.is_warp_specialized()
                                    ? launch.k_iterations > 1
                                    : config.is_wide() || config.is_dgrad();
  return (plan.stages >= 2 || !needs_two_stages) &&
         launch.shared_bytes + kBarrierBytes <= device.block_shared_bytes &&
         launch.tiles() <= std::numeric_limits<int>::max() / 2;
}

}  // namespace subtile::cuda
