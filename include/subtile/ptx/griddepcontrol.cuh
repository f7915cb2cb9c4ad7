#pragma once

// Overlapped (programmatic dependent) launch. Both calls are nothing in code compiled for less than
// sm_90, even when a newer card runs its PTX: never launch such code with overlap allowed.

#include "subtile/ptx/target.cuh"

namespace subtile::ptx {

/// Lets the stream's next kernel start once every block of this one has called this or exited.
__device__ __forceinline__ void griddepcontrol_launch_dependents() {
  if constexpr (kHasSm90) asm volatile("griddepcontrol.launch_dependents;");
}

/// Blocks until the stream's previous kernel has ended and its writes are visible.
__device__ __forceinline__ void griddepcontrol_wait() {
  if constexpr (kHasSm90) asm volatile("griddepcontrol.wait;" ::: "memory");
}

}  // namespace subtile::ptx
