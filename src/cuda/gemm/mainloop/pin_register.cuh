#pragma once

#include <cstddef>

#include <subtile/ptx/cvta.cuh>

namespace subtile::cuda {

/// `value`, which a mainloop then keeps in a register. ptxas would rather work a lane's offsets out
/// again in each iteration, but it cannot see through a shuffle. The whole warp calls this
/// together.
__device__ inline unsigned pin_register(unsigned value) {
  return __shfl_sync(~0U, value, threadIdx.x);
}

/// An address in global memory, which nvcc then adds a lane's offsets to as they are. It would
/// rather mix those into the address's own terms, and so work them out again in each iteration.
__device__ inline const std::byte* pin_global(const std::byte* address) {
  asm("" : "+l"(address));
  __builtin_assume(__isGlobal(address));
  return address;
}

__device__ inline std::byte* shared_pointer(std::uint32_t address) {
  return static_cast<std::byte*>(__cvta_shared_to_generic(address));
}

/// `pin_register` for an address in shared memory, which comes from a special register that is slow
/// to read. All lanes give the same one.
template <class T>
__device__ inline T* pin_shared(T* shared) {
  return reinterpret_cast<T*>(shared_pointer(__shfl_sync(~0U, ptx::shared_address(shared), 0)));
}

}  // namespace subtile::cuda
