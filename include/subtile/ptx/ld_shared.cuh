#pragma once

#include <cstdint>

#include "subtile/core/array.hpp"
#include "subtile/ptx/cvta.cuh"

namespace subtile::ptx {

/// Loads 2 or 4 words from shared memory in one instruction, which the compiler can neither split
/// nor move. The address is a multiple of their size.
template <int Count>
__device__ __forceinline__ Array<uint32_t, Count> ld_shared(const void* source) {
  static_assert(Count == 2 || Count == 4, "ld_shared loads 2 or 4 words");
  Array<uint32_t, Count> words;
  if constexpr (Count == 2) {
    asm volatile("ld.shared.v2.b32 {%0, %1}, [%2];"
                 : "=r"(words[0]), "=r"(words[1])
                 : "r"(shared_address(source))
                 : "memory");
  } else {
    asm volatile("ld.shared.v4.b32 {%0, %1, %2, %3}, [%4];"
                 : "=r"(words[0]), "=r"(words[1]), "=r"(words[2]), "=r"(words[3])
                 : "r"(shared_address(source))
                 : "memory");
  }
  return words;
}

}  // namespace subtile::ptx
