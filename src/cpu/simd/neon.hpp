#pragma once

#include "cpu/simd/dot_sums.hpp"

#ifdef SUBTILE_CPU_NEON
#include <arm_neon.h>

namespace subtile::cpu::SUBTILE_CPU_LEVEL {

inline constexpr Tile kIntegerTile{.rows = 4, .vectors = 4};
inline constexpr Tile kRealTile{.rows = 5, .vectors = 4};
/// Both operands of sdot are signed, so an unsigned byte must not reach the sign bit.
inline constexpr DotLimits kDotLimits{.largest_byte = 127};

SUBTILE_CPU_INLINE Floats multiply_add(Floats a, Floats b, Floats c) { return vfmaq_f32(c, a, b); }

SUBTILE_CPU_INLINE Words load_int8(const void* source) {
  const int16x8_t shorts = vmovl_s8(vcreate_s8(load<std::uint32_t>(source)));
  return as<Words>(vmovl_s16(vget_low_s16(shorts)));
}
SUBTILE_CPU_INLINE Words load_uint8(const void* source) {
  return vmovl_u16(vget_low_u16(vmovl_u8(vcreate_u8(load<std::uint32_t>(source)))));
}
SUBTILE_CPU_INLINE Words load_uint16(const void* source) {
  return vmovl_u16(load<uint16x4_t>(source));
}
SUBTILE_CPU_INLINE Floats load_f16(const void* source) {
  return vcvt_f32_f16(load<float16x4_t>(source));
}

SUBTILE_CPU_INLINE void store_int8(void* target, Words words) {
  const uint16x4_t shorts = vmovn_u32(words);
  store(target, vget_lane_u32(vreinterpret_u32_u8(vmovn_u16(vcombine_u16(shorts, shorts))), 0));
}
SUBTILE_CPU_INLINE void store_uint16(void* target, Words words) { store(target, vmovn_u32(words)); }
SUBTILE_CPU_INLINE void store_f16(void* target, Floats values) {
  store(target, vcvt_f16_f32(values));
}

template <class Word>
SUBTILE_CPU_INLINE Words make_words(const Word& word) {
  return Words{word(0), word(1), word(2), word(3)};
}

SUBTILE_CPU_INLINE Words byte_of(Words words, int index) {
  return as<Words>(
      vqtbl1q_u8(as<Bytes>(words), as<Bytes>(Words{0, 4, 8, 12} + (0x80808000 + index))));
}

struct ByteTable {
  SUBTILE_CPU_INLINE explicit ByteTable(const std::uint8_t* table) : entries(vld1q_u8(table)) {}
  SUBTILE_CPU_INLINE Words operator()(Words codes) const {
    return as<Words>(vqtbl1q_u8(entries, as<Bytes>(codes)));
  }
  uint8x16_t entries;
};

struct RealTable {
  SUBTILE_CPU_INLINE explicit RealTable(const float* table) : entries(load<uint8x16x4_t>(table)) {}
  /// Byte i of a lane picks byte `4 · code + i` of the table.
  SUBTILE_CPU_INLINE Floats operator()(Words codes) const {
    return as<Floats>(vqtbl4q_u8(entries, as<Bytes>(codes * 0x04040404 + 0x03020100)));
  }
  uint8x16x4_t entries;
};

struct SignedDot : LiftedSums {
  SUBTILE_CPU_INLINE static Words add(Words sums, Words bytes, Words x) {
    return as<Words>(vdotq_s32(as<Ints>(sums), as<int8x16_t>(bytes), as<int8x16_t>(x)));
  }
};

struct BiasedDot : SignedDot {};

}  // namespace subtile::cpu::SUBTILE_CPU_LEVEL

#endif
