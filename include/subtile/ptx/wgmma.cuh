#pragma once

// Warpgroup matrix products (sm_90a). All 128 threads of a warpgroup make each call together.

#include <cstdint>
#include <type_traits>

#include "subtile/core/array.hpp"
#include "subtile/core/narrow_float.hpp"

namespace subtile::ptx {

/// Orders earlier writes of accumulators and A fragments before the products that follow.
__device__ __forceinline__ void wgmma_fence() {
  asm volatile("wgmma.fence.sync.aligned;" ::: "memory");
}

/// Closes a group: the products started since the last commit.
__device__ __forceinline__ void wgmma_commit_group() {
  asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory");
}

/// Blocks until all but the newest `Pending` groups have finished.
template <int Pending>
__device__ __forceinline__ void wgmma_wait_group() {
  static_assert(Pending >= 0, "the number of pending groups cannot be negative");
  asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(Pending) : "memory");
}

// An asm statement must name each of up to 128 accumulator registers twice, as "%i" in its text and
// as an operand. SUBTILE_UP_TO_n(F) applies F to 1 ... n-1 to write both lists.
// clang-format off
#define SUBTILE_4(F, a, b, c, d) F(a) F(b) F(c) F(d)
#define SUBTILE_8(F, a, b, c, d, e, f, g, h) F(a) F(b) F(c) F(d) F(e) F(f) F(g) F(h)
#define SUBTILE_UP_TO_4(F) F(1) F(2) F(3)
#define SUBTILE_UP_TO_8(F) SUBTILE_UP_TO_4(F) SUBTILE_4(F, 4, 5, 6, 7)
#define SUBTILE_UP_TO_16(F) SUBTILE_UP_TO_8(F) SUBTILE_8(F, 8, 9, 10, 11, 12, 13, 14, 15)
#define SUBTILE_UP_TO_24(F) SUBTILE_UP_TO_16(F) SUBTILE_8(F, 16, 17, 18, 19, 20, 21, 22, 23)
#define SUBTILE_UP_TO_32(F) SUBTILE_UP_TO_24(F) SUBTILE_8(F, 24, 25, 26, 27, 28, 29, 30, 31)
#define SUBTILE_UP_TO_40(F) SUBTILE_UP_TO_32(F) SUBTILE_8(F, 32, 33, 34, 35, 36, 37, 38, 39)
#define SUBTILE_UP_TO_48(F) SUBTILE_UP_TO_40(F) SUBTILE_8(F, 40, 41, 42, 43, 44, 45, 46, 47)
#define SUBTILE_UP_TO_64(F) SUBTILE_UP_TO_48(F) \
  SUBTILE_8(F, 48, 49, 50, 51, 52, 53, 54, 55) SUBTILE_8(F, 56, 57, 58, 59, 60, 61, 62, 63)
#define SUBTILE_UP_TO_76(F) SUBTILE_UP_TO_64(F) \
  SUBTILE_8(F, 64, 65, 66, 67, 68, 69, 70, 71) SUBTILE_4(F, 72, 73, 74, 75)
#define SUBTILE_UP_TO_88(F) SUBTILE_UP_TO_76(F) \
  SUBTILE_8(F, 76, 77, 78, 79, 80, 81, 82, 83) SUBTILE_4(F, 84, 85, 86, 87)
#define SUBTILE_UP_TO_96(F) SUBTILE_UP_TO_88(F) SUBTILE_8(F, 88, 89, 90, 91, 92, 93, 94, 95)
#define SUBTILE_UP_TO_104(F) SUBTILE_UP_TO_96(F) SUBTILE_8(F, 96, 97, 98, 99, 100, 101, 102, 103)
#define SUBTILE_UP_TO_128(F) SUBTILE_UP_TO_104(F) \
  SUBTILE_8(F, 104, 105, 106, 107, 108, 109, 110, 111) \
  SUBTILE_8(F, 112, 113, 114, 115, 116, 117, 118, 119) \
  SUBTILE_8(F, 120, 121, 122, 123, 124, 125, 126, 127)
#define SUBTILE_NAME(i) ",%" #i
#define SUBTILE_FLOAT(i) , "+f"(d[i])
#define SUBTILE_INT(i) , "+r"(d[i])

// The inputs are numbered after the accumulators, so each width passes their numbers: four for A,
// of which the first is also the count of accumulators, then B, `accumulate` and `TransposedB`.
#define SUBTILE_WIDTH(n, a0, a1, a2, a3, b_at, flag, flip, form, TAIL, constraint, OPERAND) \
  if constexpr (N == n) {                                                                   \
    asm volatile("{ .reg .pred add; setp.ne.u32 add, %" #flag ", 0; "                       \
                 "wgmma.mma_async.sync.aligned.m64n" #n form                                \
                 " {%0" SUBTILE_UP_TO_##a0(SUBTILE_NAME) "}, "                              \
                 SUBTILE_A_TEXT(a0, a1, a2, a3) ", %" #b_at ", add" TAIL(flip) "; }"        \
                 : constraint(d[0]) SUBTILE_UP_TO_##a0(OPERAND)                             \
                 : SUBTILE_A_INPUTS, "l"(b), "r"(flag_value), "n"(int{TransposedB}));       \
  }

#define SUBTILE_WGMMA(TypeA, TypeB, TypeSum, ...)                                           \
  if constexpr (std::is_same_v<A, TypeA> && std::is_same_v<B, TypeB> &&                     \
                std::is_same_v<Sum, TypeSum>) {                                             \
    SUBTILE_WIDTH(8, 4, 5, 6, 7, 8, 9, 10, __VA_ARGS__)                                     \
    SUBTILE_WIDTH(16, 8, 9, 10, 11, 12, 13, 14, __VA_ARGS__)                                \
    SUBTILE_WIDTH(32, 16, 17, 18, 19, 20, 21, 22, __VA_ARGS__)                              \
    SUBTILE_WIDTH(48, 24, 25, 26, 27, 28, 29, 30, __VA_ARGS__)                              \
    SUBTILE_WIDTH(64, 32, 33, 34, 35, 36, 37, 38, __VA_ARGS__)                              \
    SUBTILE_WIDTH(80, 40, 41, 42, 43, 44, 45, 46, __VA_ARGS__)                              \
    SUBTILE_WIDTH(96, 48, 49, 50, 51, 52, 53, 54, __VA_ARGS__)                              \
    SUBTILE_WIDTH(128, 64, 65, 66, 67, 68, 69, 70, __VA_ARGS__)                             \
    SUBTILE_WIDTH(152, 76, 77, 78, 79, 80, 81, 82, __VA_ARGS__)                             \
    SUBTILE_WIDTH(176, 88, 89, 90, 91, 92, 93, 94, __VA_ARGS__)                             \
    SUBTILE_WIDTH(192, 96, 97, 98, 99, 100, 101, 102, __VA_ARGS__)                          \
    SUBTILE_WIDTH(208, 104, 105, 106, 107, 108, 109, 110, __VA_ARGS__)                      \
    SUBTILE_WIDTH(256, 128, 129, 130, 131, 132, 133, 134, __VA_ARGS__)                      \
  } else

// The tails say: negate neither operand, do not transpose an A in shared memory, and whether to
// transpose B. Each form has only some of these choices.
#define SUBTILE_INTEGER_TAIL(flip) ""
#define SUBTILE_FLOAT8_TAIL(flip) ", 1, 1"
#define SUBTILE_REGISTER_TAIL(flip) ", 1, 1, %" #flip
#define SUBTILE_SHARED_TAIL(flip) ", 1, 1, 0, %" #flip

namespace detail {

template <int N>
struct WgmmaWidth {
  static_assert(N == 8 || N == 16 || N == 32 || N == 48 || N == 64 || N == 80 || N == 96 ||
                N == 128 || N == 152 || N == 176 || N == 192 || N == 208 || N == 256,
                "wgmma has 8, 16, 32, 48, 64, 80, 96, 128, 152, 176, 192, 208 or 256 columns");
  static constexpr int kValue = N;
};

}  // namespace detail

#define SUBTILE_A_TEXT(a0, a1, a2, a3) "{%" #a0 ",%" #a1 ",%" #a2 ",%" #a3 "}"
#define SUBTILE_A_INPUTS "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3])

/// Starts d = a * b, plus the old d if `accumulate`, on raw registers and a raw descriptor:
/// m64nNk16 for 16-bit `A` and `B`, m64nNk32 for 8-bit ones. B's tile has k contiguous or, if
/// `TransposedB`, its columns. `subtile::wgmma` is the typed form.
template <typename A, typename B, int N, typename Sum, bool TransposedB = false>
__device__ __forceinline__ void wgmma(Array<Sum, N / 2>& d, const Array<uint32_t, 4>& a, uint64_t b,
                                      bool accumulate) {
  static_assert(detail::WgmmaWidth<N>::kValue != 152 || !std::is_integral_v<Sum>,
                "an integer wgmma cannot have 152 columns");
  static_assert(!TransposedB || sizeof(B) == 2, "wgmma transposes only 16-bit elements");
  const uint32_t flag_value = accumulate;
  SUBTILE_WGMMA(half_t, half_t, float, "k16.f32.f16.f16", SUBTILE_REGISTER_TAIL, "+f",
                SUBTILE_FLOAT)
  SUBTILE_WGMMA(bfloat16_t, bfloat16_t, float, "k16.f32.bf16.bf16", SUBTILE_REGISTER_TAIL, "+f",
                SUBTILE_FLOAT)
  SUBTILE_WGMMA(float_e4m3_t, float_e4m3_t, float, "k32.f32.e4m3.e4m3", SUBTILE_FLOAT8_TAIL, "+f",
                SUBTILE_FLOAT)
  SUBTILE_WGMMA(int8_t, int8_t, int32_t, "k32.s32.s8.s8", SUBTILE_INTEGER_TAIL, "+r", SUBTILE_INT)
  SUBTILE_WGMMA(uint8_t, int8_t, int32_t, "k32.s32.u8.s8", SUBTILE_INTEGER_TAIL, "+r", SUBTILE_INT)
  static_assert(sizeof(A) == 0,
                "wgmma multiplies half_t, bfloat16_t or float_e4m3_t by the same type into float, "
                "and int8_t or uint8_t by int8_t into int32_t");
}

#undef SUBTILE_A_INPUTS
#undef SUBTILE_A_TEXT
// The three constants keep the later inputs' numbers; the instruction does not name them.
#define SUBTILE_A_TEXT(a0, a1, a2, a3) "%" #a0
#define SUBTILE_A_INPUTS "l"(a), "n"(0), "n"(0), "n"(0)

/// The same with a descriptor for A too, whose tile has 64 rows with k contiguous.
template <typename A, typename B, int N, typename Sum, bool TransposedB = false>
__device__ __forceinline__ void wgmma(Array<Sum, N / 2>& d, uint64_t a, uint64_t b,
                                      bool accumulate) {
  static_assert(detail::WgmmaWidth<N>::kValue == N);
  const uint32_t flag_value = accumulate;
  SUBTILE_WGMMA(half_t, half_t, float, "k16.f32.f16.f16", SUBTILE_SHARED_TAIL, "+f", SUBTILE_FLOAT)
  SUBTILE_WGMMA(bfloat16_t, bfloat16_t, float, "k16.f32.bf16.bf16", SUBTILE_SHARED_TAIL, "+f",
                SUBTILE_FLOAT)
  static_assert(sizeof(A) == 0,
                "with A in shared memory, wgmma multiplies half_t or bfloat16_t by the same type");
}
// clang-format on

#undef SUBTILE_A_INPUTS
#undef SUBTILE_A_TEXT
#undef SUBTILE_SHARED_TAIL
#undef SUBTILE_REGISTER_TAIL
#undef SUBTILE_FLOAT8_TAIL
#undef SUBTILE_INTEGER_TAIL
#undef SUBTILE_WGMMA
#undef SUBTILE_WIDTH
#undef SUBTILE_INT
#undef SUBTILE_FLOAT
#undef SUBTILE_NAME
#undef SUBTILE_UP_TO_128
#undef SUBTILE_UP_TO_104
#undef SUBTILE_UP_TO_96
#undef SUBTILE_UP_TO_88
#undef SUBTILE_UP_TO_76
#undef SUBTILE_UP_TO_64
#undef SUBTILE_UP_TO_48
#undef SUBTILE_UP_TO_40
#undef SUBTILE_UP_TO_32
#undef SUBTILE_UP_TO_24
#undef SUBTILE_UP_TO_16
#undef SUBTILE_UP_TO_8
#undef SUBTILE_UP_TO_4
#undef SUBTILE_4
#undef SUBTILE_8

}  // namespace subtile::ptx
