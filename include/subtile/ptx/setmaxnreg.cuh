#pragma once

// Moves registers between the warpgroups of a block (sm_90a); a whole warpgroup calls together.
// ptxas honours it only under `__launch_bounds__(threads, 1)`, with each role in one branch of a
// single if/else.

namespace subtile::ptx {

namespace detail {

template <int Registers>
struct RegisterLimit {
  static_assert(Registers >= 24 && Registers <= 256 && Registers % 8 == 0,
                "setmaxnreg takes a multiple of 8 from 24 to 256");
  static constexpr int kValue = Registers;
};

}  // namespace detail

/// Gives up all but `Registers` registers a thread.
template <int Registers>
__device__ __forceinline__ void setmaxnreg_dec() {
  asm volatile(
      "setmaxnreg.dec.sync.aligned.u32 %0;" ::"n"(detail::RegisterLimit<Registers>::kValue));
}

/// Grows to `Registers` registers a thread, blocking until others have given up enough.
template <int Registers>
__device__ __forceinline__ void setmaxnreg_inc() {
  asm volatile(
      "setmaxnreg.inc.sync.aligned.u32 %0;" ::"n"(detail::RegisterLimit<Registers>::kValue));
}

}  // namespace subtile::ptx
