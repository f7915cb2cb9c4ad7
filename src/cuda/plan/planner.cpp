#include "cuda/plan/planner.hpp"

#include <algorithm>
#include <bit>
#include <map>
#include <tuple>
#include <utility>

#include "cuda/gemm/configs.hpp"
#include "cuda/gemm/scheduler/schedulers.hpp"
#include "cuda/plan/cost_model.hpp"

namespace subtile::cuda {
namespace {

using Visit = FunctionRef<void(const Plan&)>;

/// Deeper pipelines take room from the next kernel, and were faster only for `wgmma` with few
/// tokens and a long k.
constexpr int kUsualStages = 4;
constexpr int kDeepStages = 5;
/// A batch-invariant product keeps the order of sums that is best for this many tokens an expert.
constexpr int kInvariantTokens = 64;

bool is_power_of_two(unsigned count) { return std::has_single_bit(count); }

/// What fixes the order in which a result's addends are summed. The width of a tile does not.
struct SumOrder {
  bool dequantizes;
  bool uses_wgmma;
  bool uses_ldg;
  int split_k;
  int k_warps;

  explicit SumOrder(const Plan& plan)
      : dequantizes(plan.dequantizes),
        uses_wgmma(kConfigs[plan.config].uses_wgmma()),
        uses_ldg(kConfigs[plan.config].mainloop == Mainloop::kLdg),
        split_k(plan.stream_k != 0 ? 0 : plan.split_k),
        k_warps(plan.k_warps) {}

  friend bool operator==(const SumOrder&, const SumOrder&) = default;
};

/// Empty if the problem may take any order.
std::optional<SumOrder> required_order(GemmProblem problem, const DeviceProperties& device) {
  if (!problem.is_batch_invariant) return std::nullopt;
  problem.tokens = kInvariantTokens * std::max(problem.experts, 1);
  problem.is_batch_invariant = false;
  problem.is_in_layer = problem.shares_sort = false;
  problem.spares_workspace = true;         // Stream-K cuts k wherever the count of tiles makes it.
  problem.uses_pdl = device.has_clusters;  // So that `overlap` changes no bit either.
  return SumOrder(choose_plan(problem, device).value_or(Plan()));
}

/// The most stages that are worth their shared memory.
int deepest_pipeline(const Config& config, const LaunchConfig& launch,
                     const DeviceProperties& device) {
  const int iterations = launch.k_iterations;
  if (config.mainloop == Mainloop::kLdg) return 1;
  if (!config.is_warp_specialized())
    return std::clamp(iterations, config.is_wide() || config.is_dgrad() ? 2 : 1, kUsualStages);
  if (iterations <= kUsualStages)
    return std::clamp(iterations, config.is_wide() ? 2 : 1, kUsualStages - 1);
  const bool is_deep = config.tokens <= 32 && iterations >= 3 * kUsualStages &&
                       launch.blocks() <= device.multiprocessors;
  return is_deep ? kDeepStages : kUsualStages;
}

/// Visits the depths and the limits on blocks that may suit a legal plan's other choices.
void for_each_depth(Plan plan, const GemmProblem& whole, const DeviceProperties& device,
                    Visit visit) {
  const Config& config = kConfigs[plan.config];
  const GemmProblem problem = mainloop_problem(plan, whole);
  const LaunchConfig shallow = launch_config(plan, problem, device);
  // Splitting k costs a reduction, which pays only while the card has idle multiprocessors.
  if (plan.split_k > 1 && !problem.is_batch_invariant &&
      shallow.blocks() > std::int64_t{kMostResidentBlocks} * device.multiprocessors) {
    return;
  }
  const int deepest = deepest_pipeline(config, shallow, device);
  const int even = blocks_on_busiest(shallow.blocks(), plan, device);
  for (int stages = deepest; stages >= std::min(deepest, 2); --stages) {
    plan.stages = stages;
    plan.blocks = kMostResidentBlocks;
    if (!is_legal(plan, whole, device)) continue;
    const int resident = launch_config(plan, problem, device).resident_blocks;
    if (config.is_dgrad()) {  // Here only the deepest that costs no block is worth having.
      if (resident == shallow.resident_blocks) return visit(plan);
      continue;
    }

    // Stream-K's blocks have equal work, so all must run at once, evenly spread.
    if (plan.stream_k != 0) {
      plan.blocks = even;
      if (resident >= even) return visit(plan);
      continue;
    }

    visit(plan);
    // Under PDL blocks pile up where the previous kernel ends first, unless a limit spreads them.
    // Large clusters need slack to be placed at all.
    plan.blocks = even;
    const bool can_limit = plan.split_k <= 2 || (problem.is_in_layer && even > 1);
    if (problem.uses_pdl && resident > even && can_limit) visit(plan);
    // Consumer warpgroups hold two stages at once, so they take fewer than three only if they must.
    if (config.is_warp_specialized() && stages <= 3) return;
    // Over a long k, a GEMV's one load in flight does not hide the trip to memory, least of all
    // where its block is alone.
    const bool is_long = config.is_gemv() && config.tokens == 8 &&
                         shallow.k_iterations >= kUsualStages + (even > 1 ? 1 : 0);
    if (is_long && problem.uses_pdl && resident >= even && stages <= 3) return;
  }
}

/// Visits a plan, and then its variants under stream-K.
void for_each_sharing(Plan plan, const GemmProblem& problem, const DeviceProperties& device,
                      Visit visit) {
  const Config& config = kConfigs[plan.config];
  visit(plan);
  if (plan.split_k > 1 || !config.has_stream_k(device.has_clusters) ||
      !kSchedulers[plan.scheduler].is_persistent)
    return;
  const std::int64_t tiles = launch_config(plan, problem, device).tiles();
  // One or two blocks for each multiprocessor, or if they cannot persist, two or four for each
  // tile.
  for (const int times : {1, 2}) {
    const std::int64_t blocks = times * (config.can_persist() ? device.multiprocessors : 2 * tiles);
    if (tiles % blocks == 0 || blocks > std::int64_t{kMostResidentBlocks} * device.multiprocessors)
      continue;
    plan.stream_k = static_cast<int>(blocks);
    visit(plan);
  }
}

/// Visits each grid of warps that has work for them all.
void for_each_warp_grid(Plan plan, const GemmProblem& problem, const DeviceProperties& device,
                        Visit visit) {
  const Config& config = kConfigs[plan.config];
  if (!config.has_warp_grid() || problem.top_k > 0) return visit(plan);
  // Warps that share no barrier can come in any number. With `fill` rows of them, each
  // multiprocessor has one block, and makes one table.
  const bool is_ldg = config.mainloop == Mainloop::kLdg;
  const int fill = divide_up(problem.geometry.tile_rows, device.multiprocessors);
  const int most_k_warps = problem.geometry.tile_columns * problem.glu_halves / plan.split_k;
  for (plan.row_warps = 1; plan.row_warps <= std::min(problem.geometry.tile_rows, 8);
       ++plan.row_warps) {
    if (!is_power_of_two(plan.row_warps) && !(is_ldg && plan.row_warps == fill)) continue;
    for (plan.k_warps = 1; plan.k_warps <= std::min(most_k_warps, config.is_gemv() ? 16 : 8);
         ++plan.k_warps) {
      const bool is_between =
          plan.k_warps == 6 || plan.k_warps == 12 || (is_ldg && plan.k_warps == 3);
      if (is_power_of_two(plan.k_warps) || (config.is_gemv() && is_between)) visit(plan);
    }
  }
}

/// Visits each way to split k and to arrange a block's warps, legal or not.
void for_each_arrangement(Plan plan, const GemmProblem& problem, const DeviceProperties& device,
                          const std::optional<SumOrder>& order, Visit visit) {
  const Config& config = kConfigs[plan.config];
  const auto with_split = [&](int split_k) {
    plan.split_k = split_k;
    for_each_warp_grid(plan, problem, device, [&](const Plan& arranged) {
      for_each_sharing(arranged, problem, device, visit);
    });
  };
  if (order) return with_split(order->split_k);
  if (!config.is_dgrad()) {
    for (const int split_k : {1, 2, 3, 4, 6, 8}) with_split(split_k);
    return;
  }

  // Without clusters any count is possible. The useful ones are the largest that give each
  // multiprocessor so many blocks.
  const LaunchConfig unsplit = launch_config(plan, problem, device);
  int last = 0;
  for (const int blocks : {0, 1, 2, 3, 4, 6}) {
    const auto split_k = static_cast<int>(std::clamp<std::int64_t>(
        blocks * device.multiprocessors / unsplit.blocks(), 1, unsplit.grid.k_tiles));
    if (std::exchange(last, split_k) != split_k) with_split(split_k);
  }
}

/// Whether the plan is of a kind that lost wherever it was measured.
bool is_outclassed(const Plan& plan, const GemmProblem& problem, const DeviceProperties& device) {
  const Config& config = kConfigs[plan.config];
  const SchedulerInfo& scheduler = kSchedulers[plan.scheduler];
  const bool takes_single_tokens = scheduler.waits_for_indices && !scheduler.has_passes;
  const int tokens = takes_single_tokens ? 1 : divide_up(problem.tokens, problem.matrices());
  if (problem.top_k > 0) return false;
  if (plan.stream_k != 0) {
    // From eight waves on, the last one hardly counts.
    const LaunchConfig launch = launch_config(plan, problem, device);
    if (launch.k_iterations < kUsualStages || launch.tiles() > std::int64_t{8} * plan.stream_k)
      return true;
  }
  if (config.mainloop == Mainloop::kLdg) {
    const bool shares_table = config.table_bytes(problem.geometry.layout) != 0;
    const int warps = plan.row_warps * plan.k_warps;
    // It fetches nothing while the previous kernel ends. Unless decoding takes the time, that costs
    // more than its instructions save, but for a large product that follows itself.
    const Geometry& geometry = problem.geometry;
    const bool is_large =
        std::int64_t{geometry.rows} * geometry.columns * problem.glu_halves >= 1 << 27;
    const bool decodes_quickly = geometry.layout.bits == 4 && !shares_table;
    const bool needs_prefetch = decodes_quickly && (!is_large || problem.is_in_layer);
    if (problem.uses_pdl && problem.experts == 0 && needs_prefetch) return true;
    return tokens > 8 || plan.split_k > 2 || warps < (shares_table ? 8 : 2) ||
           (plan.row_warps > 1 && !shares_table);
  }
  if (takes_single_tokens && problem.tokens > 2 * problem.experts) return true;
  if (config.is_warp_specialized()) {
    if (problem.tokens == 1) return true;
    const LaunchConfig launch = launch_config(plan, problem, device);
    if (tokens <= 8 && launch.blocks() > device.multiprocessors) return true;
    // Split-K keeps a block from persisting, and the widest tiles have many sums to exchange.
    if (config.tokens > 128 && plan.split_k > 1 && launch.tiles() > device.multiprocessors)
      return true;
  }
  if (config.uses_wgmma()) return config.tokens > 32 && config.tokens > 4 * tokens;
  if (config.is_dgrad()) return false;
  if (plan.row_warps > (config.is_wide() ? 8 : 4) || plan.split_k > 4) return true;
  if (config.is_gemv() && plan.split_k > 2) return true;
  if (tokens <= 8 && config.tokens > 8) return true;
  const bool has_long_rows = problem.experts == 0 && problem.geometry.tile_columns >= 16;
  if (config.is_gemv() && problem.uses_pdl && has_long_rows && plan.k_warps < 4) return true;
  if (config.mainloop == Mainloop::kBf16x3) {
    if (device.has_wgmma && problem.experts == 0 && tokens > 128) return true;
    return plan.row_warps > 1 && plan.row_warps * plan.k_warps > 4;
  }
  if (tokens <= 8) return false;
  if (device.has_wgmma) return tokens > 16 || config.tokens != 16;
  // Narrow tiles decode each weight again and again, which pays only to fill the card.
  return 2 * config.tokens <= std::min(tokens, 64) &&
         launch_config(plan, problem, device).blocks() >
             std::int64_t{4} * device.multiprocessors * plan.split_k;
}

}  // namespace

bool can_force(const Plan& plan, const GemmProblem& problem, const DeviceProperties& device) {
  const std::optional<SumOrder> order = required_order(problem, device);
  return is_legal(plan, problem, device) && (!order || SumOrder(plan) == *order);
}

void for_each_candidate(const GemmProblem& whole, const DeviceProperties& device, Candidates which,
                        Visit visit) {
  const std::optional<SumOrder> order = required_order(whole, device);
  for (int config = 0; config < std::ssize(kConfigs); ++config) {
    for (int scheduler = 0; scheduler < std::ssize(kSchedulers); ++scheduler) {
      const bool has_warp_grid = kConfigs[config].has_warp_grid();
      const Plan smallest{.config = config,
                          .scheduler = scheduler,
                          .row_warps = has_warp_grid ? 1 : kConsumerWarps,
                          .k_warps = has_warp_grid ? std::max(whole.glu_halves, whole.top_k) : 1,
                          .dequantizes = whole.is_transposed() && !kConfigs[config].is_dgrad()};
      const GemmProblem problem = mainloop_problem(smallest, whole);
      if (!has_kernel(smallest, problem, device)) continue;
      for_each_arrangement(smallest, problem, device, order, [&](const Plan& plan) {
        if (order && SumOrder(plan) != *order) return;
        if (which == Candidates::kLikely && is_outclassed(plan, problem, device)) return;
        for_each_depth(plan, whole, device, visit);
      });
    }
  }
}

std::optional<Plan> choose_plan(const GemmProblem& problem, const DeviceProperties& device) {
  std::optional<Plan> best;
  double best_time = 0;
  for (const Candidates which : {Candidates::kLikely, Candidates::kAll}) {
    for_each_candidate(problem, device, which, [&](const Plan& plan) {
      const double time = estimate_microseconds(plan, problem, device);
      if (!best || time < best_time) {
        best = plan;
        best_time = time;
      }
    });
    if (best) break;
  }
  return best;
}

std::vector<Plan> list_plans(const GemmProblem& problem, const DeviceProperties& device) {
  const std::optional<Plan> chosen = choose_plan(problem, device);
  if (!chosen) return {};
  const auto is_faster = [&](const Plan& a, const Plan& b) {
    return estimate_microseconds(a, problem, device) < estimate_microseconds(b, problem, device);
  };
  std::map<std::tuple<int, int, bool, bool, bool>, Plan> best;
  for_each_candidate(problem, device, Candidates::kAll, [&](const Plan& plan) {
    const std::tuple kind(plan.config, plan.scheduler, plan.split_k > 1, plan.stream_k != 0,
                          plan.k_warps > problem.glu_halves);
    Plan& fastest = best.try_emplace(kind, plan).first->second;
    if (is_faster(plan, fastest)) fastest = plan;
  });

  std::vector<Plan> plans = {*chosen};
  for (const auto& [kind, plan] : best) {
    if (plan != *chosen) plans.push_back(plan);
  }
  std::stable_sort(plans.begin() + 1, plans.end(), is_faster);
  return plans;
}

}  // namespace subtile::cuda
