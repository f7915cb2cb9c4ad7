#pragma once

#include "cpu/simd/dot_sums.hpp"

#ifdef SUBTILE_CPU_AVX512
// GCC 12 takes the "undefined" vectors inside its own intrinsics for a mistake.
#pragma GCC diagnostic push
#pragma GCC diagnostic ignored "-Wuninitialized"
#ifndef __clang__
#pragma GCC diagnostic ignored "-Wmaybe-uninitialized"
#endif
#include <immintrin.h>
#pragma GCC diagnostic pop

#include "cpu/simd/x86_words.hpp"

namespace subtile::cpu::SUBTILE_CPU_LEVEL {

inline constexpr Tile kIntegerTile{.rows = 6, .vectors = 2};
inline constexpr Tile kRealTile{.rows = 12, .vectors = 2};
inline constexpr DotLimits kDotLimits{};

SUBTILE_CPU_INLINE Floats multiply_add(Floats a, Floats b, Floats c) {
  return _mm512_fmadd_ps(a, b, c);
}

SUBTILE_CPU_INLINE Words load_int8(const void* source) {
  return as<Words>(_mm512_cvtepi8_epi32(load<__m128i>(source)));
}
SUBTILE_CPU_INLINE Words load_uint8(const void* source) {
  return as<Words>(_mm512_cvtepu8_epi32(load<__m128i>(source)));
}
SUBTILE_CPU_INLINE Words load_uint16(const void* source) {
  return as<Words>(_mm512_cvtepu16_epi32(load<__m256i>(source)));
}
SUBTILE_CPU_INLINE Floats load_f16(const void* source) {
  return _mm512_cvtph_ps(load<__m256i>(source));
}

SUBTILE_CPU_INLINE void store_int8(void* target, Words words) {
  store(target, _mm512_cvtepi32_epi8(as<__m512i>(words)));
}
SUBTILE_CPU_INLINE void store_uint16(void* target, Words words) {
  store(target, _mm512_cvtepi32_epi16(as<__m512i>(words)));
}
SUBTILE_CPU_INLINE void store_f16(void* target, Floats values) {
  store(target, _mm512_cvtps_ph(values, _MM_FROUND_TO_NEAREST_INT));
}

template <class Word>
SUBTILE_CPU_INLINE Words make_words(const Word& word) {
  const __m512i low = _mm512_castsi256_si512(eight_words(word, 0));
  return as<Words>(_mm512_inserti64x4(low, eight_words(word, kLanes / 2), 1));
}

SUBTILE_CPU_INLINE Words byte_of(Words words, int index) {
  if (index == 0) return words & 0xFF;
  if (index == 3) return words >> 24;
  const Words picks = as<Words>(_mm512_set4_epi32(12, 8, 4, 0)) + (0x80808000 + index);
  return as<Words>(_mm512_shuffle_epi8(as<__m512i>(words), as<__m512i>(picks)));
}

struct ByteTable {
  SUBTILE_CPU_INLINE explicit ByteTable(const std::uint8_t* table)
      : entries(_mm512_broadcast_i32x4(load<__m128i>(table))) {}
  SUBTILE_CPU_INLINE Words operator()(Words codes) const {
    return as<Words>(_mm512_shuffle_epi8(entries, as<__m512i>(codes)));
  }
  __m512i entries;
};

struct RealTable {
  SUBTILE_CPU_INLINE explicit RealTable(const float* table) : entries(load<Floats>(table)) {}
  SUBTILE_CPU_INLINE Floats operator()(Words codes) const {
    return _mm512_permutexvar_ps(as<__m512i>(codes), entries);
  }
  Floats entries;
};

struct BiasedDot : LiftedSums {
  /// With the intrinsic, GCC copies sums from register to register.
  SUBTILE_CPU_INLINE static Words add(Words sums, Words bytes, Words x) {
    asm("vpdpbusd %2, %1, %0" : "+v"(sums) : "v"(bytes), "v"(x));
    return sums;
  }
};

/// Never chosen, since `BiasedDot` takes all bytes.
using SignedDot = BiasedDot;

}  // namespace subtile::cpu::SUBTILE_CPU_LEVEL

#endif
