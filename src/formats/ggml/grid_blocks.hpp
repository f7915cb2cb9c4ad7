#pragma once

// IQ1 to IQ3: an index picks 4 or 8 weights at once from a grid. Few different weights occur in a
// grid, so each lowers to a small table, and the odd multiples that scale them to whole numbers.
// `lower` is handed the type's `kCodebook`, which a device needs a copy of.

#include <array>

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
  SUBTILE_HOST_DEVICE unsigned signs(int octet) const {
    return with_parity((halves[0] | unsigned{halves[1]} << 16) >> 7 * octet);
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
    store_octets<kSize>(target.codes, [&](int first) {
      const auto& group = groups[first / 32];
      const int octet = first / 8 % 4;
      return codebook[group.points[octet]] | spread_fields<1>(group.rest.signs(octet)) << 2;
    });
    for (int i = 0; i < 8; ++i) target.scales[i] = 2 * groups[i].rest.scale() + 1;
    *target.super_scale = scale;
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
  std::uint16_t octets[32];
  Plane<16, 4, 1> group_scales;

  float value(int i) const {
    return scale * (group_scales[i / 16] + 0.5F) / 4 *
           weight_of(kIq2XsGrid, octets[i / 8] % 512, i % 8) *
           sign_of(with_parity(octets[i / 8] / 512), i % 8);
  }

  SUBTILE_HOST_DEVICE void lower(const LoweredBlock& target, const std::uint64_t* codebook) const {
    store_octets<kSize>(target.codes, [&](int first) {
      const unsigned octet = octets[first / 8];
      return codebook[octet & 511] | spread_fields<1>(with_parity(octet >> 9)) << 2;
    });
    for (int i = 0; i < 16; ++i) target.scales[i] = 2 * group_scales[i] + 1;
    *target.super_scale = scale;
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
    store_octets<kSize>(target.codes, [&](int first) {
      return codebook[point(first / 8)] | signs.octet(first) << 2;
    });
    for (int i = 0; i < 16; ++i) target.scales[i] = 2 * group_scales[i] + 1;
    *target.super_scale = scale;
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
    store_octets<kSize>(target.codes, [&](int first) {
      return codebook[points[first / 4]] | codebook[points[first / 4 + 1]] << 32 |
             spread_fields<1>(groups[first / 32].signs(first / 8 % 4)) << 3;
    });
    for (int i = 0; i < 8; ++i) target.scales[i] = 2 * groups[i].scale() + 1;
    *target.super_scale = scale;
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
    store_octets<kSize>(target.codes, [&](int first) {
      return codebook[point(first / 4)] | codebook[point(first / 4 + 1)] << 32 |
             signs.octet(first) << 3;
    });
    for (int i = 0; i < 8; ++i) target.scales[i] = 2 * group_scales[i] + 1;
    *target.super_scale = scale;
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
    store_octets<kSize>(target.codes, [&](int first) {
      const std::uint64_t levels = codebook[point(first / 8)];
      const std::uint64_t is_down = groups[first / 32] >> 15;
      return levels ^ (~levels & is_down * kOneInEachByte) << 1;  // Swaps levels 0 and 2.
    });
    for (int i = 0; i < 8; ++i) {
      target.scales[i] = (2 * (groups[i] >> 12 & 7) + 1) * (1 - 2 * (groups[i] >> 15));
    }
    *target.super_scale = scale;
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
  Plane<32, 4, 1> octets;
  /// Four scales of 3 bits, under one nibble of the f16 scale.
  std::uint16_t scale_words[4];

  SUBTILE_HOST_DEVICE int point(int index) const {
    return points_low[index] | (octets[index] & 7) << 8;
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
           (weight_of(kIq1Grid, point(i / 8), i % 8) + sign_of(octets[i / 8], 3) / 8);
  }

  SUBTILE_HOST_DEVICE void lower(const LoweredBlock& target, const std::uint64_t* codebook) const {
    store_octets<kSize>(target.codes, [&](int first) {
      return codebook[point(first / 8)] | (octets[first / 8] >> 3) * (4 * kOneInEachByte);
    });
    for (int group = 0; group < 16; ++group) target.scales[group] = group_scale(group);
    *target.super_scale = scale();
  }

  void set_scale(float size) {
    for (int word = 0; word < 4; ++word) {
      scale_words[word] = (scale_words[word] & 0xFFF) | half_t(size).bits() >> 4 * word << 12;
    }
  }
};

}  // namespace subtile::ggml
