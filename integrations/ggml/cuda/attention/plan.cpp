#include "plan.hpp"

#include <algorithm>
#include <bit>
#include <cstddef>
#include <cstdint>
#include <string>

#include "tiling.hpp"

namespace subtile::attention {
namespace {

int query_tiles(const Problem& problem, Mainloop mainloop) {
  return divide_up(group_queries(problem), tile_queries(mainloop)) * problem.kv_heads *
         problem.sequences;
}

int cell_tiles(const Problem& problem, Mainloop mainloop) {
  return divide_up(problem.cells, tile_cells(mainloop, padded_head_size(problem)));
}

std::size_t dequantized_bytes(const Problem& problem) {
  return dequantized_bytes(problem, problem.k, problem.key_size) +
         dequantized_bytes(problem, problem.v, problem.value_size);
}

Plan plan_decode(const Problem& problem, const DeviceProperties& device) {
  const int blocks = query_tiles(problem, Mainloop::kDecode);
  const int tiles = cell_tiles(problem, Mainloop::kDecode);
  const int max_warps = max_decode_warps(padded_head_size(problem));

  // A warp for each tile, until there is a block on every multiprocessor. Then larger blocks.
  Plan plan{.mainloop = Mainloop::kDecode, .warps = kMinDecodeWarps};
  plan.splits = std::clamp(device.multiprocessors / blocks, 1, divide_up(tiles, plan.warps));

  // A cluster saves a launch, but has few blocks. That is worth a few more tiles for each warp.
  constexpr int kMaxWarpTiles = 6;
  const int cluster = std::min(static_cast<int>(std::bit_floor(static_cast<unsigned>(plan.splits))),
                               device.max_cluster);
  if (cluster > 1 && tiles <= kMaxWarpTiles * cluster * max_warps) {
    plan.splits = cluster;
    plan.is_clustered = true;
  }
  if (tiles > plan.splits * plan.warps) plan.warps = max_warps;

  // On the H100, a multiprocessor for each block saves 1 to 4 µs at a depth of 8,192.
  const bool is_long = tiles > 2 * plan.splits * plan.warps;
  if (device.can_overlap && is_long && blocks * plan.splits <= device.multiprocessors) {
    plan.least_shared_bytes = device.shared_bytes / 2;
  }
  return plan;
}

Plan plan_prompt(const Problem& problem, const DeviceProperties& device) {
  // With fewer tiles than this, a block's partial results cost more than splitting saves.
  constexpr int kMinTilesInSplit = 4;
  Plan plan{.mainloop = device.has_wgmma ? Mainloop::kWgmma : Mainloop::kMma};
  const int idle_share = device.multiprocessors / query_tiles(problem, plan.mainloop);
  const int max_splits = cell_tiles(problem, plan.mainloop) / kMinTilesInSplit;
  plan.splits = std::max(1, std::min(idle_share, max_splits));

  // A long context is why people pack a cache, so a copy may not take much memory.
  constexpr std::size_t kMaxDequantizedBytes = std::size_t{128} << 20;
  const std::size_t bytes = dequantized_bytes(problem);
  plan.dequantizes =
      group_queries(problem) > 2 * kPromptQueries && bytes > 0 && bytes <= kMaxDequantizedBytes;
  return plan;
}

}  // namespace

Plan choose_plan(const Problem& problem, const DeviceProperties& device) {
  // Decoding reads the cache again for each 8 queries, and a prompt's block takes microseconds to
  // start. So decoding suits few queries, and more of them while there are few cells.
  constexpr int kFewQueries = 32;
  constexpr int kTilesToStartBlock = 16;
  constexpr int kFewTilesOfMultiprocessor = 64;
  const std::int64_t tiles = std::int64_t{query_tiles(problem, Mainloop::kDecode)} *
                             std::max(cell_tiles(problem, Mainloop::kDecode), kTilesToStartBlock);
  const bool decodes = group_queries(problem) <= kFewQueries ||
                       tiles <= kFewTilesOfMultiprocessor * device.multiprocessors;
  return decodes ? plan_decode(problem, device) : plan_prompt(problem, device);
}

std::size_t workspace_bytes(const Problem& problem, const Plan& plan) {
  return partials_bytes(problem, plan) + (plan.dequantizes ? dequantized_bytes(problem) : 0);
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
  if (plan.dequantizes) name = "dequantize/" + name;
  if (plan.splits == 1) return name;
  return name + (plan.is_clustered ? "/cluster" : "/split") + std::to_string(plan.splits);
}

}  // namespace subtile::attention
