#pragma once

#include "subtile/ptx/target.cuh"

namespace subtile::ptx {

/// Orders this thread's ordinary accesses to shared memory (`stmatrix` and `cp.async` included)
/// before later bulk copies and `wgmma`. Each writer calls it before the barrier that hands the
/// data over. Nothing below sm_90.
__device__ __forceinline__ void fence_proxy_async_shared() {
  if constexpr (kHasSm90) asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
}

/// The same for every memory space: needed when a bulk copy reads global memory that the running
/// kernel wrote. Nothing below sm_90.
__device__ __forceinline__ void fence_proxy_async() {
  if constexpr (kHasSm90) asm volatile("fence.proxy.async;" ::: "memory");
}

/// Releases this thread's `mbarrier_init`s to the cluster. Nothing below sm_90.
__device__ __forceinline__ void fence_mbarrier_init() {
  if constexpr (kHasSm90) asm volatile("fence.mbarrier_init.release.cluster;" ::: "memory");
}

}  // namespace subtile::ptx
