#pragma once

#include "subtile/ptx/mma.cuh"
#include "subtile/tile/fragment.hpp"

namespace subtile {

/// sum += a * b, by all 32 lanes of a warp together. `half_t` or `bfloat16_t` add into `float`;
/// `int8_t` or `uint8_t` times `int8_t` adds into `int32_t`, wrapping on overflow.
template <typename Sum, int Columns, typename A, typename B>
__device__ __forceinline__ void mma(Accumulator<Sum, Columns>& sum, const FragmentA<A>& a,
                                    const FragmentB<B>& b) {
  static_assert(Columns == 8, "mma has 8 columns; use an array of accumulators, or wgmma");
  ptx::mma<A, B, Sum>(sum, a.registers, b.registers);
}

/// The same into columns `8 * group` to `8 * group + 7` of a wider sum, so that code around the
/// product can be shared with `wgmma`. `group` must be a constant after unrolling.
template <typename Sum, int Columns, typename A, typename B>
__device__ __forceinline__ void mma(Accumulator<Sum, Columns>& sum, int group,
                                    const FragmentA<A>& a, const FragmentB<B>& b) {
  Array<Sum, 4> part{sum[4 * group], sum[4 * group + 1], sum[4 * group + 2], sum[4 * group + 3]};
  ptx::mma<A, B, Sum>(part, a.registers, b.registers);
#pragma unroll
  for (int i = 0; i < 4; ++i) sum[4 * group + i] = part[i];
}

}  // namespace subtile
