#pragma once

#include <cstdint>

#include "subtile/core/assert.hpp"
#include "subtile/ptx/cluster.cuh"
#include "subtile/ptx/cvta.cuh"
#include "subtile/ptx/fence.cuh"
#include "subtile/ptx/mbarrier.cuh"

namespace subtile {

/// Stands for a barrier phase that has been told how many bytes will come, so that the copies which
/// take it need no bookkeeping of their own. Their sizes must add up to exactly that number.
struct AnnouncedBytes {
  /// As `Barrier::address` gives it.
  uint32_t barrier_address;
};

/// A hardware barrier in shared memory that counts both arrivals and copies. A phase ends when all
/// its arrivals are in and all the copies tied to it have landed; the next one starts at once.
/// Writes made before an arrival, and the copies, are visible to whoever waits for that phase.
class Barrier {
 public:
  /// Names the phase that a thread arrived in.
  struct Token {
    uint64_t state;
  };

  /// Leaves it unset, so that it can be `__shared__`. See `init`.
  Barrier() = default;
  Barrier(const Barrier&) = delete;
  Barrier& operator=(const Barrier&) = delete;

  /// Starts phase 0, with `arrivals` arrivals a phase. One thread calls this and then
  /// `fence_barrier_init`; the block (or the cluster) synchronises before anyone else uses it.
  __device__ __forceinline__ void init(uint32_t arrivals) {
    SUBTILE_ASSERT(__isShared(this), "a Barrier must be in shared memory");
    SUBTILE_ASSERT(arrivals >= 1 && arrivals < (1 << 20),
                   "a Barrier counts 1 to 2^20 - 1 arrivals");
    ptx::mbarrier_init(address(), arrivals);
  }

  /// Arrives once, without blocking.
  __device__ __forceinline__ Token arrive() { return {ptx::mbarrier_arrive(address())}; }

  /// Arrives at this barrier's twin in the cluster's block `rank`, which must still be running. It
  /// says "I have finished reading" and does not publish this thread's writes there. sm_90.
  __device__ __forceinline__ void arrive_in_block(uint32_t rank) {
    ptx::mbarrier_arrive_cluster(ptx::mapa(address(), rank));
  }

  /// Arrives once and holds the phase open until bulk and tile copies have delivered `bytes`.
  /// sm_90.
  __device__ __forceinline__ AnnouncedBytes arrive_and_expect_bytes(uint32_t bytes) {
    ptx::mbarrier_arrive_expect_tx(address(), bytes);
    return {address()};
  }

  /// Blocks until the phase with this parity (0 for phases 0, 2, ...) has ended. It must be the
  /// current phase or the one before; on a fresh barrier, parity 1 counts as ended.
  __device__ __forceinline__ void wait(uint32_t parity) const {
    ptx::mbarrier_wait_parity(address(), parity);
  }

  /// Blocks until the phase that `token` came from has ended.
  __device__ __forceinline__ void wait(Token token) const {
    ptx::mbarrier_wait(address(), token.state);
  }

  /// Arrives once and blocks until the phase has ended.
  __device__ __forceinline__ void arrive_and_wait() { wait(arrive()); }

  /// The operand for the instructions in `subtile::ptx`.
  __device__ __forceinline__ uint32_t address() const { return ptx::shared_address(&state_); }

 private:
  uint64_t state_;
};

/// Makes the barriers that this thread initialised visible to TMA and, after the next
/// cluster barrier, to other blocks. Nothing below sm_90.
__device__ __forceinline__ void fence_barrier_init() {
  ptx::fence_mbarrier_init();
  ptx::fence_proxy_async_shared();
}

}  // namespace subtile
