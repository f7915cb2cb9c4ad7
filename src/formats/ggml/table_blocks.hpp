#pragma once

// Four-bit codes that index a table: IQ4 and FP4.

#include "formats/ggml/block.hpp"
#include "formats/tables.hpp"

namespace subtile::ggml {

/// 4.5 bits a weight.
struct IQ4_NL {
  static constexpr int kSize = 32;
  static constexpr Encoding kEncoding{.values = Values::kTable,
                                      .bits = 4,
                                      .table = kIq4Levels,
                                      .group = 32,
                                      .scales = Scales::kF16};
  static constexpr Quantizer kQuantizer{.encoding = kEncoding,
                                        .search = {.trials = 8, .from = 0.8F, .to = 1.12F}};
  static constexpr float kReach = 127;

  half_t scale;
  Plane<kSize, 4, 16> codes;

  float value(int i) const { return scale * kIq4Levels[codes[i]]; }
};

/// 4.25 bits a weight.
struct IQ4_XS {
  static constexpr int kSize = kSuperblock;
  static constexpr Encoding kEncoding{.values = Values::kTable,
                                      .bits = 4,
                                      .table = kIq4Levels,
                                      .group = 32,
                                      .scales = Scales::kInt8UnderF16};
  static constexpr Quantizer kQuantizer{
      .encoding = kEncoding,
      .search = {.trials = 8, .from = 0.8F, .to = 1.12F, .below = 1, .above = 1},
      .lowest_scale = -32,
      .highest_scale = 31};
  static constexpr float kReach = 127 * 32;

  half_t scale;
  Plane<8, 2, 1> scales_high;
  Plane<8, 4, 1> scales_low;
  Plane<kSize, 4, 16> codes;

  float value(int i) const {
    return scale * (scales_low[i / 32] + 16 * scales_high[i / 32] - 32) * kIq4Levels[codes[i]];
  }

  SUBTILE_HOST_DEVICE GroupParameters group(unsigned index) const {
    return six_bit_scale(scales_low, scales_high, index);
  }

  SUBTILE_HOST_DEVICE void set_group(unsigned index, GroupParameters parameters) {
    set_six_bit_scale(scales_low, scales_high, index, parameters);
  }
};

/// 4.25 bits a weight. A scale of 255 is NaN, as in every other E8M0; ggml does not check for it.
struct MXFP4 {
  static constexpr int kSize = 32;
  static constexpr Encoding kEncoding = e2m1_encoding(kSize, Scales::kE8M0);
  static constexpr float kFactor = kE2m1Factor;
  static constexpr Quantizer kQuantizer{.encoding = kEncoding, .search = kMxfp4Search};
  static constexpr float kReach = 6;
  static constexpr float kLargest = kLargestMxfp4;

  float_ue8m0_t scale;
  Plane<kSize, 4, 16, alignof(float_ue8m0_t)> codes;

  float value(int i) const { return scale * float_e2m1_t::from_bits(codes[i]); }

  void set_scale(float size) { scale = float_ue8m0_t(size < 0 ? -size : size); }
};

/// 4.5 bits a weight. Its scales have no sign, and the code of NaN stands for zero.
struct NVFP4 {
  static constexpr int kSize = 64;
  static constexpr Encoding kEncoding = e2m1_encoding(16, Scales::kE4M3);
  static constexpr float kFactor = kE2m1Factor;
  static constexpr Quantizer kQuantizer{.encoding = kEncoding, .search = kNvfp4Search};
  static constexpr float kReach = 6;
  static constexpr float kLargest = kReach * float_e4m3_t::max();

  std::uint8_t scales[4];
  Plane<kSize, 4, 8> codes;

  SUBTILE_HOST_DEVICE float scale(unsigned index) const {
    return float_e4m3_t::from_bits(scales[index] == 0x7F ? 0 : scales[index] & 0x7F);
  }

  float value(int i) const { return scale(i / 16) * float_e2m1_t::from_bits(codes[i]); }

  SUBTILE_HOST_DEVICE GroupParameters group(unsigned index) const { return {scale(index)}; }
  SUBTILE_HOST_DEVICE void set_group(unsigned index, GroupParameters parameters) {
    scales[index] = float_e4m3_t(parameters.scale).bits();
  }

  /// Keeps each scale's mantissa, so that they differ.
  void set_scale(float size) {
    const int exponent = float_e4m3_t(size).bits() & 0x78;
    for (std::uint8_t& code : scales) code = exponent | (code & 7);
  }
};

}  // namespace subtile::ggml
