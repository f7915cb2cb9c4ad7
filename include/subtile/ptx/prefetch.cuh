#pragma once

#include "subtile/ptx/cvta.cuh"

namespace subtile::ptx {

/// Starts to bring the global memory at `address` into L2. L2 is coherent, so this may come before
/// `griddepcontrol_wait` even for memory that the previous kernel still writes.
__device__ __forceinline__ void prefetch_l2(const void* address) {
  asm volatile("prefetch.global.L2 [%0];" ::"l"(global_address(address)));
}

}  // namespace subtile::ptx
