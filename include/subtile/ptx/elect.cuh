#pragma once

#include <cstdint>

#include "subtile/ptx/target.cuh"

namespace subtile::ptx {

/// This thread's index in its warp.
__device__ __forceinline__ uint32_t lane_id() {
  uint32_t lane;
  asm("mov.u32 %0, %%laneid;" : "=r"(lane));
  __builtin_assume(lane < 32);
  return lane;
}

/// True in exactly one lane, the same one each time. All 32 lanes call it together. Unlike a test
/// of the lane, it tells ptxas that one thread runs the branch, so that the operands of a bulk copy
/// go straight to uniform registers. Below sm_90 it picks lane 0.
__device__ __forceinline__ bool elect_one() {
  if constexpr (kHasSm90) {
    uint32_t elected;
    asm volatile("{ .reg .pred p; elect.sync _|p, 0xffffffff; selp.u32 %0, 1, 0, p; }"
                 : "=r"(elected));
    return elected != 0;
  } else {
    return lane_id() == 0;
  }
}

}  // namespace subtile::ptx
