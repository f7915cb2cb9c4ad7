#pragma once

// A flag in global memory, by which one block hands data to another.

#include <cstdint>

#include "subtile/ptx/cvta.cuh"

namespace subtile::ptx {

/// Stores `value` after all that this thread has written, or has seen through a barrier.
__device__ __forceinline__ void st_release_gpu(std::uint64_t* flag, std::uint64_t value) {
  asm volatile("st.release.gpu.global.b64 [%0], %1;" ::"l"(global_address(flag)), "l"(value)
               : "memory");
}

/// Loads a flag. If `st_release_gpu` stored the result, later loads see what came before that.
__device__ __forceinline__ std::uint64_t ld_acquire_gpu(const std::uint64_t* flag) {
  std::uint64_t value;
  asm volatile("ld.acquire.gpu.global.b64 %0, [%1];"
               : "=l"(value)
               : "l"(global_address(flag))
               : "memory");
  return value;
}

}  // namespace subtile::ptx
