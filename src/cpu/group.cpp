#include "cpu/group.hpp"

#include <algorithm>

#include "cpu/expert_rows.hpp"
#include "cpu/transposed_product.hpp"

namespace subtile::cpu {

bool can_share_x(const LoweredMatrix& a, const LoweredMatrix& b) {
  return a.encoding == b.encoding && a.columns == b.columns && a.column_sources.empty() &&
         b.column_sources.empty();
}

Plans Group::legal_plans(const Problem& problem) const {
  WeightTraits traits = members_.front().weights->traits;
  for (const Member& member : members_) {
    traits.has_subnormals |= member.weights->traits.has_subnormals;
    traits.has_huge_scales |= member.weights->traits.has_huge_scales;
  }
  return {candidates(), traits, problem};
}

const Kernel& Group::kernel_for(const Problem& problem) const {
  for (const Kernel* kernel : legal_plans(problem)) {
    if (problem.plan.empty() || problem.plan == kernel->name) return *kernel;
  }
  fail_unknown_plan(*this, problem);
}

/// Stripes are coarser than tasks, and read each expert in short runs. On 16 threads that is 9 to
/// 17% slower than a second pass over f32 sums of a few MiB, and 5% at 32 MiB.
bool Group::can_combine(const Problem& problem) const {
  // The two ways add in different orders, so batch invariance must not let M choose between them.
  return problem.is_batch_invariant ||
         problem.m * problem.stack.rows * bytes_of(Real::kF32) >= kMostCachedScratchBytes;
}

std::int64_t Group::shared_sort_bytes(const Problem& problem, const Multiplicand&,
                                      const Problem&) const {
  return ExpertRows::bytes(problem.stack.experts, problem.m);
}

std::vector<std::string> Group::plans(const Problem& problem) const {
  std::vector<std::string> names;
  for (const Kernel* kernel : legal_plans(problem)) names.emplace_back(kernel->name);
  return names;
}

std::int64_t Group::workspace_bytes(const Problem& problem) const {
  const auto bytes_for = [&](const Kernel* kernel) {
    return problem.is_transposed
               ? TransposedProduct(*members_.front().weights, *kernel, problem).workspace_bytes()
               : Product(members_, *kernel, problem).workspace_bytes();
  };
  if (!problem.plan.empty()) return bytes_for(&kernel_for(problem));
  // Fewer rows may take another kernel, and a workspace for the largest batch must serve them too.
  std::int64_t most = 0;
  for (const Kernel* kernel : legal_plans(problem)) most = std::max(most, bytes_for(kernel));
  return most;
}

void Group::multiply(const Problem& problem, const Operands& operands) const {
  if (problem.is_transposed) {
    TransposedProduct(*members_.front().weights, kernel_for(problem), problem).run(operands);
  } else {
    Product(members_, kernel_for(problem), problem).run(operands);
  }
}

}  // namespace subtile::cpu
