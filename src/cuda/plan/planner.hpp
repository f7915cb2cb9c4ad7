#pragma once

#include <optional>
#include <vector>

#include "base/function_ref.hpp"
#include "cuda/plan/launch_config.hpp"

namespace subtile::cuda {

/// Whether a plan is legal, and keeps the order of sums if the problem demands that.
bool can_force(const Plan& plan, const GemmProblem& problem, const DeviceProperties& device);

enum class Candidates {
  kLikely,  ///< Without the kinds that lost wherever they were measured.
  kAll,
};

/// Visits each config with each scheduler and arrangement of warps and blocks, at the depths that
/// suit it.
void for_each_candidate(const GemmProblem& whole, const DeviceProperties& device, Candidates which,
                        FunctionRef<void(const Plan&)> visit);

/// The likely candidate with the lowest estimate, if any is legal. A pure function that allocates
/// nothing.
std::optional<Plan> choose_plan(const GemmProblem& problem, const DeviceProperties& device);

/// The planner's choice, and then the best plan of each other kind: each config and scheduler, with
/// and without each way of splitting k.
std::vector<Plan> list_plans(const GemmProblem& problem, const DeviceProperties& device);

}  // namespace subtile::cuda
