#pragma once

#include "cpu/simd/dot_sums.hpp"

#ifdef SUBTILE_CPU_AVX2
#include <immintrin.h>

#include "cpu/simd/x86_words.hpp"

namespace subtile::cpu::SUBTILE_CPU_LEVEL {

// Of 16 registers, two hold weights and one x; integer sums need a few more for products.
inline constexpr Tile kRealTile{.rows = 6, .vectors = 2};

SUBTILE_CPU_INLINE Floats multiply_add(Floats a, Floats b, Floats c) {
  return _mm256_fmadd_ps(a, b, c);
}

SUBTILE_CPU_INLINE Words load_int8(const void* source) {
  return as<Words>(_mm256_cvtepi8_epi32(_mm_loadl_epi64(static_cast<const __m128i*>(source))));
}
SUBTILE_CPU_INLINE Words load_uint8(const void* source) {
  return as<Words>(_mm256_cvtepu8_epi32(_mm_loadl_epi64(static_cast<const __m128i*>(source))));
}
SUBTILE_CPU_INLINE Words load_uint16(const void* source) {
  return as<Words>(_mm256_cvtepu16_epi32(_mm_loadu_si128(static_cast<const __m128i*>(source))));
}
SUBTILE_CPU_INLINE Floats load_f16(const void* source) {
  return _mm256_cvtph_ps(_mm_loadu_si128(static_cast<const __m128i*>(source)));
}

SUBTILE_CPU_INLINE void store_int8(void* target, Words words) {
  const auto all = as<__m256i>(words);
  const auto pairs = _mm_packs_epi32(_mm256_castsi256_si128(all), _mm256_extracti128_si256(all, 1));
  _mm_storel_epi64(static_cast<__m128i*>(target), _mm_packs_epi16(pairs, pairs));
}
SUBTILE_CPU_INLINE void store_uint16(void* target, Words words) {
  const auto all = as<__m256i>(words);
  store(target, _mm_packus_epi32(_mm256_castsi256_si128(all), _mm256_extracti128_si256(all, 1)));
}
SUBTILE_CPU_INLINE void store_f16(void* target, Floats values) {
  store(target, _mm256_cvtps_ph(values, _MM_FROUND_TO_NEAREST_INT));
}

template <class Word>
SUBTILE_CPU_INLINE Words make_words(const Word& word) {
  return as<Words>(eight_words(word, 0));
}

SUBTILE_CPU_INLINE Words byte_of(Words words, int index) {
  if (index == 0) return words & 0xFF;
  if (index == 3) return words >> 24;
  const Words picks = Words{0, 4, 8, 12, 0, 4, 8, 12} + (0x80808000 + index);
  return as<Words>(_mm256_shuffle_epi8(as<__m256i>(words), as<__m256i>(picks)));
}

struct ByteTable {
  SUBTILE_CPU_INLINE explicit ByteTable(const std::uint8_t* table)
      : entries(_mm256_broadcastsi128_si256(load<__m128i>(table))) {}
  SUBTILE_CPU_INLINE Words operator()(Words codes) const {
    return as<Words>(_mm256_shuffle_epi8(entries, as<__m256i>(codes)));
  }
  __m256i entries;
};

struct RealTable {
  SUBTILE_CPU_INLINE explicit RealTable(const float* table)
      : low(load<Floats>(table)), high(load<Floats>(table + kLanes)) {}
  SUBTILE_CPU_INLINE Floats operator()(Words codes) const {
    return _mm256_blendv_ps(_mm256_permutevar8x32_ps(low, as<__m256i>(codes)),
                            _mm256_permutevar8x32_ps(high, as<__m256i>(codes)),
                            as<Floats>(codes << 28));
  }
  Floats low, high;
};

#ifdef __AVXVNNI__

inline constexpr Tile kIntegerTile{.rows = 6, .vectors = 2};
inline constexpr DotLimits kDotLimits{};

struct BiasedDot : LiftedSums {
  SUBTILE_CPU_INLINE static Words add(Words sums, Words bytes, Words x) {
    return as<Words>(
        _mm256_dpbusd_avx_epi32(as<__m256i>(sums), as<__m256i>(bytes), as<__m256i>(x)));
  }
};

/// Never chosen, since `BiasedDot` takes all bytes.
using SignedDot = BiasedDot;

#else

inline constexpr Tile kIntegerTile{.rows = 4, .vectors = 2};
/// vpmaddubsw saturates above 2 · 128 · 127.
inline constexpr DotLimits kDotLimits{.largest_byte = 128, .largest_sum = Int16Sums::kLargestSum};

SUBTILE_CPU_INLINE Words add_int16_pairs(__m256i pairs) {
  return as<Words>(_mm256_madd_epi16(pairs, _mm256_set1_epi16(1)));
}

// Without `opaque` the compiler reorders a chain of additions, and runs out of registers.

/// Two instructions for 32 products.
struct BiasedDot : Int16Sums {
  SUBTILE_CPU_INLINE static Words add(Words sums, Words bytes, Words x) {
    const auto products = as<Shorts>(_mm256_maddubs_epi16(as<__m256i>(bytes), as<__m256i>(x)));
    return opaque(as<Words>(as<Shorts>(sums) + products));
  }
  SUBTILE_CPU_INLINE static Floats finish(Words sums) {
    return to_floats(add_int16_pairs(as<__m256i>(sums)));
  }
  SUBTILE_CPU_INLINE static Floats finish(Words sums, Words scales) {
    return to_floats(as<Words>(_mm256_madd_epi16(as<__m256i>(sums), as<__m256i>(scales))));
  }
};

/// Four instructions for 32 products: one operand must be unsigned, so its sign moves to x.
struct SignedDot : WholeSums {
  SUBTILE_CPU_INLINE static Words add(Words sums, Words bytes, Words x) {
    const __m256i magnitudes = _mm256_abs_epi8(as<__m256i>(bytes));
    const __m256i signed_x = _mm256_sign_epi8(as<__m256i>(x), as<__m256i>(bytes));
    return opaque(sums + add_int16_pairs(_mm256_maddubs_epi16(magnitudes, signed_x)));
  }
  SUBTILE_CPU_INLINE static Words magnitudes(Words bytes) {
    return as<Words>(_mm256_abs_epi8(as<__m256i>(bytes)));
  }
  /// Two vec4s of magnitudes up to 64, which share one widening. Each has the sign of a byte of
  /// `signs`, or counts as zero with it.
  SUBTILE_CPU_INLINE static Words add_parted(Words sums, const Words (&magnitudes)[2],
                                             const Words (&signs)[2], const Words (&x)[2]) {
    const auto products = [&](int vec4) {
      const __m256i signed_x = _mm256_sign_epi8(as<__m256i>(x[vec4]), as<__m256i>(signs[vec4]));
      return _mm256_maddubs_epi16(as<__m256i>(magnitudes[vec4]), signed_x);
    };
    return opaque(sums + add_int16_pairs(_mm256_add_epi16(products(0), products(1))));
  }
};

#endif

}  // namespace subtile::cpu::SUBTILE_CPU_LEVEL

#endif
