#pragma once

#include <cstdint>

#include "cuda/gemm/problem.hpp"
#include "cuda/layout/row_range.hpp"
#include "runtime/backend.hpp"

namespace subtile::cuda {

/// Which of the fast f16 kernels can hold some weights.
struct F16Fit {
  bool fits_f16 = true;
  bool fits_one_step = true;

  /// For the forward product, or for the transposed one, whose rows share an exponent.
  static F16Fit of(const MatrixRanges& ranges, bool is_transposed) {
    const RowRange& rows = ranges.worst_row;
    if (!is_transposed) return {rows.fits_f16, rows.fits_one_step};
    return {rows.fits_f16 && ranges.whole_range.fits_f16, ranges.whole_range.fits_one_step};
  }

  F16Fit operator&(const F16Fit& other) const {
    return {fits_f16 && other.fits_f16, fits_one_step && other.fits_one_step};
  }
};

/// What the planner is asked. `weights` is the geometry of one expert, or of all the rows if there
/// are no experts, and `source_columns` is K.
GemmProblem describe_problem(const Problem& problem, const Geometry& weights,
                             std::int64_t source_columns, F16Fit fit, bool uses_pdl);

}  // namespace subtile::cuda
