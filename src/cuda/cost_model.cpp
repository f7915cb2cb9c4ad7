#include "cuda/cost_model.hpp"

#include <algorithm>
#include <cmath>

namespace subtile::cuda {
namespace {

constexpr double kClocksInMicrosecond = 1700;
constexpr double kBytesInMicrosecond = 3e6;
/// For one `Sums` that goes straight to y.
constexpr double kStoreClocks = 6.33;
/// The microseconds to start narrowing x. The product itself then costs what a fixed decoder's
/// does: scaling each tile's sums takes all the time that the 8-bit tensor cores save.
constexpr double kNarrowingLaunch = 1.5;

/// Fitted to what `bench_cuda_plans` measured on an H100, so that the fastest plans rank first.
struct Costs {
  // Microseconds.
  double launch;
  double exposed_start;  ///< When there is no room to start while the previous kernel runs.
  double wave;
  double cluster;
  double large_cluster;

  // Clocks of a whole multiprocessor.
  double fixed_decoding;  ///< Of one strip.
  double general_decoding;
  double token_product;  ///< With one strip.
  double token_fetch;    ///< For one tile.
  double reduction;      ///< Of one `Sums`.

  // Clocks from the start to the end of one warp's turn.
  double turn;
  double turn_for_decoding_clock;
  double turn_for_token;
  double fetch_latency;

  /// How much of the room for blocks beyond an even share gets taken.
  double crowding;
};

constexpr Costs kWarpCosts{.launch = 0.23,
                           .exposed_start = 0.964,
                           .wave = 0.588,
                           .cluster = 0.503,
                           .large_cluster = 0.253,
                           .fixed_decoding = 44,
                           .general_decoding = 126,
                           .token_product = 3.17,
                           .token_fetch = 0.646,
                           .reduction = 38.7,
                           .turn = 121,
                           .turn_for_decoding_clock = 14.1,
                           .turn_for_token = 17.4,
                           .fetch_latency = 775,
                           .crowding = 0.349};

constexpr Costs kWarpgroupCosts{.launch = 0.156,
                                .exposed_start = 0.806,
                                .wave = 0.31,
                                .cluster = 0.451,
                                .large_cluster = 0.289,
                                .fixed_decoding = 51.9,
                                .general_decoding = 111,
                                .token_product = 1.03,
                                .token_fetch = 0.616,
                                .reduction = 43.4,
                                .turn = 284,
                                .turn_for_decoding_clock = 6.75,
                                .turn_for_token = 0.845,
                                .fetch_latency = 787,
                                .crowding = 0.395};

/// Limits that are close to each other also hinder each other.
double smooth_maximum(std::initializer_list<double> times) {
  double sum = 0;
  for (const double time : times) sum += time * time * time * time;
  return std::sqrt(std::sqrt(sum));
}

}  // namespace

double estimate_microseconds(const Plan& plan, const Task& task, const Card& card) {
  const Config& config = kConfigs[plan.config];
  const Costs& costs = config.has_teams() ? kWarpgroupCosts : kWarpCosts;
  const Footprint footprint = footprint_of(plan, task, card);
  const double resident = footprint.resident_blocks;
  const double blocks = blocks_on_busiest(footprint, card);
  const double waves = std::ceil(blocks / resident);
  const double extra_blocks = std::min(resident, 2 * blocks) - std::min(resident, blocks);
  // The share of this launch that fits beside another one like it.
  const double early =
      std::clamp(resident * card.multiprocessors / footprint.blocks() - 1, 0.0, 1.0);

  const int tiles = divide_up(task.geometry.tile_columns, plan.split);
  const int turns = turns_of(plan, task);
  const int strips = footprint.patch_rows / Step::kH;
  const bool is_narrow = config.mainloop == Mainloop::kNarrow;
  const int tokens = config.tokens * config.x_parts();
  const bool is_cheap = is_narrow || task.has_fixed_decoder || task.geometry.layout.bits > 8;
  const double decoding = is_cheap ? costs.fixed_decoding : costs.general_decoding;
  const double tile = strips * std::hypot(decoding, tokens * costs.token_product) +
                      footprint.x_rows * costs.token_fetch;
  const double turn =
      costs.turn + decoding * costs.turn_for_decoding_clock + tokens * costs.turn_for_token;

  const double mainloop = smooth_maximum(
      {(blocks + costs.crowding * extra_blocks) * tiles * tile, waves * turns * turn,
       waves * (turns - plan.stages * early) * (costs.fetch_latency + turn) / plan.stages,
       task.matrices() * task.geometry.bytes() / kBytesInMicrosecond * kClocksInMicrosecond});
  const int sums = strips * config.tokens / 8;
  const double epilogue =
      blocks * sums *
      (footprint.schedule.stores_directly ? kStoreClocks : costs.reduction * plan.k_warps);
  const double wave = costs.wave + (plan.split > 1 ? costs.cluster : 0) +
                      (plan.split > 2 ? costs.large_cluster : 0);
  const double narrowing =
      is_narrow ? kNarrowingLaunch + 3.0 * task.tokens * task.geometry.columns / kBytesInMicrosecond
                : 0;
  return narrowing + costs.launch + costs.exposed_start * (1 - early) + waves * wave +
         (mainloop + epilogue) / kClocksInMicrosecond;
}

}  // namespace subtile::cuda
