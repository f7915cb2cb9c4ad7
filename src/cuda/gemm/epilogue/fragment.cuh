#pragma once

// What an epilogue step works on.

#include <cstdint>
#include <type_traits>

#include <subtile/core.hpp>
#include <subtile/tile.cuh>

#include "cuda/gemm/configs.hpp"
#include "cuda/gemm/scheduler/work_tile.hpp"
#include "cuda/layout/layout.hpp"

namespace subtile::cuda {

/// Under GLU, this many lanes of a warp hold the gate's sums, and the rest the up projection's.
inline constexpr int kHalfWarp = kWarpSize / 2;

/// A lane's finished sums: two neighbouring columns of y, for two neighbouring tokens of each
/// eight.
///
///     sums[4 · i + 2 · column + token]    for the tokens 8 · i + token
///
/// A direct fragment comes straight from a mainloop's registers, with all its `Tokens`. Its
/// tokens are in y's order and its two columns can be accessed as one word. Any other fragment has
/// eight tokens, and comes from the split-K reduction. `Input` is the mainloop's type of x.
template <class KernelConfig, class Input, int Tokens, bool IsDirect>
struct OutputFragment {
  static constexpr Config kConfig = KernelConfig::kValue;
  static constexpr int kValues = Tokens / 2;
  static constexpr bool kIsDirect = IsDirect;

  /// `skipped` of the CTA tile's tokens come before the fragment's. `token_rows` is null, or gives
  /// the row of y for each token, where they were sorted.
  __device__ OutputFragment(Accumulator<float, Tokens>& values, const TokenRange& range,
                            int skipped, const int* token_rows, int first_column, int width,
                            int half, int lane)
      : sums(values),
        expert(range.expert),
        glu_half(half),
        tokens(range.count - skipped),
        column(first_column),
        columns(width) {
#pragma unroll
    for (int i = 0; i < 2; ++i) {
      const int token = skipped + lane % 4 * 2 + i;
      tokens_left[i] = column < columns ? range.count - token : 0;
      x_rows[i] = y_rows[i] = range.first + token;
      if (!IsDirect && token_rows != nullptr && tokens_left[i] > 0)
        y_rows[i] = token_rows[x_rows[i]];
    }
  }

  __device__ bool has_second_column() const { return IsDirect || column + 1 < columns; }

  /// Calls `visit(address, exists, first, second)` for each token, with its two sums and their
  /// place in an array of y's shape.
  template <class T, class Visit>
  __device__ void for_each_token(T* array, std::int64_t stride, Visit visit) {
    T* at[] = {array + y_rows[0] * stride + column, array + y_rows[1] * stride + column};
#pragma unroll
    for (int index = 0; index < Tokens / 8; ++index) {
      // This also keeps ptxas from starting more loads than there are registers for.
      if (index % 8 == 0 && tokens_left[0] <= 8 * index) return;
#pragma unroll
      for (int i = 0; i < 2; ++i) {
        visit(at[i], 8 * index < tokens_left[i], sums[4 * index + i], sums[4 * index + 2 + i]);
        at[i] += 8 * stride;
      }
    }
  }

  /// Calls `visit(T())` with the type of an array that has x's type or f32.
  template <class Visit>
  __device__ static void with_type(Real type, Visit visit) {
    if (type == Real::kF32) return visit(float());
    if constexpr (IsDirect && sizeof(Input) == 2) {
      visit(Input());
    } else {
      type == Real::kF16 ? visit(half_t()) : visit(bfloat16_t());
    }
  }

  Accumulator<float, Tokens>& sums;
  int expert;
  /// 1 where the lane holds the up projection of a GLU, and otherwise 0.
  int glu_half;
  /// The tokens that the warp's fragments have between them.
  int tokens;
  /// The lane's first column, and the width of y.
  int column;
  int columns;
  /// For the lane's first two tokens: the row of the staged x, the row of y, and the tokens from
  /// there to the end of the CTA tile.
  int x_rows[2];
  int y_rows[2];
  int tokens_left[2];
};

}  // namespace subtile::cuda
