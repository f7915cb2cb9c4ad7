#include "cuda/planner.hpp"

#include <algorithm>
#include <limits>
#include <map>
#include <tuple>

#include "base/fail.hpp"
#include "cuda/cost_model.hpp"

namespace subtile::cuda {
namespace {

/// Visits a plan with each useful number of stages.
void visit_depths(Plan plan, const Task& task, const Card& card,
                  FunctionRef<void(const Plan&)> visit) {
  if (kConfigs[plan.config].registers(task.has_fixed_decoder) == 0) return;
  const Footprint footprint = footprint_of(plan, task, card);
  const int turns = divide_up(task.geometry.tile_columns, plan.split * plan.k_warps);
  // Splitting k costs a reduction, which pays only while the card has idle multiprocessors.
  if (plan.split > 1 && footprint.patches() * plan.split > 8 * card.multiprocessors) return;
  if (plan.k_warps > 1 && plan.split * plan.k_warps > task.geometry.tile_columns) return;
  for (const int stages : {2, 3, 4, 6, 8}) {
    plan.stages = std::min(stages, turns);
    if (!is_legal(plan, task, card)) return;
    const int resident = footprint_of(plan, task, card).resident_blocks;
    const int even = divide_up(footprint.patches() * plan.split, card.multiprocessors);
    visit(plan);
    for (const int blocks : {even, 2 * even}) {
      Plan limited = plan;
      limited.blocks = blocks;
      if (blocks < resident) visit(limited);
    }
    if (stages >= turns) return;
  }
}

}  // namespace

void for_each_candidate(const Task& task, const Card& card, FunctionRef<void(const Plan&)> visit) {
  for (int index = 0; index < std::ssize(kConfigs); ++index) {
    const Config& config = kConfigs[index];
    for (const int split : {1, 2, 3, 4, 6, 8}) {
      if (config.mainloop == Mainloop::kWarpgroup) {
        visit_depths({.config = index, .row_warps = kTeams * kTeamWarps, .split = split}, task,
                     card, visit);
        continue;
      }
      for (const int row_warps : {1, 2, 4}) {
        if (row_warps > 1 && row_warps > task.geometry.tile_rows) break;
        for (const int k_warps : {1, 2, 4, 8, 16}) {
          visit_depths(
              {.config = index, .row_warps = row_warps, .k_warps = k_warps, .split = split}, task,
              card, visit);
        }
      }
    }
  }
}

Plan choose_plan(const Task& task, const Card& card) {
  std::optional<Plan> best;
  double best_time = std::numeric_limits<double>::infinity();
  for_each_candidate(task, card, [&](const Plan& plan) {
    const double time = estimate_microseconds(plan, task, card);
    if (time < best_time) {
      best = plan;
      best_time = time;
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
