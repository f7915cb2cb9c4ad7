#pragma once

// Two 16-bit floats in one register, and the packed arithmetic on them. Each operation rounds
// once, to nearest even, keeps subnormals, and is never fused with its neighbours, so host and
// device agree to the bit.

#include <cstdint>
#include <type_traits>

#include "subtile/core/array.hpp"
#include "subtile/core/bit_cast.hpp"
#include "subtile/core/host_device.hpp"
#include "subtile/core/narrow_float.hpp"

namespace subtile {
namespace detail {

template <typename T>
inline constexpr bool kIsHalf = std::is_same_v<T, half_t>;

template <typename T>
inline constexpr bool kIsPairElement = kIsHalf<T> || std::is_same_v<T, bfloat16_t>;

SUBTILE_HOST_DEVICE constexpr std::uint32_t in_both_halves(std::uint32_t half) {
  return half << 16 | half;
}

}  // namespace detail

/// Two `half_t` or two `bfloat16_t`. Element 0 is the low half of the register.
template <typename T>
using Pair = Array<T, 2>;

/// The pair that a register holds.
template <typename T>
SUBTILE_HOST_DEVICE constexpr Pair<T> pair_from_bits(std::uint32_t word) {
  static_assert(detail::kIsPairElement<T>, "a Pair holds half_t or bfloat16_t");
  if (!detail::at_run_time()) return {T::from_bits(word), T::from_bits(word >> 16)};
  Pair<T> pair{};
  *pair.raw_data() = word;
  return pair;
}

/// The register that holds a pair.
template <typename T>
SUBTILE_HOST_DEVICE constexpr std::uint32_t pair_bits(Pair<T> pair) {
  static_assert(detail::kIsPairElement<T>, "a Pair holds half_t or bfloat16_t");
  if (!detail::at_run_time()) return std::uint32_t{pair[1].bits()} << 16 | pair[0].bits();
  return *pair.raw_data();
}

namespace detail {

// The product is exact in a double, but the sum need not be. It is rounded to odd, with the error
// from Knuth's two-sum, so that the rounding to T is the only one that shows.
template <typename T>
SUBTILE_HOST_DEVICE constexpr T fma_rounded_once(T a, T b, T c) {
  const double product = static_cast<double>(a) * static_cast<double>(b);
  const double addend = c;
  const double sum = product + addend;
  const double addend_kept = sum - product;
  const double error = (product - (sum - addend_kept)) + (addend - addend_kept);
  if (!(error < 0 || error > 0)) return T(sum);
  const bool rounded_outward = (error < 0) == (sum > 0);
  return T(bit_cast<double>((bit_cast<std::uint64_t>(sum) - (rounded_outward ? 1 : 0)) | 1));
}

#ifdef __CUDA_ARCH__
template <typename T>
inline constexpr bool kHasPackedFma = kIsHalf<T> || __CUDA_ARCH__ >= 800;

// Before sm_90, bfloat16 has only the fma.
template <typename T>
inline constexpr bool kHasPackedAdd = kIsHalf<T> || __CUDA_ARCH__ >= 900;

#define SUBTILE_PACKED_INSTRUCTION(name)                                    \
  template <typename T>                                                     \
  __device__ Pair<T> name##_instruction(Pair<T> a, Pair<T> b) {             \
    std::uint32_t word = pair_bits(a);                                      \
    if constexpr (kIsHalf<T>) {                                             \
      asm(#name ".rn.f16x2 %0, %0, %1;" : "+r"(word) : "r"(pair_bits(b)));  \
    } else {                                                                \
      asm(#name ".rn.bf16x2 %0, %0, %1;" : "+r"(word) : "r"(pair_bits(b))); \
    }                                                                       \
    return pair_from_bits<T>(word);                                         \
  }
SUBTILE_PACKED_INSTRUCTION(add)
SUBTILE_PACKED_INSTRUCTION(sub)
SUBTILE_PACKED_INSTRUCTION(mul)
#undef SUBTILE_PACKED_INSTRUCTION

template <typename T>
__device__ Pair<T> fma_instruction(Pair<T> a, Pair<T> b, Pair<T> c) {
  std::uint32_t word = pair_bits(a);
  if constexpr (kIsHalf<T>) {
    asm("fma.rn.f16x2 %0, %0, %1, %2;" : "+r"(word) : "r"(pair_bits(b)), "r"(pair_bits(c)));
  } else {
    asm("fma.rn.bf16x2 %0, %0, %1, %2;" : "+r"(word) : "r"(pair_bits(b)), "r"(pair_bits(c)));
  }
  return pair_from_bits<T>(word);
}

template <typename T>
__device__ Pair<T> pack_instruction(float low, float high) {
  std::uint32_t word;
  if constexpr (kIsHalf<T>) {
    asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(word) : "f"(high), "f"(low));
  } else {
    asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(word) : "f"(high), "f"(low));
  }
  return pair_from_bits<T>(word);
}

// ptxas folds this form, unlike a `prmt`, into the operand of the packed instruction that follows.
template <int Element>
__device__ std::uint32_t broadcast_instruction(std::uint32_t word) {
  std::uint16_t halves[2];
  asm("mov.b32 {%0, %1}, %2;" : "=h"(halves[0]), "=h"(halves[1]) : "r"(word));
  asm("mov.b32 %0, {%1, %1};" : "=r"(word) : "h"(halves[Element]));
  return word;
}
#endif

template <int Element, typename T>
SUBTILE_HOST_DEVICE constexpr Pair<T> broadcast(Pair<T> pair) {
#ifdef __CUDA_ARCH__
  if (at_run_time()) return pair_from_bits<T>(broadcast_instruction<Element>(pair_bits(pair)));
#endif
  return {pair[Element], pair[Element]};
}

// Twice Numerator * 2^Exponent, folded at compile time: a `cvt` in inline assembly would not be.
template <typename T, int Numerator, int Exponent = 0>
SUBTILE_HOST_DEVICE constexpr Pair<T> constant_pair() {
  constexpr std::uint32_t kBits = in_both_halves(T(Numerator * power_of_two(Exponent)).bits());
  return pair_from_bits<T>(kBits);
}

}  // namespace detail

/// Two floats, each rounded to nearest even.
template <typename T>
SUBTILE_HOST_DEVICE constexpr Pair<T> pack_pair(float low, float high) {
#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 800
  if (detail::at_run_time()) return detail::pack_instruction<T>(low, high);
#endif
  return pair_from_bits<T>(std::uint32_t{T(high).bits()} << 16 | T(low).bits());
}

/// Element 0, twice.
template <typename T>
SUBTILE_HOST_DEVICE constexpr Pair<T> broadcast_low(Pair<T> pair) {
  return detail::broadcast<0>(pair);
}

/// Element 1, twice.
template <typename T>
SUBTILE_HOST_DEVICE constexpr Pair<T> broadcast_high(Pair<T> pair) {
  return detail::broadcast<1>(pair);
}

/// a * b + c.
template <typename T>
SUBTILE_HOST_DEVICE constexpr Pair<T> fma(Pair<T> a, Pair<T> b, Pair<T> c) {
  static_assert(detail::kIsPairElement<T>, "a Pair holds half_t or bfloat16_t");
#ifdef __CUDA_ARCH__
  if constexpr (detail::kHasPackedFma<T>) {
    if (detail::at_run_time()) return detail::fma_instruction(a, b, c);
  }
#endif
  return {detail::fma_rounded_once(a[0], b[0], c[0]), detail::fma_rounded_once(a[1], b[1], c[1])};
}

/// a + b.
template <typename T>
SUBTILE_HOST_DEVICE constexpr Pair<T> add(Pair<T> a, Pair<T> b) {
#ifdef __CUDA_ARCH__
  if constexpr (detail::kHasPackedAdd<T>) {
    if (detail::at_run_time()) return detail::add_instruction(a, b);
  }
#endif
  return fma(a, detail::constant_pair<T, 1>(), b);
}

/// a - b.
template <typename T>
SUBTILE_HOST_DEVICE constexpr Pair<T> subtract(Pair<T> a, Pair<T> b) {
#ifdef __CUDA_ARCH__
  if constexpr (detail::kHasPackedAdd<T>) {
    if (detail::at_run_time()) return detail::sub_instruction(a, b);
  }
#endif
  return fma(b, detail::constant_pair<T, -1>(), a);
}

/// a * b.
template <typename T>
SUBTILE_HOST_DEVICE constexpr Pair<T> multiply(Pair<T> a, Pair<T> b) {
#ifdef __CUDA_ARCH__
  if constexpr (detail::kHasPackedAdd<T>) {
    if (detail::at_run_time()) return detail::mul_instruction(a, b);
  }
#endif
  // Adding +0 would turn a product of -0 into +0.
  constexpr std::uint32_t kNegativeZeros = 0x80008000;
  return fma(a, b, pair_from_bits<T>(kNegativeZeros));
}

}  // namespace subtile
