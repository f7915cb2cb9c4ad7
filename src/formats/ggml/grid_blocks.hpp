#pragma once

// IQ1 to IQ3: an index picks 4 or 8 weights at once from a grid. They lower to codewords, under
// the odd multiples that scale a grid to whole numbers.

#include <cstdint>

#include "formats/codebook.hpp"
#include "formats/ggml/block.hpp"
#include "formats/ggml/grids.hpp"

namespace subtile::ggml {

constexpr Encoding codebook_encoding(Codebook codebook, int group) {
  return {.values = Values::kCodebook,
          .codebook = codebook,
          .group = group,
          .scales = Scales::kOddUnderF16,
          .has_factors = true};
}

SUBTILE_HOST_DEVICE constexpr Codeword make_codeword(unsigned signs, unsigned point,
                                                     unsigned second_point = 0) {
  return {.points = {static_cast<std::uint16_t>(point), static_cast<std::uint16_t>(second_point)},
          .signs = static_cast<std::uint8_t>(signs)};
}

/// A group's scale from the field that stores it, and the reverse.
SUBTILE_HOST_DEVICE constexpr GroupParameters odd_scale(unsigned field) {
  return {static_cast<float>(2 * field + 1)};
}
constexpr unsigned field_of(GroupParameters odd) { return static_cast<unsigned>(odd.scale) / 2; }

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

  void set_scale(unsigned field) { halves[1] |= field << 12; }
  void set_signs(int vec8, unsigned signs) {
    const unsigned word = (signs & 127) << 7 * vec8;
    halves[0] |= word;
    halves[1] |= word >> 16;
  }
};

/// 2.0625 bits a weight.
struct IQ2_XXS {
  static constexpr int kSize = kSuperblock;
  static constexpr Encoding kEncoding = codebook_encoding(Codebook::kIq2Xxs, 32);
  static constexpr float kFactor = 0.125F;
  static constexpr float kReach = kFactor * 31 * 43;

  half_t scale;
  struct {
    std::uint8_t points[4];
    ScaleAndSigns rest;
  } groups[8];

  float value(int i) const {
    const auto& [points, rest] = groups[i / 32];
    return scale * (rest.scale() + 0.5F) / 4 * kIq2XxsGrid.weight(points[i / 8 % 4], i % 8) *
           sign_of(rest.signs(i / 8 % 4), i % 8);
  }

  SUBTILE_HOST_DEVICE Codeword codeword(unsigned i) const {
    return make_codeword(groups[i / 4].rest.signs(i % 4), groups[i / 4].points[i % 4]);
  }
  void set_codeword(unsigned i, const Codeword& codeword) {
    groups[i / 4].points[i % 4] = codeword.points[0];
    groups[i / 4].rest.set_signs(i % 4, codeword.signs);
  }

  SUBTILE_HOST_DEVICE GroupParameters group(unsigned g) const {
    return odd_scale(groups[g].rest.scale());
  }
  void set_group(unsigned g, GroupParameters odd) { groups[g].rest.set_scale(field_of(odd)); }
};

/// 2.3125 bits a weight.
struct IQ2_XS {
  static constexpr int kSize = kSuperblock;
  static constexpr Encoding kEncoding = codebook_encoding(Codebook::kIq2Xs, 16);
  static constexpr float kFactor = 0.125F;
  static constexpr float kReach = kFactor * 31 * 43;

  half_t scale;
  /// A point in 9 bits, under 7 signs.
  std::uint16_t vec8s[32];
  Plane<16, 4, 1> group_scales;

  float value(int i) const {
    return scale * (group_scales[i / 16] + 0.5F) / 4 *
           kIq2XsGrid.weight(vec8s[i / 8] % 512, i % 8) *
           sign_of(with_parity(vec8s[i / 8] / 512), i % 8);
  }

  SUBTILE_HOST_DEVICE Codeword codeword(unsigned i) const {
    return make_codeword(with_parity(vec8s[i] >> 9), vec8s[i] & 511);
  }
  void set_codeword(unsigned i, const Codeword& codeword) {
    vec8s[i] = codeword.points[0] | codeword.signs << 9;
  }

  SUBTILE_HOST_DEVICE GroupParameters group(unsigned g) const { return odd_scale(group_scales[g]); }
  void set_group(unsigned g, GroupParameters odd) { group_scales.set(g, field_of(odd)); }
};

/// 2.5625 bits a weight.
struct IQ2_S {
  static constexpr int kSize = kSuperblock;
  static constexpr Encoding kEncoding = codebook_encoding(Codebook::kIq2S, 16);
  static constexpr float kFactor = 0.125F;
  static constexpr float kReach = kFactor * 31 * 43;

  half_t scale;
  std::uint8_t points_low[32];
  Plane<kSize, 1, 1> signs;
  Plane<32, 2, 1> points_high;
  Plane<16, 4, 1> group_scales;

  SUBTILE_HOST_DEVICE int point(int index) const {
    return points_low[index] | points_high[index] << 8;
  }

  float value(int i) const {
    return scale * (group_scales[i / 16] + 0.5F) / 4 * kIq2SGrid.weight(point(i / 8), i % 8) *
           (1 - 2 * signs[i]);
  }

  SUBTILE_HOST_DEVICE Codeword codeword(unsigned i) const {
    return make_codeword(signs.bytes[i], point(i));
  }
  void set_codeword(unsigned i, const Codeword& codeword) {
    points_low[i] = codeword.points[0];
    points_high.set(i, codeword.points[0] >> 8);
    signs.bytes[i] = codeword.signs;
  }

  SUBTILE_HOST_DEVICE GroupParameters group(unsigned g) const { return odd_scale(group_scales[g]); }
  void set_group(unsigned g, GroupParameters odd) { group_scales.set(g, field_of(odd)); }
};

/// 3.0625 bits a weight.
struct IQ3_XXS {
  static constexpr int kSize = kSuperblock;
  static constexpr Encoding kEncoding = codebook_encoding(Codebook::kIq3Xxs, 32);
  static constexpr float kFactor = 0.25F;
  static constexpr float kReach = kFactor * 31 * 62;

  half_t scale;
  std::uint8_t points[32][2];
  ScaleAndSigns groups[8];

  float value(int i) const {
    return scale * (groups[i / 32].scale() + 0.5F) / 2 *
           kIq3XxsGrid.weight(points[i / 8][i / 4 % 2], i % 4) *
           sign_of(groups[i / 32].signs(i / 8 % 4), i % 8);
  }

  SUBTILE_HOST_DEVICE Codeword codeword(unsigned i) const {
    return make_codeword(groups[i / 4].signs(i % 4), points[i][0], points[i][1]);
  }
  void set_codeword(unsigned i, const Codeword& codeword) {
    for (int half = 0; half < 2; ++half) points[i][half] = codeword.points[half];
    groups[i / 4].set_signs(i % 4, codeword.signs);
  }

  SUBTILE_HOST_DEVICE GroupParameters group(unsigned g) const {
    return odd_scale(groups[g].scale());
  }
  void set_group(unsigned g, GroupParameters odd) { groups[g].set_scale(field_of(odd)); }
};

/// 3.4375 bits a weight.
struct IQ3_S {
  static constexpr int kSize = kSuperblock;
  static constexpr Encoding kEncoding = codebook_encoding(Codebook::kIq3S, 32);
  static constexpr float kFactor = 1;
  static constexpr float kReach = 31 * 15;

  half_t scale;
  std::uint8_t points_low[64];
  Plane<64, 1, 1> points_high;
  Plane<kSize, 1, 1> signs;
  Plane<8, 4, 1> group_scales;

  SUBTILE_HOST_DEVICE int point(int index) const {
    return points_low[index] | points_high[index] << 8;
  }

  float value(int i) const {
    return scale * (2 * group_scales[i / 32] + 1) * kIq3SGrid.weight(point(i / 4), i % 4) *
           (1 - 2 * signs[i]);
  }

  SUBTILE_HOST_DEVICE Codeword codeword(unsigned i) const {
    return make_codeword(signs.bytes[i], point(2 * i), point(2 * i + 1));
  }
  void set_codeword(unsigned i, const Codeword& codeword) {
    for (unsigned half = 0; half < 2; ++half) {
      points_low[2 * i + half] = codeword.points[half];
      points_high.set(2 * i + half, codeword.points[half] >> 8);
    }
    signs.bytes[i] = codeword.signs;
  }

  SUBTILE_HOST_DEVICE GroupParameters group(unsigned g) const { return odd_scale(group_scales[g]); }
  void set_group(unsigned g, GroupParameters odd) { group_scales.set(g, field_of(odd)); }
};

/// 1.5625 bits a weight. A group's weights are −1, 0 or 1, all moved up or all moved down by 1/8.
struct IQ1_S {
  static constexpr int kSize = kSuperblock;
  static constexpr Encoding kEncoding = codebook_encoding(Codebook::kIq1, 32);
  static constexpr float kFactor = 0.125F;
  static constexpr float kReach = kFactor * 15 * 9;

  half_t scale;
  std::uint8_t points_low[32];
  /// From the lowest bit: the top 3 bits of each of 4 points, 3 bits of scale, and "down".
  std::uint16_t groups[8];

  SUBTILE_HOST_DEVICE int point(int index) const {
    return points_low[index] | (groups[index / 4] >> index % 4 * 3 & 7) << 8;
  }

  float value(int i) const {
    const unsigned word = groups[i / 32];
    return scale * (2 * (word >> 12 & 7) + 1) *
           (kIq1Grid.weight(point(i / 8), i % 8) + sign_of(word, 15) / 8);
  }

  SUBTILE_HOST_DEVICE Codeword codeword(unsigned i) const {
    return make_codeword(0, point(i) | groups[i / 4] >> 15 << 11);
  }
  void set_codeword(unsigned i, const Codeword& codeword) {
    points_low[i] = codeword.points[0];
    groups[i / 4] |= (codeword.points[0] >> 8 & 7) << i % 4 * 3 | codeword.points[0] >> 11 << 15;
  }

  SUBTILE_HOST_DEVICE GroupParameters group(unsigned g) const {
    return odd_scale(groups[g] >> 12 & 7);
  }
  void set_group(unsigned g, GroupParameters odd) { groups[g] |= field_of(odd) << 12; }
};

/// 1.75 bits a weight. As IQ1_S, but each 8 weights are moved by themselves.
struct IQ1_M {
  static constexpr int kSize = kSuperblock;
  static constexpr Encoding kEncoding = codebook_encoding(Codebook::kIq1, 16);
  static constexpr float kFactor = 0.125F;
  static constexpr float kReach = kFactor * 15 * 9;

  std::uint8_t points_low[32];
  /// The top 3 bits of a point, under "down".
  Plane<32, 4, 1> vec8s;
  /// Four scales of 3 bits, under one nibble of the f16 scale.
  std::uint16_t scale_words[4];

  SUBTILE_HOST_DEVICE float scale() const {
    unsigned bits = 0;
    for (int word = 0; word < 4; ++word) bits |= scale_words[word] >> 12 << 4 * word;
    return half_t::from_bits(bits);
  }
  void set_scale(float size) {
    for (int word = 0; word < 4; ++word) {
      scale_words[word] = (scale_words[word] & 0xFFF) | half_t(size).bits() >> 4 * word << 12;
    }
  }

  float value(int i) const {
    const int point = points_low[i / 8] + vec8s[i / 8] % 8 * 256;
    return scale() * (2 * (scale_words[i / 64] >> i / 16 % 4 * 3 & 7) + 1) *
           (kIq1Grid.weight(point, i % 8) + sign_of(vec8s[i / 8], 3) / 8);
  }

  SUBTILE_HOST_DEVICE Codeword codeword(unsigned i) const {
    return make_codeword(0, points_low[i] | vec8s[i] << 8);
  }
  void set_codeword(unsigned i, const Codeword& codeword) {
    points_low[i] = codeword.points[0];
    vec8s.set(i, codeword.points[0] >> 8);
  }

  SUBTILE_HOST_DEVICE GroupParameters group(unsigned g) const {
    return odd_scale(scale_words[g / 4] >> g % 4 * 3 & 7);
  }
  void set_group(unsigned g, GroupParameters odd) {
    scale_words[g / 4] |= field_of(odd) << g % 4 * 3;
  }
};

}  // namespace subtile::ggml
