#pragma once

#include <cstdint>
#include <type_traits>

#include "subtile/core/array.hpp"
#include "subtile/core/narrow_float.hpp"

namespace subtile::ptx {

#define SUBTILE_MMA(TypeA, TypeB, TypeSum, form, constraint)                              \
  if constexpr (std::is_same_v<A, TypeA> && std::is_same_v<B, TypeB> &&                   \
                std::is_same_v<Sum, TypeSum>) {                                           \
    asm("mma.sync.aligned." form " {%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9}, {%0,%1,%2,%3};" \
        : constraint(d[0]), constraint(d[1]), constraint(d[2]), constraint(d[3])          \
        : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b[0]), "r"(b[1]));              \
  } else

/// One warp's d += a * b on raw registers: m16n8k16 for 16-bit elements `A` and `B`, m16n8k32 for
/// 8-bit ones. `subtile::mma` is the typed form.
template <typename A, typename B, typename Sum>
__device__ __forceinline__ void mma(Array<Sum, 4>& d, const Array<uint32_t, 4>& a,
                                    const Array<uint32_t, 2>& b) {
  // clang-format off
  SUBTILE_MMA(half_t, half_t, float, "m16n8k16.row.col.f32.f16.f16.f32", "+f")
  SUBTILE_MMA(bfloat16_t, bfloat16_t, float, "m16n8k16.row.col.f32.bf16.bf16.f32", "+f")
  SUBTILE_MMA(int8_t, int8_t, int32_t, "m16n8k32.row.col.s32.s8.s8.s32", "+r")
  SUBTILE_MMA(uint8_t, int8_t, int32_t, "m16n8k32.row.col.s32.u8.s8.s32", "+r")
  static_assert(sizeof(A) == 0,
                "mma multiplies half_t by half_t or bfloat16_t by bfloat16_t into float, "
                "and int8_t or uint8_t by int8_t into int32_t");
  // clang-format on
}

#undef SUBTILE_MMA

}  // namespace subtile::ptx
