#pragma once

#include <cstdint>

#include "subtile/tile/barrier.cuh"
#include "subtile/tile/ring_cursor.hpp"

namespace subtile {

/// The two barriers of one stage of a `Ring`; they live in shared memory.
struct StageBarriers {
  Barrier full;   ///< Producers arrive, consumers wait.
  Barrier empty;  ///< Consumers arrive, producers wait.
};

/// Hands stages of shared memory from producer threads to consumer threads and back. It is a view
/// of the barriers, which each thread makes for itself; the buffers are the caller's.
///
///     producer: acquire, then announce and copy (sm_90) or copy and commit, then advance
///     consumer: wait, read, release, advance
class Ring {
 public:
  /// Views `barriers[0 ... stages - 1]`.
  __device__ __forceinline__ Ring(StageBarriers* barriers, uint32_t stages)
      : barriers_(barriers), stages_(stages) {}

  /// Sets every stage to empty. `producers` counts the `announce` and `commit` calls that fill a
  /// stage, `consumers` the `release` calls that free it. All of `group` call this; the block (or
  /// the cluster, if blocks release each other's stages) then synchronises.
  template <typename Group>
  __device__ __forceinline__ void init(const Group& group, uint32_t producers,
                                       uint32_t consumers) const {
#pragma unroll 1
    for (uint32_t stage = group.thread_rank(); stage < stages_; stage += group.size()) {
      barriers_[stage].full.init(producers);
      barriers_[stage].empty.init(consumers);
      fence_barrier_init();
    }
  }

  /// The number of stages.
  __device__ __forceinline__ uint32_t stages() const { return stages_; }

  /// Moves `cursor` to the next stage.
  __device__ __forceinline__ void advance(RingCursor& cursor) const { cursor.advance(stages_); }

  /// Producer: blocks until the stage is free, which on the first lap it is.
  __device__ __forceinline__ void acquire(RingCursor at) const {
    barriers_[at.stage].empty.wait(at.phase ^ 1);
  }

  /// Producer: says that the stage is full once copies have delivered `bytes`. sm_90.
  __device__ __forceinline__ AnnouncedBytes announce(RingCursor at, uint32_t bytes) const {
    return full(at).arrive_and_expect_bytes(bytes);
  }

  /// Producer: what `announce` returned for this stage, for a second cursor that trails the first.
  __device__ __forceinline__ AnnouncedBytes announced(RingCursor at) const {
    return {full(at).address()};
  }

  /// Producer: the barrier to give `memcpy_async` when the stage's bytes are not announced.
  __device__ __forceinline__ Barrier& full(RingCursor at) const { return barriers_[at.stage].full; }

  /// Producer: says that this thread has made its writes and started its copies.
  __device__ __forceinline__ void commit(RingCursor at) const { full(at).arrive(); }

  /// Consumer: blocks until the stage is full.
  __device__ __forceinline__ void wait(RingCursor at) const { full(at).wait(at.phase); }

  /// Consumer: says that the stage has been read. A lane that speaks for its warp does so after
  /// `__syncwarp` or another warp-wide instruction that follows the reads.
  __device__ __forceinline__ void release(RingCursor at) const {
    barriers_[at.stage].empty.arrive();
  }

  /// Consumer: says so to the cluster's block `rank`, whose producer multicasts into this one. That
  /// block must outlive the call. sm_90.
  __device__ __forceinline__ void release_in_block(RingCursor at, uint32_t rank) const {
    barriers_[at.stage].empty.arrive_in_block(rank);
  }

 private:
  StageBarriers* barriers_;
  uint32_t stages_;
};

}  // namespace subtile
