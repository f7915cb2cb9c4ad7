#include "cuda/plan/describe_problem.hpp"

#include "base/fail.hpp"
#include "cuda/dequant/a8_decoder.hpp"

namespace subtile::cuda {

GemmProblem describe_problem(const Problem& problem, const Geometry& weights,
                             std::int64_t source_columns, F16Fit fit, bool uses_pdl) {
  if (problem.m > kLargestExtent)
    fail("x has {} rows, but the CUDA limit is {}", problem.m, kLargestExtent);
  if (problem.stack.experts > kMostExperts)
    fail("there are {} experts, but the CUDA limit is {}", problem.stack.experts, kMostExperts);
  // A row whose scales lie further apart would have whole groups rounded to zero, and in a short
  // one the roundings of x and of the weights would not average out.
  const bool fits_e4m3 = fit.fits_one_step && source_columns >= 2 * Tile::kC;
  // bf16 has the range of f32, which holds any weights.
  if (problem.input != Real::kF16) fit = {};

  GemmProblem gemm{
      .geometry = weights,
      .tokens = static_cast<int>(problem.m),
      .input = problem.input,
      .needs_bf16x3 = problem.input == Real::kF32 || !fit.fits_f16,
      .experts = static_cast<int>(problem.stack.experts),
      .top_k = static_cast<int>(problem.top_k),
      .glu_halves = problem.gate == Gate::kNone ? 1 : 2,
      .transposed_columns = problem.is_transposed ? static_cast<int>(source_columns) : 0,
      .is_batch_invariant = problem.is_batch_invariant,
      .uses_pdl = uses_pdl,
      .is_in_layer = problem.is_in_layer,
      .shares_sort = problem.sorting != Sorting::kOwn,
      .spares_workspace = problem.spares_workspace && problem.plan.empty()};
  gemm.geometry.rows /= gemm.glu_halves;
  gemm.geometry.tile_rows /= gemm.glu_halves;
  const bool allows_one_step = fit.fits_one_step && !weights.has_factors;
  gemm.decoder = gemm.needs_bf16x3 ? find_bf16x3_decoder(weights.layout)
                                   : find_decoder(weights.layout, allows_one_step);
  if (gemm.experts == 0 && !problem.is_batch_invariant && !problem.is_transposed) {
    if (problem.activations == Activations::kInt8) gemm.a8_kind = find_a8_kind(weights.layout);
    gemm.allows_fp8 = problem.activations == Activations::kFp8 && fits_e4m3;
  }
  return gemm;
}

}  // namespace subtile::cuda
