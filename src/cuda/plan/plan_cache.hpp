#pragma once

#include <array>
#include <cstddef>
#include <mutex>
#include <optional>
#include <utility>

#include "cuda/plan/planner.hpp"

namespace subtile::cuda {

/// One device's recent plans. The planner weighs hundreds, which takes longer than a launch, and a
/// model's layers mostly ask the same question.
class PlanCache {
 public:
  std::optional<Plan> find(const GemmProblem& problem, const DeviceProperties& device) {
    const std::scoped_lock lock(mutex_);
    auto& [newer, older] = sets_[hash(problem) % sets_.size()];
    if (newer.problem != problem) std::swap(newer, older);
    if (newer.problem != problem) newer = {problem, choose_plan(problem, device)};
    return newer.plan;
  }

 private:
  struct Entry {
    GemmProblem problem{};
    std::optional<Plan> plan;
  };

  static std::size_t hash(const GemmProblem& problem) {
    std::size_t result = 0;
    for (const int field :
         {problem.geometry.rows, problem.geometry.columns, problem.geometry.layout.tile_bytes,
          problem.decoder, problem.tokens, problem.top_k, problem.glu_halves,
          problem.transposed_columns, static_cast<int>(problem.input), problem.a8_kind.value_or(-1),
          int{problem.allows_fp8}, int{problem.is_in_layer}, int{problem.shares_sort},
          int{problem.spares_workspace}}) {
      result = result * 1000003 + field;
    }
    return result;
  }

  std::mutex mutex_;
  /// A prime count of sets, since sizes tend to be powers of two. It never allocates.
  std::array<std::array<Entry, 2>, 509> sets_{};
};

}  // namespace subtile::cuda
