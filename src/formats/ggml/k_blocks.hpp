#pragma once

// The K-quants: 256 integer codes in groups, whose small integer scales lie under one f16 scale.

#include "formats/ggml/block.hpp"

namespace subtile::ggml {

/// 2.625 bits a weight.
struct Q2_K {
  static constexpr int kSize = kSuperblock;
  static constexpr Encoding kEncoding{
      .bits = 2, .group = 16, .scales = Scales::kUint4UnderF16, .offsets = Offsets::kMinimums};
  static constexpr float kReach = 15;

  /// The 16 scales, then the 16 minimums.
  Plane<32, 4, 16> group_terms;
  Plane<kSize, 2, 32> codes;
  half_t scale;
  half_t minimum;

  float value(int i) const {
    return scale * group_terms[i / 16] * codes[i] - minimum * group_terms[16 + i / 16];
  }

  SUBTILE_HOST_DEVICE void lower(const LoweredBlock& target) const {
    unpack(codes, target.codes);
    for (int group = 0; group < 16; ++group) target.scales[group] = group_terms.bytes[group] & 15;
    for (int group = 0; group < 16; ++group) target.offsets[group] = group_terms.bytes[group] >> 4;
    *target.super_scale = scale;
    *target.super_minimum = minimum;
  }

  void set_scale(float size) {
    scale = half_t(size / 1.5F);
    minimum = half_t(size);
  }

  void encode(const float* values);
};

/// 3.4375 bits a weight.
struct Q3_K {
  static constexpr int kSize = kSuperblock;
  static constexpr Encoding kEncoding{
      .bits = 3, .zero = 4, .group = 16, .scales = Scales::kInt8UnderF16};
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

  SUBTILE_HOST_DEVICE void lower(const LoweredBlock& target) const {
    unpack(low, high, target.codes);
    // With a copy of itself two bits down, the run of 4 bytes reads like a run of 8.
    std::uint32_t run;
    memcpy(&run, &scales_high, sizeof run);
    const std::uint64_t doubled = run | std::uint64_t{run >> 2} << 32;
    std::uint8_t biased[16];
    store_octets<16>(biased, [&](int first) {
      return scales_low.octet(first) | (doubled >> first / 2 & 3 * kOneInEachByte) << 4;
    });
    for (int group = 0; group < 16; ++group) target.scales[group] = biased[group] - 32;
    *target.super_scale = scale;
  }

  void encode(const float* values);
};

/// Eight scales and eight minimums of 6 bits. Bytes 0 to 3 hold the first four scales and 4 to 7
/// the first four minimums. The others have their low nibbles in bytes 8 to 11, scale first, and
/// their top two bits above those of the term four places before.
struct SixBitTerms {
  std::uint8_t bytes[12];

  int scale(int group) const {
    return group < 4 ? bytes[group] % 64 : bytes[group + 4] % 16 + bytes[group - 4] / 64 * 16;
  }

  int minimum(int group) const {
    return group < 4 ? bytes[group + 4] % 64 : bytes[group + 4] / 16 + bytes[group] / 64 * 16;
  }

  SUBTILE_HOST_DEVICE void lower(const LoweredBlock& target) const {
    std::uint32_t words[3];
    memcpy(words, bytes, sizeof words);
    const auto last_four = [](std::uint32_t nibbles, std::uint32_t first_four) {
      return (nibbles & 0x0F0F0F0F) | (first_four >> 2 & 0x30303030);
    };
    const std::uint32_t quads[4] = {words[0] & 0x3F3F3F3F, last_four(words[2], words[0]),
                                    words[1] & 0x3F3F3F3F, last_four(words[2] >> 4, words[1])};
    std::uint8_t terms[16];
    memcpy(terms, quads, sizeof terms);
    float wide[16];
    for (int term = 0; term < 16; ++term) wide[term] = terms[term];
    memcpy(target.scales, wide, sizeof wide / 2);
    memcpy(target.offsets, wide + 8, sizeof wide / 2);
  }

  void pack(const std::uint8_t* scales, const std::uint8_t* minimums) {
    for (int i = 0; i < 4; ++i) {
      bytes[i] = scales[i] + scales[i + 4] / 16 * 64;
      bytes[i + 4] = minimums[i] + minimums[i + 4] / 16 * 64;
      bytes[i + 8] = scales[i + 4] % 16 + minimums[i + 4] % 16 * 16;
    }
  }
};

/// 4.5 bits a weight.
struct Q4_K {
  static constexpr int kSize = kSuperblock;
  static constexpr Encoding kEncoding{
      .bits = 4, .group = 32, .scales = Scales::kInt8UnderF16, .offsets = Offsets::kMinimums};
  static constexpr float kReach = 63;

  half_t scale;
  half_t minimum;
  SixBitTerms terms;
  Plane<kSize, 4, 32> codes;

  float value(int i) const {
    return scale * terms.scale(i / 32) * codes[i] - minimum * terms.minimum(i / 32);
  }

  SUBTILE_HOST_DEVICE void lower(const LoweredBlock& target) const {
    unpack(codes, target.codes);
    terms.lower(target);
    *target.super_scale = scale;
    *target.super_minimum = minimum;
  }

  void set_scale(float size) {
    scale = half_t(size / 7.5F);
    minimum = half_t(size);
  }

  void encode(const float* values);
};

/// 5.5 bits a weight.
struct Q5_K {
  static constexpr int kSize = kSuperblock;
  static constexpr Encoding kEncoding{
      .bits = 5, .group = 32, .scales = Scales::kInt8UnderF16, .offsets = Offsets::kMinimums};
  static constexpr float kReach = 63;

  half_t scale;
  half_t minimum;
  SixBitTerms terms;
  Plane<kSize, 1, 32> high;
  Plane<kSize, 4, 32> low;

  float value(int i) const {
    return scale * terms.scale(i / 32) * (low[i] + 16 * high[i]) - minimum * terms.minimum(i / 32);
  }

  SUBTILE_HOST_DEVICE void lower(const LoweredBlock& target) const {
    unpack(low, high, target.codes);
    terms.lower(target);
    *target.super_scale = scale;
    *target.super_minimum = minimum;
  }

  void set_scale(float size) {
    scale = half_t(size / 15.5F);
    minimum = half_t(size);
  }

  void encode(const float* values);
};

/// 6.5625 bits a weight.
struct Q6_K {
  static constexpr int kSize = kSuperblock;
  static constexpr Encoding kEncoding{
      .bits = 6, .zero = 32, .group = 16, .scales = Scales::kInt8UnderF16};
  static constexpr float kReach = 32 * 128;

  Plane<kSize, 4, 64> low;
  Plane<kSize, 2, 32> high;
  std::int8_t group_scales[16];
  half_t scale;

  float value(int i) const {
    const int group = i / 16;
    return scale * group_scales[group] * (low[i] + 16 * high[i] - 32);
  }

  SUBTILE_HOST_DEVICE void lower(const LoweredBlock& target) const {
    unpack(low, high, target.codes);
    for (int group = 0; group < 16; ++group) target.scales[group] = group_scales[group];
    *target.super_scale = scale;
  }

  void encode(const float* values);
};

}  // namespace subtile::ggml
