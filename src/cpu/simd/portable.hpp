#pragma once

#include "cpu/simd/dot_sums.hpp"

#ifdef SUBTILE_CPU_PORTABLE
#include <subtile/core/narrow_float.hpp>

namespace subtile::cpu::SUBTILE_CPU_LEVEL {

inline constexpr Tile kIntegerTile{.rows = 2, .vectors = 2};
inline constexpr Tile kRealTile{.rows = 4, .vectors = 2};
inline constexpr DotLimits kDotLimits{.largest_sum = Int16Sums::kLargestSum};

SUBTILE_CPU_INLINE Floats multiply_add(Floats a, Floats b, Floats c) { return a * b + c; }

template <class Element>
SUBTILE_CPU_INLINE Words load_elements(const void* source) {
  Element elements[kLanes];
  __builtin_memcpy(elements, source, sizeof elements);
  return as<Words>(Ints{elements[0], elements[1], elements[2], elements[3]});
}

template <class Element, class Vector>
SUBTILE_CPU_INLINE void store_elements(void* target, Vector vector) {
  Element elements[kLanes];
  for (int lane = 0; lane < kLanes; ++lane) elements[lane] = static_cast<Element>(vector[lane]);
  __builtin_memcpy(target, elements, sizeof elements);
}

SUBTILE_CPU_INLINE Words load_int8(const void* source) {
  return load_elements<std::int8_t>(source);
}
SUBTILE_CPU_INLINE Words load_uint8(const void* source) {
  return load_elements<std::uint8_t>(source);
}
SUBTILE_CPU_INLINE Words load_uint16(const void* source) {
  return load_elements<std::uint16_t>(source);
}
SUBTILE_CPU_INLINE Floats load_f16(const void* source) { return decode_f16(load_uint16(source)); }

SUBTILE_CPU_INLINE void store_int8(void* target, Words words) {
  store_elements<std::uint8_t>(target, words);
}
SUBTILE_CPU_INLINE void store_uint16(void* target, Words words) {
  store_elements<std::uint16_t>(target, words);
}
SUBTILE_CPU_INLINE void store_f16(void* target, Floats values) {
  store_elements<half_t>(target, values);
}

template <class Word>
SUBTILE_CPU_INLINE Words make_words(const Word& word) {
  return Words{word(0), word(1), word(2), word(3)};
}

SUBTILE_CPU_INLINE Words byte_of(Words words, int index) { return words >> (8 * index) & 0xFF; }

struct ByteTable {
  SUBTILE_CPU_INLINE explicit ByteTable(const std::uint8_t* table) : entries(table) {}
  // Sixteen loads and stores, which would be a lot of code to repeat in an unrolled loop.
  [[gnu::noinline]] Words operator()(Words codes) const {
    auto bytes = as<Bytes>(codes);
    for (std::size_t index = 0; index < sizeof bytes; ++index) bytes[index] = entries[bytes[index]];
    return as<Words>(bytes);
  }
  const std::uint8_t* entries;
};

struct RealTable {
  SUBTILE_CPU_INLINE explicit RealTable(const float* table) : entries(table) {}
  SUBTILE_CPU_INLINE Floats operator()(Words codes) const {
    return Floats{entries[codes[0]], entries[codes[1]], entries[codes[2]], entries[codes[3]]};
  }
  const float* entries;
};

using SignedShorts = std::int16_t __attribute__((vector_size(SUBTILE_CPU_VECTOR_BYTES)));

/// Multiplies bytes and adds neighbouring products, modulo 2^16. `Pairs` says how to extend
/// `bytes`.
template <class Pairs>
SUBTILE_CPU_INLINE Shorts multiply_pairs(Words bytes, Words x) {
  const auto even = as<Shorts>(as<Pairs>(as<Shorts>(bytes) << 8) >> 8);
  const auto odd = as<Shorts>(as<Pairs>(bytes) >> 8);
  return even * as<Shorts>(as<SignedShorts>(as<Shorts>(x) << 8) >> 8) +
         odd * as<Shorts>(as<SignedShorts>(x) >> 8);
}

SUBTILE_CPU_INLINE Words add_int16_pairs(Words pairs) {
  return as<Words>((as<Ints>(pairs << 16) >> 16) + (as<Ints>(pairs) >> 16));
}

struct BiasedDot : Int16Sums {
  SUBTILE_CPU_INLINE static Words add(Words sums, Words bytes, Words x) {
    return as<Words>(as<Shorts>(sums) + multiply_pairs<Shorts>(bytes, x));
  }
  SUBTILE_CPU_INLINE static Floats finish(Words sums) { return to_floats(add_int16_pairs(sums)); }
};

struct SignedDot : WholeSums {
  SUBTILE_CPU_INLINE static Words add(Words sums, Words bytes, Words x) {
    return sums + add_int16_pairs(as<Words>(multiply_pairs<SignedShorts>(bytes, x)));
  }
};

}  // namespace subtile::cpu::SUBTILE_CPU_LEVEL

#endif
