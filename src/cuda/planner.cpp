#include "cuda/planner.hpp"

#include <algorithm>
#include <map>
#include <tuple>

#include "base/fail.hpp"
#include "cuda/cost_model.hpp"

namespace subtile::cuda {
namespace {

/// Deeper pipelines were seldom faster, and take room from the next kernel.
constexpr int kUsualStages = 4;

/// Fills in the depth and the limit on blocks that suit a plan's other choices, if any are legal.
std::optional<Plan> complete(Plan plan, const Task& task, const Card& card) {
  const bool has_teams = kConfigs[plan.config].has_teams();
  const int turns = turns_of(plan, task);
  const bool is_short = turns <= kUsualStages;
  plan.stages = std::min(turns, 2);
  if (!is_legal(plan, task, card)) return std::nullopt;
  Footprint footprint = footprint_of(plan, task, card);
  // Splitting k costs a reduction, which pays only while the card has idle multiprocessors.
  if (plan.split > 1 && !task.is_batch_invariant &&
      footprint.blocks() > std::int64_t{8} * card.multiprocessors) {
    return std::nullopt;
  }

  // A brief kernel gains most from room for a second one, which then loads its weights early. A
  // long one needs its blocks to be spread evenly.
  const std::int64_t blocks = blocks_on_busiest(footprint, card);
  const bool is_brief = turns <= (has_teams ? 4 * kUsualStages : kUsualStages);
  const auto useful_blocks = [&](const Footprint& given) {
    return is_brief && given.resident_blocks >= 2 * blocks
               ? 2 * blocks
               : std::min<std::int64_t>(given.resident_blocks, blocks);
  };
  while (plan.stages < std::min(turns, has_teams || is_short ? kUsualStages : kUsualStages - 1)) {
    Plan deeper = plan;
    ++deeper.stages;
    if (!is_legal(deeper, task, card)) break;
    const Footprint next = footprint_of(deeper, task, card);
    // Teams hold two stages at once, so they need a third at any price.
    const bool is_needed = has_teams && deeper.stages <= 3;
    if (!is_needed && useful_blocks(next) < useful_blocks(footprint)) break;
    plan = deeper;
    footprint = next;
  }
  const bool is_even = blocks == divide_up(footprint.blocks(), card.multiprocessors);
  if (!is_short && is_even && footprint.resident_blocks > blocks &&
      useful_blocks(footprint) == blocks) {
    plan.blocks = static_cast<int>(blocks);
  }
  return plan;
}

/// Whether the plan is of a kind that lost wherever it was measured, which the costs were then not
/// fitted to.
bool is_outclassed(const Plan& plan, const Task& task, const Card& card) {
  const Config& config = kConfigs[plan.config];
  if (config.has_teams()) return false;
  const int tokens = divide_up(task.tokens, task.matrices());
  if (tokens <= 8) return plan.row_warps > std::min(task.tokens, 2) || config.tokens > 8;
  if (config.mainloop == Mainloop::kSplit) return false;
  if (card.has_wgmma) return true;
  // Narrow tiles decode each weight again and again, which pays only to fill the card.
  return 2 * config.tokens <= std::min(tokens, 64) &&
         footprint_of(plan, task, card).patches() > std::int64_t{4} * card.multiprocessors;
}

/// What fixes the order in which a row's terms are added. The width of a tile does not.
std::tuple<bool, int, int> order_of(const Plan& plan) {
  return {kConfigs[plan.config].has_teams(), plan.split, plan.k_warps};
}

/// The order that a batch-invariant product keeps: the best for a batch of middling size.
std::tuple<bool, int, int> invariant_order(Task task, const Card& card) {
  task.tokens = 64 * std::max(task.experts, 1);
  task.is_batch_invariant = false;
  return order_of(choose_plan(task, card));
}

}  // namespace

bool can_force(const Plan& plan, const Task& task, const Card& card) {
  return is_legal(plan, task, card) &&
         (!task.is_batch_invariant || order_of(plan) == invariant_order(task, card));
}

void for_each_candidate(const Task& task, const Card& card, FunctionRef<void(const Plan&)> visit) {
  const auto order = task.is_batch_invariant ? invariant_order(task, card) : order_of({});
  const auto offer = [&](const Plan& shape) {
    if (task.is_batch_invariant && order_of(shape) != order) return;
    if (const std::optional<Plan> plan = complete(shape, task, card)) visit(*plan);
  };
  for (int config = 0; config < std::ssize(kConfigs); ++config) {
    for (const int split : {1, 2, 3, 4, 6, 8}) {
      if (kConfigs[config].has_teams()) {
        offer({.config = config, .row_warps = kTeams * kTeamWarps, .split = split});
        continue;
      }
      for (const int row_warps : {1, 2, 4}) {
        for (const int k_warps : {1, 2, 4, 8}) {
          if (row_warps > task.geometry.tile_rows || split * k_warps > task.geometry.tile_columns)
            continue;
          offer({.config = config, .row_warps = row_warps, .k_warps = k_warps, .split = split});
        }
      }
    }
  }
}

Plan choose_plan(const Task& task, const Card& card) {
  std::optional<Plan> best;
  std::pair<bool, double> best_rank;
  for_each_candidate(task, card, [&](const Plan& plan) {
    const std::pair rank{is_outclassed(plan, task, card), estimate_microseconds(plan, task, card)};
    if (!best || rank < best_rank) {
      best = plan;
      best_rank = rank;
    }
  });
  if (!best) {
    fail("a product of {} rows by [{}, {}] weights is too large for one CUDA launch", task.tokens,
         task.geometry.rows, task.geometry.columns);
  }
  return *best;
}

std::vector<Plan> list_plans(const Task& task, const Card& card) {
  const auto is_faster = [&](const Plan& a, const Plan& b) {
    return estimate_microseconds(a, task, card) < estimate_microseconds(b, task, card);
  };
  std::map<std::tuple<int, bool, bool>, Plan> best;
  for_each_candidate(task, card, [&](const Plan& plan) {
    Plan& kept =
        best.try_emplace({plan.config, plan.split > 1, plan.k_warps > 1}, plan).first->second;
    if (is_faster(plan, kept)) kept = plan;
  });

  std::vector<Plan> plans = {choose_plan(task, card)};
  for (const auto& [kind, plan] : best) {
    if (plan != plans.front()) plans.push_back(plan);
  }
  std::stable_sort(plans.begin() + 1, plans.end(), is_faster);
  return plans;
}

}  // namespace subtile::cuda
