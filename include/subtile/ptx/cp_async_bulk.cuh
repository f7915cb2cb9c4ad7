#pragma once

// TMA, Hopper's tensor memory accelerator (sm_90). One thread starts a copy, which reports the
// bytes that it delivers to the mbarrier at shared address `barrier`.

#include <cstdint>

#include "subtile/ptx/cvta.cuh"

namespace subtile::ptx {

/// What L2 should do with the lines that a bulk copy reads. `kEvictFirst` suits data read once.
enum class L2Hint { kNone, kEvictFirst };

namespace detail {

__device__ __forceinline__ uint64_t evict_first_policy() {
  uint64_t policy;
  asm("createpolicy.fractional.L2::evict_first.b64 %0, 1.0;" : "=l"(policy));
  return policy;
}

}  // namespace detail

// Emits "cp.async.bulk<form> <operands>" with or without a cache policy, which is operand `slot`.
#define SUBTILE_BULK_COPY(form, operands, slot, ...)                                           \
  if (hint == L2Hint::kNone) {                                                                 \
    asm volatile("cp.async.bulk" form " " operands ";" ::__VA_ARGS__ : "memory");              \
  } else {                                                                                     \
    asm volatile("cp.async.bulk" form ".L2::cache_hint " operands ", " slot ";" ::__VA_ARGS__, \
                 "l"(detail::evict_first_policy())                                             \
                 : "memory");                                                                  \
  }
#define SUBTILE_TO_SHARED ".shared::cluster.global.mbarrier::complete_tx::bytes"

/// Copies `bytes` from global to shared memory. It and both addresses are multiples of 16.
__device__ __forceinline__ void cp_async_bulk(void* destination, const void* source, uint32_t bytes,
                                              uint32_t barrier, L2Hint hint = L2Hint::kNone) {
  SUBTILE_BULK_COPY(SUBTILE_TO_SHARED, "[%0], [%1], %2, [%3]", "%4",
                    "r"(shared_address(destination)), "l"(global_address(source)), "r"(bytes),
                    "r"(barrier));
}

// `extra` is what the multicast form adds between the barrier and the policy.
#define SUBTILE_TENSOR_COPY(suffix, extra)                                                        \
  static_assert(Rank == 2 || Rank == 3, "tensor copies have 2 or 3 dimensions");                  \
  const uint32_t to = shared_address(destination);                                                \
  if constexpr (Rank == 2) {                                                                      \
    SUBTILE_BULK_COPY(".tensor.2d" SUBTILE_TO_SHARED suffix, "[%0], [%1, {%4, %5}], [%2]" extra,  \
                      "%6", "r"(to), "l"(map), "r"(barrier), "h"(blocks), "r"(origin[1]),         \
                      "r"(origin[0]));                                                            \
  } else {                                                                                        \
    SUBTILE_BULK_COPY(".tensor.3d" SUBTILE_TO_SHARED suffix,                                      \
                      "[%0], [%1, {%4, %5, %6}], [%2]" extra, "%7", "r"(to), "l"(map),            \
                      "r"(barrier), "h"(blocks), "r"(origin[2]), "r"(origin[1]), "r"(origin[0])); \
  }

/// Copies the tile of the `CUtensorMap` at `map` that starts at `origin`, outermost index first.
template <int Rank>
__device__ __forceinline__ void cp_async_bulk_tensor(void* destination, const void* map,
                                                     const int (&origin)[Rank], uint32_t barrier,
                                                     L2Hint hint = L2Hint::kNone) {
  const uint16_t blocks = 0;  // Keeps the operands' numbers; the instruction does not name it.
  SUBTILE_TENSOR_COPY("", "");
}

/// The same, into each block of the cluster whose bit is set in `blocks`, at the same offsets.
template <int Rank>
__device__ __forceinline__ void cp_async_bulk_tensor_multicast(void* destination, const void* map,
                                                               const int (&origin)[Rank],
                                                               uint32_t barrier, uint16_t blocks,
                                                               L2Hint hint = L2Hint::kNone) {
  SUBTILE_TENSOR_COPY(".multicast::cluster", ", %3");
}

#undef SUBTILE_TENSOR_COPY
#undef SUBTILE_TO_SHARED
#undef SUBTILE_BULK_COPY

/// Starts to fetch the `CUtensorMap` at `map` into TMA's cache.
__device__ __forceinline__ void prefetch_tensormap(const void* map) {
  asm volatile("prefetch.tensormap [%0];" ::"l"(map) : "memory");
}

}  // namespace subtile::ptx
