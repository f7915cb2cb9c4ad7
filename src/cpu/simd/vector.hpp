#pragma once

#include <cstdint>

// The compiler's flags choose the instruction set, and SUBTILE_CPU_LEVEL names the namespace that
// keeps this build of the kernels apart from the others.
#ifndef SUBTILE_CPU_LEVEL
#define SUBTILE_CPU_LEVEL portable
#endif
#define SUBTILE_CPU_QUOTE(name) #name
#define SUBTILE_CPU_NAME_OF(level) SUBTILE_CPU_QUOTE(level)
#define SUBTILE_CPU_LEVEL_NAME SUBTILE_CPU_NAME_OF(SUBTILE_CPU_LEVEL)

#if defined(__AVX512BW__) && defined(__AVX512VNNI__)
#define SUBTILE_CPU_AVX512
#define SUBTILE_CPU_VECTOR_BYTES 64
#elif defined(__AVX2__) && defined(__FMA__) && defined(__F16C__)
#define SUBTILE_CPU_AVX2
#define SUBTILE_CPU_VECTOR_BYTES 32
#elif defined(__aarch64__) && defined(__ARM_FEATURE_DOTPROD)
#define SUBTILE_CPU_NEON
#define SUBTILE_CPU_VECTOR_BYTES 16
#else
#define SUBTILE_CPU_PORTABLE
#define SUBTILE_CPU_VECTOR_BYTES 16
#endif

/// Arrays of vectors stay in registers only if every function that takes them is inlined and every
/// loop over them unrolled.
#define SUBTILE_CPU_INLINE [[gnu::always_inline]] inline
#define SUBTILE_CPU_UNROLL _Pragma("GCC unroll 16")

namespace subtile::cpu::SUBTILE_CPU_LEVEL {

// The compiler's own vectors, which have all of C++'s operators on every target.
using Floats = float __attribute__((vector_size(SUBTILE_CPU_VECTOR_BYTES)));
using Ints = std::int32_t __attribute__((vector_size(SUBTILE_CPU_VECTOR_BYTES)));
using Words = std::uint32_t __attribute__((vector_size(SUBTILE_CPU_VECTOR_BYTES)));
using Shorts = std::uint16_t __attribute__((vector_size(SUBTILE_CPU_VECTOR_BYTES)));
using Bytes = std::uint8_t __attribute__((vector_size(SUBTILE_CPU_VECTOR_BYTES)));

inline constexpr int kLanes = sizeof(Floats) / sizeof(float);

template <class To, class From>
SUBTILE_CPU_INLINE To as(From from) {
  return __builtin_bit_cast(To, from);
}

template <class Value>
SUBTILE_CPU_INLINE Value load(const void* source) {
  Value value;
  __builtin_memcpy(&value, source, sizeof value);
  return value;
}

template <class Value>
SUBTILE_CPU_INLINE void store(void* target, Value value) {
  __builtin_memcpy(target, &value, sizeof value);
}

/// The same value, for no instruction, but the compiler knows nothing about it.
template <class Vector>
SUBTILE_CPU_INLINE Vector opaque(Vector vector) {
#if defined(__x86_64__)
  asm("" : "+v"(vector));
#elif defined(__aarch64__)
  asm("" : "+w"(vector));
#else
  asm("" : "+m"(vector));
#endif
  return vector;
}

// Subtracting zero changes no float, not even -0, so the compiler drops it.
SUBTILE_CPU_INLINE Floats broadcast(float value) { return value - Floats{}; }
SUBTILE_CPU_INLINE Words broadcast(std::uint32_t value) { return value - Words{}; }

/// Reads each lane as a signed integer.
SUBTILE_CPU_INLINE Floats to_floats(Words words) {
  return __builtin_convertvector(as<Ints>(words), Floats);
}

/// Decodes a small float from the low bits of each lane, all but its infinities and NaNs.
template <int kExponentBits, int kMantissaBits>
SUBTILE_CPU_INLINE Floats decode_finite(Words codes) {
  constexpr int kSignBit = kExponentBits + kMantissaBits;
  constexpr int kBias = (1 << (kExponentBits - 1)) - 1;
  constexpr float kSmallest = 1.0F / (1 << (kBias - 1 + kMantissaBits));
  const Words magnitude = codes & ((1U << kSignBit) - 1);
  const Words normal = (magnitude << (23 - kMantissaBits)) + ((127U - kBias) << 23);
  const auto subnormal = as<Words>(to_floats(magnitude) * kSmallest);
  return as<Floats>((as<Ints>(magnitude) < (1 << kMantissaBits) ? subnormal : normal) |
                    codes >> kSignBit << 31);
}

/// Decodes an f16 from the low bits of each lane.
SUBTILE_CPU_INLINE Floats decode_f16(Words codes) {
  const auto is_special = as<Words>((codes & 0x7C00) == 0x7C00);
  return as<Floats>(as<Words>(decode_finite<5, 10>(codes)) | (is_special & 0x7F800000));
}

}  // namespace subtile::cpu::SUBTILE_CPU_LEVEL
