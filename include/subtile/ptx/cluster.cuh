#pragma once

// Thread block clusters (sm_90). A kernel launched without one is a cluster of one block.

#include <cstdint>

namespace subtile::ptx {

/// This block's index in its cluster.
__device__ __forceinline__ uint32_t cluster_rank() {
  uint32_t rank;
  asm("mov.u32 %0, %%cluster_ctarank;" : "=r"(rank));
  return rank;
}

/// The number of blocks in the cluster.
__device__ __forceinline__ uint32_t cluster_size() {
  uint32_t size;
  asm("mov.u32 %0, %%cluster_nctarank;" : "=r"(size));
  return size;
}

/// Arrives at the cluster's barrier and releases this thread's writes. Every thread of the cluster
/// that has not exited takes part, and calls `cluster_wait` before it arrives again.
__device__ __forceinline__ void cluster_arrive() {
  asm volatile("barrier.cluster.arrive;" ::: "memory");
}

/// Arrives without releasing writes, which saves a device-wide memory fence. Enough after
/// `fence_mbarrier_init`, and to keep a block alive while others read its memory.
__device__ __forceinline__ void cluster_arrive_relaxed() {
  asm volatile("barrier.cluster.arrive.relaxed;" ::: "memory");
}

/// Blocks until the whole cluster has arrived, and acquires what it released.
__device__ __forceinline__ void cluster_wait() {
  asm volatile("barrier.cluster.wait;" ::: "memory");
}

/// `__syncthreads` for the cluster.
__device__ __forceinline__ void cluster_sync() {
  cluster_arrive();
  cluster_wait();
}

/// The shared address that has the same offset as `address`, in the block of the given rank.
__device__ __forceinline__ uint32_t mapa(uint32_t address, uint32_t rank) {
  uint32_t mapped;
  asm("mapa.shared::cluster.u32 %0, %1, %2;" : "=r"(mapped) : "r"(address), "r"(rank));
  return mapped;
}

/// The same for a pointer, which ordinary loads and stores can use while that block runs.
template <typename T>
__device__ __forceinline__ T* mapa(T* pointer, uint32_t rank) {
  T* mapped;
  asm("mapa.u64 %0, %1, %2;" : "=l"(mapped) : "l"(pointer), "r"(rank));
  return mapped;
}

}  // namespace subtile::ptx
