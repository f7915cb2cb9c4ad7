#pragma once

// There is no form with an L2 cache hint: kernels that put one on `cp.async` are known to stop with
// an illegal instruction on the H100.

#include <cstdint>

#include "subtile/ptx/cvta.cuh"

namespace subtile::ptx {

/// Starts a copy of `Bytes` from global to shared memory; both addresses are multiples of `Bytes`.
/// Only 16-byte copies can bypass L1 (`.cg`), and they do.
template <int Bytes>
__device__ __forceinline__ void cp_async(void* destination, const void* source) {
  static_assert(Bytes == 4 || Bytes == 8 || Bytes == 16, "cp.async copies 4, 8 or 16 bytes");
  const uint32_t to = shared_address(destination);
  const uint64_t from = global_address(source);
  if constexpr (Bytes == 16) {
    asm volatile("cp.async.cg.shared.global [%0], [%1], 16;" ::"r"(to), "l"(from) : "memory");
  } else {
    asm volatile("cp.async.ca.shared.global [%0], [%1], %2;" ::"r"(to), "l"(from), "n"(Bytes)
                 : "memory");
  }
}

/// The same, but reads only the first `valid_bytes` (at most `Bytes`) and writes zeros for the
/// rest.
template <int Bytes>
__device__ __forceinline__ void cp_async(void* destination, const void* source,
                                         uint32_t valid_bytes) {
  static_assert(Bytes == 4 || Bytes == 8 || Bytes == 16, "cp.async copies 4, 8 or 16 bytes");
  const uint32_t to = shared_address(destination);
  const uint64_t from = global_address(source);
  if constexpr (Bytes == 16) {
    asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(to), "l"(from),
                 "r"(valid_bytes)
                 : "memory");
  } else {
    asm volatile("cp.async.ca.shared.global [%0], [%1], %2, %3;" ::"r"(to), "l"(from), "n"(Bytes),
                 "r"(valid_bytes)
                 : "memory");
  }
}

/// Closes a group: this thread's copies since the last commit. An empty group counts too.
__device__ __forceinline__ void cp_async_commit_group() {
  asm volatile("cp.async.commit_group;" ::: "memory");
}

/// Blocks until all but this thread's newest `Pending` groups have landed.
template <int Pending>
__device__ __forceinline__ void cp_async_wait_group() {
  static_assert(Pending >= 0, "the number of pending groups cannot be negative");
  asm volatile("cp.async.wait_group %0;" ::"n"(Pending) : "memory");
}

/// Holds the barrier's current phase open until this thread's earlier copies have landed. It does
/// not count as an arrival.
__device__ __forceinline__ void cp_async_mbarrier_arrive(uint32_t barrier) {
  asm volatile("cp.async.mbarrier.arrive.shared.b64 [%0];" ::"r"(barrier) : "memory");
}

}  // namespace subtile::ptx
