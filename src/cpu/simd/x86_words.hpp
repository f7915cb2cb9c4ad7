#pragma once

#include "cpu/simd/vector.hpp"

#if defined(SUBTILE_CPU_AVX2) || defined(SUBTILE_CPU_AVX512)
#include <immintrin.h>

namespace subtile::cpu::SUBTILE_CPU_LEVEL {

/// `word(lane)` for eight lanes from `first` on. If each is a load this takes nine instructions,
/// where GCC's own way to fill a vector takes eleven.
template <class Word>
SUBTILE_CPU_INLINE __m256i eight_words(const Word& word, int first) {
  const auto four = [&](int lane) __attribute__((always_inline)) {
    __m128i words = opaque(_mm_cvtsi32_si128(word(lane)));
    words = _mm_insert_epi32(words, word(lane + 1), 1);
    words = _mm_insert_epi32(words, word(lane + 2), 2);
    return _mm_insert_epi32(words, word(lane + 3), 3);
  };
  return _mm256_set_m128i(four(first + 4), four(first));
}

}  // namespace subtile::cpu::SUBTILE_CPU_LEVEL

#endif
