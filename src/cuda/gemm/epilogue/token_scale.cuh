#pragma once

#include "cuda/gemm/configs.hpp"

namespace subtile::cuda {

/// Undoes a token's scale: that of its E4M3 codes, or the power of two by which `stage_x` brought a
/// huge or tiny one into range.
struct TokenScale {
  /// One for each row of the staged x, or null.
  const float* scales;
  /// Where x was staged unsorted, this many rows of the sums share a row of it.
  int repeats;

  static TokenScale from(const auto& call) { return {call.token_scales, call.x_repeats}; }

  template <class Fragment>
  __device__ void apply(Fragment& fragment) const {
    if constexpr (Fragment::kConfig.is_bf16x3() ||
                  Fragment::kConfig.mainloop == Mainloop::kWgmmaFp8) {
      if (scales == nullptr) return;
      // Each lane loads a scale for every 32 tokens, and the warp passes them round.
      constexpr int kTokens = 2 * Fragment::kValues;
      const int lane = threadIdx.x % kWarpSize;
      const int first = fragment.x_rows[0] - lane % 4 * 2;
      float held[divide_up(kTokens, kWarpSize)];
#pragma unroll
      for (int i = 0; i < divide_up(kTokens, kWarpSize); ++i) {
        const int token = i * kWarpSize + lane;
        const int row = Fragment::kIsDirect ? first + token : (first + token) / repeats;
        held[i] = token < min(fragment.tokens, kTokens) ? scales[row] : 0;
      }
#pragma unroll
      for (int i = 0; i < Fragment::kValues / 2; ++i) {
        const int token = i / 2 * 8 + i % 2;
        const float scale = __shfl_sync(~0U, held[token / kWarpSize], token + lane % 4 * 2);
        fragment.sums[i / 2 * 4 + i % 2] *= scale;
        fragment.sums[i / 2 * 4 + 2 + i % 2] *= scale;
      }
    }
  }
};

}  // namespace subtile::cuda
