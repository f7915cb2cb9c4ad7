#pragma once

// Integer codes under one f16 scale: Q4_0 to Q8_0, and the binary and ternary types.

#include "base/arithmetic.hpp"
#include "formats/ggml/block.hpp"

namespace subtile::ggml {

constexpr Encoding with_zero(int bits, int zero, int group) {
  return {.bits = bits, .zero = zero, .group = group, .scales = Scales::kF16};
}

constexpr Encoding with_minimums(int bits) {
  return {.bits = bits, .group = 32, .scales = Scales::kF16, .offsets = Offsets::kMinimums};
}

/// 4.5 bits a weight.
struct Q4_0 {
  static constexpr int kSize = 32;
  static constexpr Encoding kEncoding = with_zero(4, 8, kSize);
  static constexpr Quantizer kQuantizer{.encoding = kEncoding};
  static constexpr float kReach = 8;

  half_t scale;
  Plane<kSize, 4, 16> codes;

  float value(int i) const { return scale * (codes[i] - 8); }
};

/// 5 bits a weight.
struct Q4_1 {
  static constexpr int kSize = 32;
  static constexpr Encoding kEncoding = with_minimums(4);
  static constexpr Quantizer kQuantizer{.encoding = kEncoding};
  static constexpr float kReach = 1;

  half_t scale;
  half_t lowest;
  Plane<kSize, 4, 16> codes;

  float value(int i) const { return scale * codes[i] + lowest; }

  void set_scale(float size) {
    scale = half_t(size / 7.5F);
    lowest = half_t(-size);
  }
};

/// 5.5 bits a weight.
struct Q5_0 {
  static constexpr int kSize = 32;
  static constexpr Encoding kEncoding = with_zero(5, 16, kSize);
  static constexpr Quantizer kQuantizer{.encoding = kEncoding};
  static constexpr float kReach = 16;

  half_t scale;
  Plane<kSize, 1, 1> high;
  Plane<kSize, 4, 16> low;

  float value(int i) const { return scale * (low[i] + 16 * high[i] - 16); }
};

/// 6 bits a weight.
struct Q5_1 {
  static constexpr int kSize = 32;
  static constexpr Encoding kEncoding = with_minimums(5);
  static constexpr Quantizer kQuantizer{.encoding = kEncoding};
  static constexpr float kReach = 1;

  half_t scale;
  half_t lowest;
  Plane<kSize, 1, 1> high;
  Plane<kSize, 4, 16> low;

  float value(int i) const { return scale * (low[i] + 16 * high[i]) + lowest; }

  void set_scale(float size) {
    scale = half_t(size / 15.5F);
    lowest = half_t(-size);
  }
};

/// 8.5 bits a weight.
struct Q8_0 {
  static constexpr int kSize = 32;
  static constexpr Encoding kEncoding = with_zero(8, 128, kSize);
  /// Never −128: ggml's x86 kernels negate codes, and that one has no opposite.
  static constexpr Quantizer kQuantizer{.encoding = kEncoding, .lowest_code = 1};
  static constexpr float kReach = 127;

  half_t scale;
  SignedPlane<kSize> codes;

  float value(int i) const { return scale * codes.values[i]; }
};

/// 1.125 bits a weight: a sign.
struct Q1_0 {
  static constexpr int kSize = 128;
  static constexpr Encoding kEncoding{.values = Values::kTable,
                                      .bits = 1,
                                      .table = {-1, 1},
                                      .group = kSize,
                                      .scales = Scales::kF16};
  static constexpr float kReach = 1;

  half_t scale;
  Plane<kSize, 1, 1> codes;

  float value(int i) const { return scale * (2 * codes[i] - 1); }
};

/// 2.25 bits a weight.
struct Q2_0 {
  static constexpr int kSize = 64;
  static constexpr Encoding kEncoding = with_zero(2, 1, kSize);
  static constexpr float kReach = 2;

  half_t scale;
  Plane<kSize, 2, 1> codes;

  float value(int i) const { return scale * (codes[i] - 1); }
};

/// `Digits` ternary digits in each of `Run` bytes, interleaved like a `Plane`. A byte is a fraction
/// of 256, and the digits are those after its point in base 3.
template <int Run, int Digits>
struct TernaryPlane {
  static constexpr int kCount = Run * Digits;

  std::uint8_t bytes[Run];

  int operator[](int index) const {
    int power = 3;
    for (int digit = 0; digit < index / Run; ++digit) power *= 3;
    return bytes[index % Run] * power / 256 % 3;
  }

  SUBTILE_HOST_DEVICE void unpack(std::uint8_t* codes) const {
    TernaryPlane rest = *this;
    for (int digit = 0; digit < Digits; ++digit) {
      for (int byte = 0; byte < Run; ++byte) {
        const std::uint8_t fraction = rest.bytes[byte];
        codes[digit * Run + byte] = (fraction > 255 / 3) + (fraction > 2 * 255 / 3);
        rest.bytes[byte] = fraction * 3;
      }
    }
  }

  /// Each fraction is rounded up, so that its digits read back.
  void pack(const std::uint8_t* codes) {
    for (int byte = 0; byte < Run; ++byte) {
      int numerator = 0;
      for (int digit = 0; digit < 5; ++digit)
        numerator = 3 * numerator + (digit < Digits ? codes[digit * Run + byte] : 0);
      bytes[byte] = divide_up(numerator * 256, 3 * 3 * 3 * 3 * 3);
    }
  }
};

/// 1.6875 bits a weight.
struct TQ1_0 {
  static constexpr int kSize = 256;
  static constexpr Encoding kEncoding = with_zero(2, 1, kSize);
  static constexpr float kReach = 1;

  TernaryPlane<32, 5> first;
  TernaryPlane<16, 5> middle;
  TernaryPlane<4, 4> last;
  half_t scale;

  static constexpr int kMiddle = decltype(first)::kCount;
  static constexpr int kLast = kMiddle + decltype(middle)::kCount;

  float value(int i) const {
    if (i < kMiddle) return scale * (first[i] - 1);
    return scale * ((i < kLast ? middle[i - kMiddle] : last[i - kLast]) - 1);
  }

  SUBTILE_HOST_DEVICE void lower(const LoweredBlock& target) const {
    first.unpack(target.codes);
    middle.unpack(target.codes + kMiddle);
    last.unpack(target.codes + kLast);
    *target.scales = scale;
  }

  void store(const LoweredBlock& source) {
    first.pack(source.codes);
    middle.pack(source.codes + kMiddle);
    last.pack(source.codes + kLast);
    scale = half_t(*source.scales);
  }
};

/// 2.0625 bits a weight.
struct TQ2_0 {
  static constexpr int kSize = 256;
  static constexpr Encoding kEncoding = with_zero(2, 1, kSize);
  static constexpr float kReach = 2;

  Plane<kSize, 2, 32> codes;
  half_t scale;

  float value(int i) const { return scale * (codes[i] - 1); }
};

}  // namespace subtile::ggml
