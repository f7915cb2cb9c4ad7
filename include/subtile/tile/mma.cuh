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

}  // namespace subtile
