#pragma once

// Named barriers, for some of a block's warps. `id` is 1 to 15, since `__syncthreads` uses 0.
// `threads` counts all who sync or arrive and is a multiple of 32; whole warps call together.

#include <cstdint>

namespace subtile::ptx {

/// Arrives, and blocks until `threads` threads have.
__device__ __forceinline__ void bar_sync(uint32_t id, uint32_t threads) {
  asm volatile("bar.sync %0, %1;" ::"r"(id), "r"(threads) : "memory");
}

/// Arrives and goes on.
__device__ __forceinline__ void bar_arrive(uint32_t id, uint32_t threads) {
  asm volatile("bar.arrive %0, %1;" ::"r"(id), "r"(threads) : "memory");
}

}  // namespace subtile::ptx
