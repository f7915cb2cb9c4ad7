#pragma once

#include <cstdint>

namespace subtile::ptx {

/// The 32-bit address by which instructions name `pointer`, which must point into shared memory.
__device__ __forceinline__ uint32_t shared_address(const void* pointer) {
  return static_cast<uint32_t>(__cvta_generic_to_shared(pointer));
}

/// The address by which instructions name `pointer`, which must point into global memory.
__device__ __forceinline__ uint64_t global_address(const void* pointer) {
  return __cvta_generic_to_global(pointer);
}

}  // namespace subtile::ptx
