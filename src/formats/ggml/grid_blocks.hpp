#pragma once

// IQ1 to IQ3: an index picks 4 or 8 weights at once from a grid. Few different weights occur in a
// grid, so each lowers to a small table, and the odd multiples that scale them to whole numbers.
// `lower` is handed the type's `kCodebook`, which a device needs a copy of.

#include <algorithm>
#include <array>
#include <cstdlib>

#include "formats/ggml/block.hpp"
#include "formats/ggml/grids.hpp"

namespace subtile::ggml {

/// Which of the grid's levels weight `i` of a point has.
template <int Bits, std::size_t Points>
int level_of(const Grid<Bits, Points>& grid, int point, int i) {
  return grid.points[point] >> i * Bits & ((1 << Bits) - 1);
}

template <int Bits, std::size_t Points>
float weight_of(const Grid<Bits, Points>& grid, int point, int i) {
  return grid.levels[level_of(grid, point, i)];
}

/// Each point with one level in each byte.
template <int Bits, std::size_t Points>
constexpr std::array<std::uint64_t, Points> codebook_of(const Grid<Bits, Points>& grid) {
  std::array<std::uint64_t, Points> codebook{};
  for (std::size_t i = 0; i < Points; ++i) codebook[i] = spread_fields<Bits>(grid.points[i]);
  return codebook;
}

/// The point of `Block`'s grid whose levels are the low `bits` of `count` codes. ggml lists every
/// grid in rising order.
template <class Block>
int point_of(const std::uint8_t* codes, int count, int bits) {
  std::uint64_t levels = 0;
  memcpy(&levels, codes, count);
  levels &= ((1U << bits) - 1) * kOneInEachByte;
  return std::ranges::lower_bound(Block::kCodebook, levels) - Block::kCodebook.begin();
}

/// Bit `sign_bit` of each of eight codes.
inline unsigned signs_of(const std::uint8_t* codes, int sign_bit) {
  unsigned signs = 0;
  for (int i = 0; i < 8; ++i) signs |= (codes[i] >> sign_bit & 1) << i;
  return signs;
}

constexpr Encoding table_encoding(int bits, std::array<float, 16> table, int group) {
  return {.values = Values::kTable,
          .bits = bits,
          .table = table,
          .group = group,
          .scales = Scales::kInt8UnderF16,
          .has_factors = true};
}

/// Codes of a grid's level under a sign bit.
template <int Bits, std::size_t Points>
constexpr Encoding signed_encoding(const Grid<Bits, Points>& grid, int group) {
  std::array<float, 16> table{};
  for (int level = 0; level < 1 << Bits; ++level) {
    table[level] = grid.levels[level];
    table[level + (1 << Bits)] = 0 - grid.levels[level];
  }
  return table_encoding(Bits + 1, table, group);
}

/// Seven stored signs and an eighth that makes the number of minus signs even.
SUBTILE_HOST_DEVICE constexpr unsigned with_parity(unsigned signs) {
  signs &= 127;
  constexpr unsigned kParityOfNibble = 0x6996;
  return signs | (kParityOfNibble >> ((signs ^ signs >> 4) & 15) & 1) << 7;
}

inline float sign_of(unsigned signs, int i) { return (signs >> i & 1) != 0 ? -1.0F : 1.0F; }

/// The scale, in the top nibble, and 4 × 7 signs of 32 weights. It is aligned as a half is.
struct ScaleAndSigns {
  std::uint16_t halves[2];

  SUBTILE_HOST_DEVICE int scale() const { return halves[1] >> 12; }
  SUBTILE_HOST_DEVICE unsigned signs(int vec8) const {
    return with_parity((halves[0] | unsigned{halves[1]} << 16) >> 7 * vec8);
  }

  /// From a group's lowered scale and codes, whose signs are bit `sign_bit`.
  void store(float lowered_scale, const std::uint8_t* codes, int sign_bit) {
    unsigned word = static_cast<unsigned>(lowered_scale) / 2 << 28;
    for (int vec8 = 0; vec8 < 4; ++vec8)
      word |= (signs_of(codes + 8 * vec8, sign_bit) & 127) << 7 * vec8;
    halves[0] = word;
    halves[1] = word >> 16;
  }
};

/// 2.0625 bits a weight.
struct IQ2_XXS {
  static constexpr int kSize = kSuperblock;
  static constexpr Encoding kEncoding = signed_encoding(kIq2XxsGrid, 32);
  static constexpr float kFactor = 0.125F;
  static constexpr float kReach = kFactor * 31 * 43;
  static constexpr auto kCodebook = codebook_of(kIq2XxsGrid);

  half_t scale;
  struct {
    std::uint8_t points[4];
    ScaleAndSigns rest;
  } groups[8];

  float value(int i) const {
    const auto& [points, rest] = groups[i / 32];
    return scale * (rest.scale() + 0.5F) / 4 * weight_of(kIq2XxsGrid, points[i / 8 % 4], i % 8) *
           sign_of(rest.signs(i / 8 % 4), i % 8);
  }

  SUBTILE_HOST_DEVICE void lower(const LoweredBlock& target, const std::uint64_t* codebook) const {
    store_vec8s<kSize>(target.codes, [&](int first) {
      const auto& group = groups[first / 32];
      const int vec8 = first / 8 % 4;
      return codebook[group.points[vec8]] | spread_fields<1>(group.rest.signs(vec8)) << 2;
    });
    for (int i = 0; i < 8; ++i) target.scales[i] = 2 * groups[i].rest.scale() + 1;
    *target.super_scale = scale;
  }

  void store(const LoweredBlock& source) {
    for (int i = 0; i < 32; ++i)
      groups[i / 4].points[i % 4] = point_of<IQ2_XXS>(source.codes + 8 * i, 8, 2);
    for (int i = 0; i < 8; ++i) groups[i].rest.store(source.scales[i], source.codes + 32 * i, 2);
    scale = half_t(*source.super_scale);
  }
};

/// 2.3125 bits a weight.
struct IQ2_XS {
  static constexpr int kSize = kSuperblock;
  static constexpr Encoding kEncoding = signed_encoding(kIq2XsGrid, 16);
  static constexpr float kFactor = 0.125F;
  static constexpr float kReach = kFactor * 31 * 43;
  static constexpr auto kCodebook = codebook_of(kIq2XsGrid);

  half_t scale;
  /// A point in 9 bits, under 7 signs.
  std::uint16_t vec8s[32];
  Plane<16, 4, 1> group_scales;

  float value(int i) const {
    return scale * (group_scales[i / 16] + 0.5F) / 4 *
           weight_of(kIq2XsGrid, vec8s[i / 8] % 512, i % 8) *
           sign_of(with_parity(vec8s[i / 8] / 512), i % 8);
  }

  SUBTILE_HOST_DEVICE void lower(const LoweredBlock& target, const std::uint64_t* codebook) const {
    store_vec8s<kSize>(target.codes, [&](int first) {
      const unsigned vec8 = vec8s[first / 8];
      return codebook[vec8 & 511] | spread_fields<1>(with_parity(vec8 >> 9)) << 2;
    });
    for (int i = 0; i < 16; ++i) target.scales[i] = 2 * group_scales[i] + 1;
    *target.super_scale = scale;
  }

  void store(const LoweredBlock& source) {
    for (int i = 0; i < 32; ++i) {
      const std::uint8_t* const codes = source.codes + 8 * i;
      vec8s[i] = point_of<IQ2_XS>(codes, 8, 2) | signs_of(codes, 2) << 9;
    }
    for (int i = 0; i < 16; ++i) group_scales.set(i, source.scales[i] / 2);
    scale = half_t(*source.super_scale);
  }
};

/// 2.5625 bits a weight.
struct IQ2_S {
  static constexpr int kSize = kSuperblock;
  static constexpr Encoding kEncoding = signed_encoding(kIq2SGrid, 16);
  static constexpr float kFactor = 0.125F;
  static constexpr float kReach = kFactor * 31 * 43;
  static constexpr auto kCodebook = codebook_of(kIq2SGrid);

  half_t scale;
  std::uint8_t points_low[32];
  Plane<kSize, 1, 1> signs;
  Plane<32, 2, 1> points_high;
  Plane<16, 4, 1> group_scales;

  SUBTILE_HOST_DEVICE int point(int index) const {
    return points_low[index] | points_high[index] << 8;
  }

  float value(int i) const {
    return scale * (group_scales[i / 16] + 0.5F) / 4 * weight_of(kIq2SGrid, point(i / 8), i % 8) *
           (1 - 2 * signs[i]);
  }

  SUBTILE_HOST_DEVICE void lower(const LoweredBlock& target, const std::uint64_t* codebook) const {
    store_vec8s<kSize>(target.codes, [&](int first) {
      return codebook[point(first / 8)] | signs.vec8(first) << 2;
    });
    for (int i = 0; i < 16; ++i) target.scales[i] = 2 * group_scales[i] + 1;
    *target.super_scale = scale;
  }

  void store(const LoweredBlock& source) {
    for (int i = 0; i < 32; ++i) {
      const int found = point_of<IQ2_S>(source.codes + 8 * i, 8, 2);
      points_low[i] = found;
      points_high.set(i, found >> 8);
    }
    signs.pack(source.codes, 2);
    for (int i = 0; i < 16; ++i) group_scales.set(i, source.scales[i] / 2);
    scale = half_t(*source.super_scale);
  }
};

/// 3.0625 bits a weight.
struct IQ3_XXS {
  static constexpr int kSize = kSuperblock;
  static constexpr Encoding kEncoding = signed_encoding(kIq3XxsGrid, 32);
  static constexpr float kFactor = 0.25F;
  static constexpr float kReach = kFactor * 31 * 62;
  static constexpr auto kCodebook = codebook_of(kIq3XxsGrid);

  half_t scale;
  std::uint8_t points[64];
  ScaleAndSigns groups[8];

  float value(int i) const {
    return scale * (groups[i / 32].scale() + 0.5F) / 2 *
           weight_of(kIq3XxsGrid, points[i / 4], i % 4) *
           sign_of(groups[i / 32].signs(i / 8 % 4), i % 8);
  }

  SUBTILE_HOST_DEVICE void lower(const LoweredBlock& target, const std::uint64_t* codebook) const {
    store_vec8s<kSize>(target.codes, [&](int first) {
      return codebook[points[first / 4]] | codebook[points[first / 4 + 1]] << 32 |
             spread_fields<1>(groups[first / 32].signs(first / 8 % 4)) << 3;
    });
    for (int i = 0; i < 8; ++i) target.scales[i] = 2 * groups[i].scale() + 1;
    *target.super_scale = scale;
  }

  void store(const LoweredBlock& source) {
    for (int i = 0; i < 64; ++i) points[i] = point_of<IQ3_XXS>(source.codes + 4 * i, 4, 3);
    for (int i = 0; i < 8; ++i) groups[i].store(source.scales[i], source.codes + 32 * i, 3);
    scale = half_t(*source.super_scale);
  }
};

/// 3.4375 bits a weight.
struct IQ3_S {
  static constexpr int kSize = kSuperblock;
  static constexpr Encoding kEncoding = signed_encoding(kIq3SGrid, 32);
  static constexpr float kFactor = 1;
  static constexpr float kReach = 31 * 15;
  static constexpr auto kCodebook = codebook_of(kIq3SGrid);

  half_t scale;
  std::uint8_t points_low[64];
  Plane<64, 1, 1> points_high;
  Plane<kSize, 1, 1> signs;
  Plane<8, 4, 1> group_scales;

  SUBTILE_HOST_DEVICE int point(int index) const {
    return points_low[index] | points_high[index] << 8;
  }

  float value(int i) const {
    return scale * (2 * group_scales[i / 32] + 1) * weight_of(kIq3SGrid, point(i / 4), i % 4) *
           (1 - 2 * signs[i]);
  }

  SUBTILE_HOST_DEVICE void lower(const LoweredBlock& target, const std::uint64_t* codebook) const {
    store_vec8s<kSize>(target.codes, [&](int first) {
      return codebook[point(first / 4)] | codebook[point(first / 4 + 1)] << 32 |
             signs.vec8(first) << 3;
    });
    for (int i = 0; i < 8; ++i) target.scales[i] = 2 * group_scales[i] + 1;
    *target.super_scale = scale;
  }

  void store(const LoweredBlock& source) {
    for (int i = 0; i < 64; ++i) {
      const int found = point_of<IQ3_S>(source.codes + 4 * i, 4, 3);
      points_low[i] = found;
      points_high.set(i, found >> 8);
    }
    signs.pack(source.codes, 3);
    for (int i = 0; i < 8; ++i) group_scales.set(i, source.scales[i] / 2);
    scale = half_t(*source.super_scale);
  }
};

/// 1.5625 bits a weight. A group's weights are −1, 0 or 1, all moved up or all moved down by 1/8.
struct IQ1_S {
  static constexpr int kSize = kSuperblock;
  static constexpr Encoding kEncoding = table_encoding(2, {-7, 1, 9}, 32);
  static constexpr float kFactor = 0.125F;
  static constexpr float kReach = kFactor * 15 * 9;
  static constexpr auto kCodebook = codebook_of(kIq1Grid);

  half_t scale;
  std::uint8_t points_low[32];
  /// From the lowest bit: the top 3 bits of each of 4 points, 3 bits of scale, and "down".
  std::uint16_t groups[8];

  SUBTILE_HOST_DEVICE int point(int index) const {
    return points_low[index] | (groups[index / 4] >> index % 4 * 3 & 7) << 8;
  }

  float value(int i) const {
    const unsigned group = groups[i / 32];
    return scale * (2 * (group >> 12 & 7) + 1) *
           (weight_of(kIq1Grid, point(i / 8), i % 8) + sign_of(group, 15) / 8);
  }

  // w − 1/8 is −(−w + 1/8), so a group that is moved down is mirrored under a negative scale, and
  // its codes need two bits rather than three.
  SUBTILE_HOST_DEVICE void lower(const LoweredBlock& target, const std::uint64_t* codebook) const {
    store_vec8s<kSize>(target.codes, [&](int first) {
      const std::uint64_t levels = codebook[point(first / 8)];
      const std::uint64_t is_down = groups[first / 32] >> 15;
      return levels ^ (~levels & is_down * kOneInEachByte) << 1;  // Swaps levels 0 and 2.
    });
    for (int i = 0; i < 8; ++i) {
      target.scales[i] = (2 * (groups[i] >> 12 & 7) + 1) * (1 - 2 * (groups[i] >> 15));
    }
    *target.super_scale = scale;
  }

  void store(const LoweredBlock& source) {
    for (int i = 0; i < 32; ++i) {
      const int group_scale = static_cast<int>(source.scales[i / 4]);
      std::array<std::uint8_t, 8> levels;
      std::transform(source.codes + 8 * i, source.codes + 8 * i + 8, levels.begin(),
                     [&](int code) { return group_scale < 0 ? 2 - code : code; });
      const int found = point_of<IQ1_S>(levels.data(), 8, 2);
      points_low[i] = found;
      groups[i / 4] |= found >> 8 << i % 4 * 3 | std::abs(group_scale) / 2 << 12 |
                       (group_scale < 0 ? 1 << 15 : 0);
    }
    scale = half_t(*source.super_scale);
  }
};

/// 1.75 bits a weight. As IQ1_S, but each 8 weights are moved by themselves.
struct IQ1_M {
  static constexpr int kSize = kSuperblock;
  static constexpr Encoding kEncoding = table_encoding(3, {-7, 1, 9, 0, -9, -1, 7}, 16);
  static constexpr float kFactor = 0.125F;
  static constexpr float kReach = kFactor * 15 * 9;
  static constexpr auto kCodebook = codebook_of(kIq1Grid);

  std::uint8_t points_low[32];
  /// The top 3 bits of a point, under "down".
  Plane<32, 4, 1> vec8s;
  /// Four scales of 3 bits, under one nibble of the f16 scale.
  std::uint16_t scale_words[4];

  SUBTILE_HOST_DEVICE int point(int index) const {
    return points_low[index] | (vec8s[index] & 7) << 8;
  }

  SUBTILE_HOST_DEVICE int group_scale(int group) const {
    return 2 * (scale_words[group / 4] >> group % 4 * 3 & 7) + 1;
  }

  SUBTILE_HOST_DEVICE float scale() const {
    unsigned bits = 0;
    for (int word = 0; word < 4; ++word) bits |= scale_words[word] >> 12 << 4 * word;
    return half_t::from_bits(bits);
  }

  float value(int i) const {
    return scale() * group_scale(i / 16) *
           (weight_of(kIq1Grid, point(i / 8), i % 8) + sign_of(vec8s[i / 8], 3) / 8);
  }

  SUBTILE_HOST_DEVICE void lower(const LoweredBlock& target, const std::uint64_t* codebook) const {
    store_vec8s<kSize>(target.codes, [&](int first) {
      return codebook[point(first / 8)] | (vec8s[first / 8] >> 3) * (4 * kOneInEachByte);
    });
    for (int group = 0; group < 16; ++group) target.scales[group] = group_scale(group);
    *target.super_scale = scale();
  }

  void store(const LoweredBlock& source) {
    for (int i = 0; i < 32; ++i) {
      const int found = point_of<IQ1_M>(source.codes + 8 * i, 8, 2);
      points_low[i] = found;
      vec8s.set(i, found >> 8 | source.codes[8 * i] >> 2 << 3);
    }
    for (int i = 0; i < 16; ++i)
      scale_words[i / 4] |= static_cast<int>(source.scales[i]) / 2 << i % 4 * 3;
    set_scale(*source.super_scale);
  }

  void set_scale(float size) {
    for (int word = 0; word < 4; ++word) {
      scale_words[word] = (scale_words[word] & 0xFFF) | half_t(size).bits() >> 4 * word << 12;
    }
  }
};

}  // namespace subtile::ggml
