#pragma once

#include "cuda/gemm/epilogue/fragment.cuh"
#include "cuda/gemm/epilogue/gate_curve.hpp"

namespace subtile::cuda {

/// `activation(gate) · up`, for SwiGLU and GeGLU.
///
/// The first half of a warp holds the gate's sums and the second the up projection's. The halves
/// swap one token of each two, so that every lane has results to work out and to store: the even
/// tokens in the first half, and the odd ones in the second.
struct Glu {
  bool is_on;
  GateCurve activation;

  static Glu from(const auto& call) {
    return {call.gemm.glu_halves == 2, curve_of(call.problem.gate)};
  }

  template <class Fragment>
  __device__ void apply(Fragment& fragment) const {
    // In a grid of warps, the two halves meet only in the reduction.
    if (!is_on || (Fragment::kIsDirect && Fragment::kConfig.has_warp_grid())) return;
    const bool is_up = fragment.glu_half != 0;
    fragment.y_rows[0] = is_up ? fragment.y_rows[1] : fragment.y_rows[0];
    fragment.tokens_left[0] = is_up ? fragment.tokens_left[1] : fragment.tokens_left[0];
    fragment.tokens_left[1] = 0;
    auto& sums = fragment.sums;
#pragma unroll
    for (int i = 0; i < Fragment::kValues; i += 2) {
      // This also keeps ptxas from starting more of them than there are registers for.
      if (i % 16 == 0 && fragment.tokens <= 2 * i) return;
      const float other = __shfl_xor_sync(~0U, is_up ? sums[i] : sums[i + 1], kHalfWarp);
      sums[i] = activation(is_up ? other : sums[i]) * (is_up ? sums[i + 1] : other);
    }
  }
};

}  // namespace subtile::cuda
