#include "cuda/plan/cost_model.hpp"

#include <algorithm>
#include <cmath>
#include "cuda/gemm/mainloop/dgrad_memory.hpp"
#include "cuda/gemm/scheduler/schedulers.hpp"

namespace subtile::cuda {
namespace {

constexpr double kClocksInMicrosecond = 1700;
/// From memory.
constexpr double kBytesInClock = 1850;
/// The microseconds to start narrowing x.
constexpr double kNarrowingLaunch = 1.5;
/// A narrow product's time beside a fixed decoder's: scaling each tile's sums takes all the time
/// that the 8-bit tensor cores save, and only 8-bit weights need no decoding.
constexpr double narrow_share(int bits) { return bits == 8 ? 0.87 : 1; }

/// About how many instructions a warp takes for one slice, as counted in the compiled mainloops.
double decoding_instructions(const GemmProblem& task, const Config& config) {
  constexpr double kLeast = 140;
  const Decoder& decoder = kDecoders[task.decoder];
  const Layout& layout = task.geometry.layout;
  if (config.mainloop == Mainloop::kWgmmaA8 || layout.bits > 8) return kLeast;
  const bool is_integer = layout.values == Values::kInteger;
  const bool shuffles_offsets = decoder.is_fixed ? layout.offsets != Offsets::kNone : is_integer;
  const int groups = 1 << decoder.layout.groups_shift;
  const int second_plane = high_plane(layout.bits).width == 0 ? 0 : layout.bits == 3 ? 24 : 48;
  const bool picks_bytes = layout.values == Values::kTable && config.table_bytes(layout) == 0;
  return kLeast + (decoder.is_one_step() ? 0 : 30) + (decoder.is_fixed ? 0 : 25) +
         groups * (shuffles_offsets ? 7 : 4) + (layout.offsets == Offsets::kMinimums ? 20 : 0) +
         second_plane + (picks_bytes ? 200 : 0);
}

/// Limits that are close to each other also hinder each other.
double smooth_maximum(double sharpness, std::initializer_list<double> times) {
  const double largest = std::max(times);
  double sum = 0;
  for (const double time : times) sum += std::pow(time / largest, sharpness);
  return largest * std::pow(sum, 1 / sharpness);
}

/// How a launch's blocks come to lie on the card.
struct Placement {
  double blocks;
  /// The share of them that fits beside another launch like this one.
  double early;
  /// The blocks of the busiest multiprocessor, and those that it holds at a time.
  double busiest;
  double together;
  int waves;
  /// The same, where the last counts for less if it is not full.
  double effective_waves;
};

Placement place(const Plan& plan, const LaunchConfig& footprint, const DeviceProperties& card,
                const MainloopCosts& costs) {
  const auto blocks = static_cast<double>(footprint.blocks());
  const double resident = footprint.resident_blocks;
  const auto even = static_cast<double>(blocks_on_busiest(footprint.blocks(), plan, card));
  const double early = kSchedulers[plan.scheduler].waits_for_indices
                           ? 0
                           : std::clamp(resident * card.multiprocessors / blocks - 1, 0.0, 1.0);
  const double crowding = plan.split_k > 2 ? costs.cluster_crowding
                          : even == 1      ? costs.single_crowding
                          : early == 1     ? costs.early_crowding
                                           : costs.late_crowding;
  const double together = std::min(resident, even);
  return {.blocks = blocks,
          .early = early,
          .busiest = even + crowding * (std::min(resident, 2 * even) - together),
          .together = together,
          .waves = static_cast<int>(std::ceil(even / resident)),
          .effective_waves =
              std::lerp(even / together, std::ceil(even / resident), costs.partial_wave)};
}

}  // namespace

const Costs kH100Costs{
    {1.423,  1.316,  0.01969, 0.7162, 0.6447, 0.1586, 1.788,     0.2291, 5.87,   308,
     0.7256, 0.2569, 2.179,   225,    583.8,  0.1578, 0.133,     0.3064, 1.347,  0.3408,
     0.083,  1.606,  0.1801,  0.2067, 0.1927, 6739,   1.159e+05, 1.566,  0.7846, 1.195},
    {2.716,   0.4185, 0.199,  3.394,   0.1425, 0.4064, 1.921,     0.2708, 2.118, 400,
     3.878,   4.341,  2.221,  32.11,   710.7,  0.3207, 0.06605,   0.0885, 1.096, 0.3458,
     0.05037, 0.4474, 0.2901, 0.01701, 0.2014, 2769,   1.417e+04, 96.15,  1.023, 9.014},
    {0.7682,  0.5112,  0.2723, 0.8877,    0.6873, 0.3049, 0.4819,  4.417,  39.82, 628.6,
     3.063,   0.09508, 8.392,  50,        2038,   0.6707, 0.08654, 0.1537, 0.951, 0.5,
     0.03447, 2.195,   0.6727, 0.0003588, 0.468,  2742,   8294,    45.52,  3.903, 4.44},
    14.38};

double estimate_microseconds(const Plan& plan, const GemmProblem& whole,
                             const DeviceProperties& card, const Costs& all_costs) {
  const Config& config = kConfigs[plan.config];
  const GemmProblem task = mainloop_problem(plan, whole);
  if (config.is_dgrad()) {
    const LaunchConfig l = launch_config(plan, task, card);
    const double blocks = divide_up(l.blocks(), card.multiprocessors);
    const double waves = std::ceil(blocks / l.resident_blocks);
    const double decoding = kDecoders[task.decoder].is_fixed ? 0.4 : 0.7;
    const double turn = config.uses_wgmma() ? std::hypot(decoding, 0.005 * config.tokens)
                                            : decoding + 0.05 + 0.01 * config.tokens;
    const int tokens = std::min(task.tokens, kMostDgradTokens);
    return 1.5 + (blocks * l.k_iterations * turn + waves * (1.5 + 0.15 * l.k_iterations) +
                  2e-6 * plan.split_k * tokens * task.geometry.padded_columns()) *
                     task.tokens / tokens;
  }
  const int tokens = config.tokens * config.x_parts();
  const MainloopCosts& costs = config.uses_wgmma() ? all_costs.warpgroup
                               : tokens > 16       ? all_costs.wide
                                                   : all_costs.stream;
  const Geometry& geometry = task.geometry;
  const bool is_sorted = task.experts > 0 && !kSchedulers[plan.scheduler].waits_for_indices;
  LaunchConfig footprint = launch_config(plan, task, card);
  if (is_sorted) {  // Blocks are launched for the worst case, and the rest end at once.
    footprint.grid.token_tiles = static_cast<int>(std::ceil(footprint.busy_token_tiles));
  }
  const Placement placed = place(plan, footprint, card, costs);

  // A warp that fetches for itself takes one half of a gate, so its block has twice the tiles.
  const int tiles =
      divide_up(geometry.tile_columns, plan.split_k) * (config.uses_wgmma() ? 1 : task.glu_halves);
  const int turns = footprint.k_iterations;
  const int slices = footprint.cta_rows / Step::kH;
  const double instructions = decoding_instructions(task, config);
  const double tile =
      slices * smooth_maximum(costs.strip_sharpness, {instructions * costs.decoding_instruction,
                                                      tokens * costs.token_product}) +
      footprint.x_rows * costs.token_fetch;
  const int fetching_warps = std::min(plan.row_warps, divide_up(footprint.x_rows, 8));
  const double turn = instructions * costs.turn_for_instruction + tokens * costs.turn_for_token +
                      footprint.x_rows * costs.turn_for_fetch / fetching_warps +
                      (plan.row_warps > 1 && !config.uses_wgmma() ? costs.barrier : 0);
  const double warps = plan.row_warps * plan.k_warps * placed.together;
  const double unevenness = std::lerp(1, std::ceil(warps / 4) * 4 / warps, costs.uneven_warps);
  const double computing = smooth_maximum(
      costs.computing_sharpness,
      {unevenness * placed.busiest * tiles * tile, placed.effective_waves * turns * turn});

  const double bytes =
      likely_experts(task) * task.glu_halves * static_cast<double>(geometry.bytes());
  const double windows = 1.0 * footprint.cta_rows / Tile::kH * geometry.layout.load_bytes();
  const double filled = placed.busiest * card.multiprocessors;
  const bool is_narrow = config.mainloop == Mainloop::kWgmmaA8;
  double mainloop = smooth_maximum(
      costs.sharpness,
      {computing,
       placed.effective_waves * std::max(turns - plan.stages * placed.early, 0.0) *
           (costs.fetch_latency + turn) / plan.stages,
       bytes / costs.memory_rate * std::lerp(1, filled / placed.blocks, costs.uneven_blocks),
       filled * tiles * (footprint.x_rows * kTokenTileBytes + windows) / costs.cache_rate});

  if (is_narrow) mainloop *= narrow_share(geometry.layout.bits);

  const double running =
      std::min<double>(placed.blocks, footprint.resident_blocks * card.multiprocessors);
  const double queue =
      std::min(bytes, running * plan.k_warps * plan.stages * windows) / kBytesInClock;
  double ends = costs.queue * queue * (1 - placed.early) +
                std::max(costs.idle_memory * kClocksInMicrosecond - queue * placed.early, 0.0);
  ends += costs.drift * mainloop / placed.effective_waves;
  if (config.table_bytes(geometry.layout) != 0) ends += placed.busiest * costs.pair_table;
  if (!footprint.block.stores_directly) {
    ends += placed.busiest * slices * config.tokens / 8 * plan.k_warps * costs.reduction;
    if (placed.waves > 1) ends += costs.tail * turns * turn;
  }

  double start = placed.waves * costs.wave + costs.exposed_start * (1 - placed.early);
  if (plan.split_k > 1) start += costs.cluster;
  if (footprint.resident_blocks == 1) start += costs.lone_block;
  if (is_sorted) start += all_costs.sorting;
  if (is_narrow) {  // Narrowing reads two bytes and writes one.
    start += kNarrowingLaunch;
    ends += 3.0 * task.tokens * geometry.columns / kBytesInClock;
  }
  if (plan.dequantizes) start += 5 + 1.0 * (task.geometry.bytes() + whole.geometry.bytes()) / 2.5e6;
  return start + (mainloop + ends) / kClocksInMicrosecond;
}

}  // namespace subtile::cuda
