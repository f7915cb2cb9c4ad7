#include "cpu/planner.hpp"

namespace subtile::cpu {
namespace {

// The rows of x from which decoding weights to bf16 pays, against each other arithmetic.
constexpr int kBfloatRowsAgainstF32 = 5;
constexpr int kMatrixRowsAgainstInt8 = 48;
/// The one batch that every batch-invariant product is planned for. It lies between those two, so
/// neither a single row nor a large batch gets the arithmetic that is by far its worst.
constexpr int kInvariantRows = 16;

/// The rows of x that share one decoding of the weights, as far as the planner may know.
std::int64_t sharing_rows(const Problem& problem) {
  if (problem.is_batch_invariant) return kInvariantRows;
  return problem.stack.experts > 0 ? divide_up(problem.m, problem.stack.experts) : problem.m;
}

}  // namespace

Plans::Plans(std::span<const Candidate> candidates, WeightTraits weights, const Problem& problem) {
  // No processor multiplies fp8, so that permission goes unused. bf16 keeps more of x than int8
  // does, so permission for int8 covers it, and it is used where it is the faster.
  const bool may_quantize = problem.activations == Activations::kInt8 && !problem.is_transposed;
  const bool suits_int8 = weights.has_bytes && !weights.has_huge_scales;
  const Arithmetic usual = may_quantize && suits_int8 ? Arithmetic::kInt8 : Arithmetic::kF32;

  const auto is_legal_bfloat = [&](const Candidate& candidate) {
    return candidate.kernel->arithmetic == Arithmetic::kBF16 && !weights.has_subnormals &&
           !problem.is_transposed &&
           (problem.input == Real::kBF16 || (may_quantize && candidate.has_matrix_unit));
  };
  const std::int64_t rows = sharing_rows(problem);
  const auto is_faster = [&](const Candidate& candidate) {
    if (usual == Arithmetic::kInt8) {
      return candidate.has_matrix_unit && rows >= kMatrixRowsAgainstInt8;
    }
    return !candidate.is_second_best && rows >= kBfloatRowsAgainstF32;
  };
  const auto add_each = [&](const auto& is_wanted) {
    for (const Candidate& candidate : candidates) {
      if (is_wanted(candidate)) kernels_.at(count_++) = candidate.kernel;
    }
  };
  add_each([&](const Candidate& each) { return is_legal_bfloat(each) && is_faster(each); });
  add_each([&](const Candidate& each) { return each.kernel->arithmetic == usual; });
  add_each([&](const Candidate& each) { return is_legal_bfloat(each) && !is_faster(each); });
}

}  // namespace subtile::cpu
