#pragma once

// Moves 8x8 matrices of 16-bit elements between shared memory and a warp's registers. Lane 8i + r
// passes the 16-byte aligned address of row r of matrix i. Register i of lane 4r + c holds elements
// 2c and 2c + 1 of row r of matrix i or, transposed, of its column r.

#include <cstdint>

#include "subtile/core/array.hpp"
#include "subtile/ptx/cvta.cuh"

namespace subtile::ptx {

#define SUBTILE_LDMATRIX(form)                                                              \
  if constexpr (Count == 2) {                                                               \
    asm volatile("ldmatrix.sync.aligned.m8n8.x2" form ".shared.b16 {%0, %1}, [%2];"         \
                 : "=r"(r[0]), "=r"(r[1])                                                   \
                 : "r"(shared_address(row))                                                 \
                 : "memory");                                                               \
  } else {                                                                                  \
    asm volatile("ldmatrix.sync.aligned.m8n8.x4" form ".shared.b16 {%0, %1, %2, %3}, [%4];" \
                 : "=r"(r[0]), "=r"(r[1]), "=r"(r[2]), "=r"(r[3])                           \
                 : "r"(shared_address(row))                                                 \
                 : "memory");                                                               \
  }

#define SUBTILE_STMATRIX(form)                                                     \
  if constexpr (Count == 2) {                                                      \
    asm volatile("stmatrix.sync.aligned.m8n8.x2" form                              \
                 ".shared.b16 [%0], {%1, %2};" ::"r"(shared_address(row)),         \
                 "r"(r[0]), "r"(r[1])                                              \
                 : "memory");                                                      \
  } else {                                                                         \
    asm volatile("stmatrix.sync.aligned.m8n8.x4" form                              \
                 ".shared.b16 [%0], {%1, %2, %3, %4};" ::"r"(shared_address(row)), \
                 "r"(r[0]), "r"(r[1]), "r"(r[2]), "r"(r[3])                        \
                 : "memory");                                                      \
  }

/// Loads `Count` matrices, 2 or 4.
template <int Count, bool Transposed = false>
__device__ __forceinline__ Array<uint32_t, Count> ldmatrix(const void* row) {
  static_assert(Count == 2 || Count == 4, "ldmatrix loads 2 or 4 matrices");
  Array<uint32_t, Count> r;
  if constexpr (Transposed) {
    SUBTILE_LDMATRIX(".trans")
  } else {
    SUBTILE_LDMATRIX("")
  }
  return r;
}

/// Stores `Count` matrices, 2 or 4. sm_90.
template <int Count, bool Transposed = false>
__device__ __forceinline__ void stmatrix(void* row, const Array<uint32_t, Count>& r) {
  static_assert(Count == 2 || Count == 4, "stmatrix stores 2 or 4 matrices");
  if constexpr (Transposed) {
    SUBTILE_STMATRIX(".trans")
  } else {
    SUBTILE_STMATRIX("")
  }
}

#undef SUBTILE_LDMATRIX
#undef SUBTILE_STMATRIX

}  // namespace subtile::ptx
