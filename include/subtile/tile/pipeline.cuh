#pragma once

#include "subtile/ptx/cp_async.cuh"

namespace subtile {

/// One thread's queue of copies, in stages that land in order. The hardware keeps the state, so all
/// of a thread's `Pipeline` objects are the same queue. A wait covers the caller's own copies only:
/// follow it with `__syncwarp` or `__syncthreads` before reading what other threads copied.
struct Pipeline {
  /// Closes a stage: the copies since the last commit. An empty stage counts too, so a mainloop
  /// commits on every turn, even after its input has run out.
  __device__ __forceinline__ void commit() const { ptx::cp_async_commit_group(); }

  /// Blocks until all but the newest `Pending` committed stages have landed.
  template <int Pending = 0>
  __device__ __forceinline__ void wait() const {
    ptx::cp_async_wait_group<Pending>();
  }
};

}  // namespace subtile
