#pragma once

// The K-quants: 256 integer codes in groups, whose small integer scales lie under one f16 scale.

#include "formats/ggml/block.hpp"

namespace subtile::ggml {

/// 2.625 bits a weight.
struct Q2_K {
  static constexpr int kSize = kSuperblock;
  static constexpr Encoding kEncoding{
      .bits = 2, .group = 16, .scales = Scales::kUint4UnderF16, .offsets = Offsets::kMinimums};
  static constexpr Quantizer kQuantizer{
      .encoding = kEncoding, .search = {.trials = 3, .from = 1, .to = 1.5F}, .highest_scale = 15};
  static constexpr float kReach = 15;

  /// The 16 scales, then the 16 minimums.
  Plane<32, 4, 16> groups;
  Plane<kSize, 2, 32> codes;
  half_t scale;
  half_t minimum;

  float value(int i) const {
    return scale * groups[i / 16] * codes[i] - minimum * groups[16 + i / 16];
  }

  SUBTILE_HOST_DEVICE GroupParameters group(unsigned index) const {
    const int both = groups.bytes[index];
    return {static_cast<float>(both & 15), static_cast<float>(both >> 4)};
  }

  SUBTILE_HOST_DEVICE void set_group(unsigned index, GroupParameters parameters) {
    groups.set(index, parameters.scale);
    groups.set(16 + index, parameters.offset);
  }

  void set_scale(float size) {
    scale = half_t(size / 1.5F);
    minimum = half_t(size);
  }
};

/// 3.4375 bits a weight.
struct Q3_K {
  static constexpr int kSize = kSuperblock;
  static constexpr Encoding kEncoding{
      .bits = 3, .zero = 4, .group = 16, .scales = Scales::kInt8UnderF16};
  static constexpr Quantizer kQuantizer{.encoding = kEncoding,
                                        .search = {.trials = 3, .from = 0.9F, .to = 1.15F},
                                        .lowest_scale = -32,
                                        .highest_scale = 31};
  static constexpr float kReach = 4 * 32;

  Plane<kSize, 1, 32> high;
  Plane<kSize, 2, 32> low;
  Plane<16, 4, 8> scales_low;
  Plane<16, 2, 4> scales_high;
  half_t scale;

  float value(int i) const {
    const int group_scale = scales_low[i / 16] + 16 * scales_high[i / 16] - 32;
    return scale * group_scale * (low[i] + 4 * high[i] - 4);
  }

  SUBTILE_HOST_DEVICE GroupParameters group(unsigned index) const {
    return six_bit_scale(scales_low, scales_high, index);
  }

  SUBTILE_HOST_DEVICE void set_group(unsigned index, GroupParameters parameters) {
    set_six_bit_scale(scales_low, scales_high, index, parameters);
  }
};

/// Eight scales and eight minimums of 6 bits. Bytes 0 to 3 hold the first four scales and 4 to 7
/// the first four minimums. The others have their low nibbles in bytes 8 to 11, scale first, and
/// their top two bits above those of the value four places before.
struct SixBitGroups {
  std::uint8_t bytes[12];

  int scale(int group) const {
    return group < 4 ? bytes[group] % 64 : bytes[group + 4] % 16 + bytes[group - 4] / 64 * 16;
  }

  int minimum(int group) const {
    return group < 4 ? bytes[group + 4] % 64 : bytes[group + 4] / 16 + bytes[group] / 64 * 16;
  }

  /// Every group reads the same three bytes, so that a GPU's threads do not diverge.
  SUBTILE_HOST_DEVICE GroupParameters operator[](unsigned group) const {
    const std::uint8_t* const column = &bytes[group & 3];
    const int first = column[0];
    const int second = column[4];
    const int nibbles = column[8];
    return {static_cast<float>(group < 4 ? first & 63 : (nibbles & 15) | first >> 6 << 4),
            static_cast<float>(group < 4 ? second & 63 : nibbles >> 4 | second >> 6 << 4)};
  }

  SUBTILE_HOST_DEVICE void set(unsigned group, GroupParameters parameters) {
    std::uint8_t* const column = &bytes[group & 3];
    const int first = static_cast<int>(parameters.scale);
    const int second = static_cast<int>(parameters.offset);
    column[0] |= group < 4 ? first : first >> 4 << 6;
    column[4] |= group < 4 ? second : second >> 4 << 6;
    if (group >= 4) column[8] = (first & 15) | second << 4;
  }
};

/// 4.5 bits a weight.
struct Q4_K {
  static constexpr int kSize = kSuperblock;
  static constexpr Encoding kEncoding{
      .bits = 4, .group = 32, .scales = Scales::kInt8UnderF16, .offsets = Offsets::kMinimums};
  static constexpr Quantizer kQuantizer{.encoding = kEncoding,
                                        .search = {.trials = 8, .from = 0.93F, .to = 1.1F},
                                        .highest_scale = 63};
  static constexpr float kReach = 63;

  half_t scale;
  half_t minimum;
  SixBitGroups groups;
  Plane<kSize, 4, 32> codes;

  float value(int i) const {
    return scale * groups.scale(i / 32) * codes[i] - minimum * groups.minimum(i / 32);
  }

  SUBTILE_HOST_DEVICE GroupParameters group(unsigned index) const { return groups[index]; }
  SUBTILE_HOST_DEVICE void set_group(unsigned index, GroupParameters parameters) {
    groups.set(index, parameters);
  }

  void set_scale(float size) {
    scale = half_t(size / 7.5F);
    minimum = half_t(size);
  }
};

/// 5.5 bits a weight.
struct Q5_K {
  static constexpr int kSize = kSuperblock;
  static constexpr Encoding kEncoding{
      .bits = 5, .group = 32, .scales = Scales::kInt8UnderF16, .offsets = Offsets::kMinimums};
  static constexpr Quantizer kQuantizer{.encoding = kEncoding,
                                        .search = {.trials = 8, .from = 0.95F, .to = 1.04F},
                                        .highest_scale = 63};
  static constexpr float kReach = 63;

  half_t scale;
  half_t minimum;
  SixBitGroups groups;
  Plane<kSize, 1, 32> high;
  Plane<kSize, 4, 32> low;

  float value(int i) const {
    return scale * groups.scale(i / 32) * (low[i] + 16 * high[i]) -
           minimum * groups.minimum(i / 32);
  }

  SUBTILE_HOST_DEVICE GroupParameters group(unsigned index) const { return groups[index]; }
  SUBTILE_HOST_DEVICE void set_group(unsigned index, GroupParameters parameters) {
    groups.set(index, parameters);
  }

  void set_scale(float size) {
    scale = half_t(size / 15.5F);
    minimum = half_t(size);
  }
};

/// 6.5625 bits a weight.
struct Q6_K {
  static constexpr int kSize = kSuperblock;
  static constexpr Encoding kEncoding{
      .bits = 6, .zero = 32, .group = 16, .scales = Scales::kInt8UnderF16};
  /// With 64 levels, fitting a scale only to round it again gains less than trying more of them.
  static constexpr Quantizer kQuantizer{.encoding = kEncoding,
                                        .search = {.below = 1, .above = 6},
                                        .lowest_scale = -128,
                                        .highest_scale = 127};
  static constexpr float kReach = 32 * 128;

  Plane<kSize, 4, 64> low;
  Plane<kSize, 2, 32> high;
  std::int8_t group_scales[16];
  half_t scale;

  float value(int i) const {
    const int index = i / 16;
    return scale * group_scales[index] * (low[i] + 16 * high[i] - 32);
  }

  SUBTILE_HOST_DEVICE GroupParameters group(unsigned index) const {
    return {static_cast<float>(group_scales[index])};
  }

  SUBTILE_HOST_DEVICE void set_group(unsigned index, GroupParameters parameters) {
    group_scales[index] = static_cast<std::int8_t>(parameters.scale);
  }
};

}  // namespace subtile::ggml
