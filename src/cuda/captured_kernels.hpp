#pragma once

#include <atomic>

#include "cuda/plan/describe_problem.hpp"

namespace subtile::cuda {

/// What CUDA graphs assume of a matrix. A graph keeps the kernel that was chosen for the range of
/// the scales at its capture, so values of a wider range must not be reloaded under it. Only f16
/// and FP8 kernels depend on that range.
class CapturedKernels {
 public:
  /// Notes that a product with weights rounded to f16 is being captured. FP8 needs the range of
  /// one step.
  void note(bool is_transposed, bool is_one_step) {
    Assumptions& assumed = is_transposed ? transposed_ : forward_;
    assumed.fits_f16 = true;
    if (is_one_step) assumed.fits_one_step = true;
  }

  bool has_any() const { return forward_.fits_f16 || transposed_.fits_f16; }

  bool allow(const MatrixRanges& ranges) const {
    return forward_.hold_for(F16Fit::of(ranges, false)) &&
           transposed_.hold_for(F16Fit::of(ranges, true));
  }

 private:
  struct Assumptions {
    std::atomic<bool> fits_f16 = false;
    std::atomic<bool> fits_one_step = false;

    bool hold_for(const F16Fit& fit) const {
      return (fit.fits_f16 || !fits_f16) && (fit.fits_one_step || !fits_one_step);
    }
  };

  Assumptions forward_;
  Assumptions transposed_;
};

}  // namespace subtile::cuda
