#include "plan.hpp"

#include <algorithm>
#include <bit>
#include <cstddef>
#include <string>

#include "tiling.hpp"

namespace subtile::attention {
namespace {

/// Up to here, reading the cache again for each 16 queries costs less than a prompt's tile of 128.
constexpr int kMaxDecodeQueries = 64;

int query_tiles(const Problem& problem, Mainloop mainloop) {
  return divide_up(group_queries(problem), tile_queries(mainloop)) * problem.kv_heads *
         problem.sequences;
}

int cell_tiles(const Problem& problem, Mainloop mainloop) {
  return divide_up(problem.cells, tile_cells(mainloop, padded_head_size(problem)));
}

Plan plan_decode(const Problem& problem, const DeviceProperties& device) {
  const int blocks = query_tiles(problem, Mainloop::kDecode);
  const int tiles = cell_tiles(problem, Mainloop::kDecode);
  const int max_warps = max_decode_warps(padded_head_size(problem));

  // A warp for each tile, until there is a block on every multiprocessor. Then larger blocks.
  Plan plan{.mainloop = Mainloop::kDecode, .warps = kMinDecodeWarps};
  plan.splits = std::clamp(device.multiprocessors / blocks, 1, divide_up(tiles, plan.warps));
  // Clusters cannot use every multiprocessor, and a long packed cache needs them all.
  const bool needs_all = is_packed(problem.k.type) && tiles > 2 * plan.splits * max_warps;
  if (device.is_hopper && plan.splits > 1 && plan.splits < 2 * device.max_cluster && !needs_all) {
    plan.splits = static_cast<int>(std::bit_floor(static_cast<unsigned>(plan.splits)));
    plan.is_clustered = true;
  }
  if (tiles > plan.splits * plan.warps) plan.warps = max_warps;
  return plan;
}

Plan plan_prompt(const Problem& problem, const DeviceProperties& device) {
  // With fewer tiles than this, a block's partial results cost more than splitting saves.
  constexpr int kMinTilesInSplit = 2;
  Plan plan{.mainloop = device.is_hopper ? Mainloop::kWgmma : Mainloop::kMma};
  const int idle_share = device.multiprocessors / query_tiles(problem, plan.mainloop);
  const int max_splits = cell_tiles(problem, plan.mainloop) / kMinTilesInSplit;
  plan.splits = std::max(1, std::min(idle_share, max_splits));
  return plan;
}

}  // namespace

Plan choose_plan(const Problem& problem, const DeviceProperties& device) {
  return group_queries(problem) <= kMaxDecodeQueries ? plan_decode(problem, device)
                                                     : plan_prompt(problem, device);
}

std::size_t workspace_bytes(const Problem& problem, const Plan& plan) {
  if (plan.splits == 1 || plan.is_clustered) return 0;
  return 4 * sizeof(float) * partial_vectors(padded_head_size(problem)) * plan.splits *
         problem.sequences * problem.tokens * problem.heads;
}

std::size_t mask_summary_bytes(const Problem& problem, const Plan& plan) {
  if (plan.mainloop == Mainloop::kDecode) return 0;
  const SummaryShape shape = summary_shape(problem);
  return sizeof(MaskTile) * shape.sequences * shape.heads * shape.query_tiles * shape.cell_tiles;
}

std::string plan_name(const Plan& plan) {
  std::string name = plan.mainloop == Mainloop::kWgmma ? "wgmma" : "mma";
  if (plan.mainloop == Mainloop::kDecode) {
    name =
        "decode/warps" + std::to_string(plan.warps) + "/prefetch" + std::to_string(plan.prefetch);
  }
  if (plan.splits == 1) return name;
  return name + (plan.is_clustered ? "/cluster" : "/split") + std::to_string(plan.splits);
}

}  // namespace subtile::attention
