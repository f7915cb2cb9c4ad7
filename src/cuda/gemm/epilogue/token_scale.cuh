#pragma once

#include "cuda/gemm/configs.hpp"

namespace subtile::cuda {

/// Undoes the power of two by which `stage_x` brought a huge or tiny token into range.
struct TokenScale {
  /// One for each row of the staged x, or null.
  const float* scales;
  /// Where x was staged unsorted, this many rows of the sums share a row of it.
  int repeats;

  static TokenScale from(const auto& call) { return {call.token_scales, call.x_repeats}; }

  template <class Fragment>
  __device__ void apply(Fragment& fragment) const {
    if constexpr (Fragment::kConfig.mainloop == Mainloop::kBf16x3) {
      if (scales == nullptr) return;
#pragma unroll
      for (int i = 0; i < 2; ++i) {
        const float scale = fragment.tokens_left[i] > 0 ? scales[fragment.x_rows[i] / repeats] : 0;
        fragment.sums[i] *= scale;
        fragment.sums[2 + i] *= scale;
      }
    }
  }
};

}  // namespace subtile::cuda
