#pragma once

#include <array>

namespace subtile {

/// The floating-point types of activations, results and dequantised weights.
enum class Real { kF16, kBF16, kF32 };

constexpr int bytes_of(Real type) { return type == Real::kF32 ? 4 : 2; }

/// What a code stands for: `T[code]` below.
enum class Values {
  kInteger,  ///< The code itself, unsigned, of 1 to 8 bits.
  kTable,    ///< `table[code]`, for 1 to 4 bits.
  kE4M3,
  kE5M2,
  kF16,
  kBF16,
  kF32,
  kCodebook,  ///< One of the eight weights of a `Codeword`, which takes the place of eight codes.
};

/// The vector codebooks, which formats/codebook.hpp describes.
enum class Codebook { kNone, kIq1, kIq2Xxs, kIq2Xs, kIq2S, kIq3Xxs, kIq3S };

/// The narrowest type that holds every `s` and `m` exactly. A back end may keep a wider one.
enum class Scales {
  kNone,  ///< s = 1, and there are no groups.
  kF16,
  kBF16,
  kF32,
  kE8M0,
  kE4M3,
  kInt8UnderF16,   ///< s and m are in -128..127, under an f16 d and dmin for each superblock.
  kUint4UnderF16,  ///< The same with s and m in 0..15. Only with minimums.
  kOddUnderF16,    ///< s is one of 1, 3, ..., 31 under an f16 d. With codebooks, and only them.
};

/// Bytes of one `s`.
constexpr int bytes_of(Scales type) {
  switch (type) {
    case Scales::kNone: return 0;
    case Scales::kF16:
    case Scales::kBF16: return 2;
    case Scales::kF32: return 4;
    default: return 1;
  }
}

/// What each group carries beside its scale. Only integer codes have offsets.
enum class Offsets {
  kNone,
  kZeroPoints,  ///< z, an integer that a code could hold. `Encoding::zero` is then 0.
  kMinimums,    ///< m, of the scales' type.
};

/// Columns that share one `d` and `dmin`.
inline constexpr int kSuperblock = 256;
/// Every group is a multiple of this, which is the depth of one tensor core step.
inline constexpr int kSmallestGroup = 16;

/// The one form that every format is lowered to, and all that a kernel knows about a format:
///
///     w = factor[row] · (d · s[group] · (T[code] − zero − z[group]) − dmin · m[group])
///
/// Terms that an encoding lacks are 1 (factor, d, s, dmin) or 0 (zero, z, m).
struct Encoding {
  Values values = Values::kInteger;
  /// The width of a code: 1 to 8, or 16 and 32 for dense floats. Codewords count as 8.
  int bits = 8;
  /// Subtracted from every integer code. Between 0 and the largest code.
  int zero = 0;
  /// Whole numbers in -127..127 wherever the format allows it, since those suit integer dot
  /// products and are exact in every float type. What is left over goes into `factor`.
  std::array<float, 16> table{};
  Codebook codebook = Codebook::kNone;
  /// Columns that share a scale. 16 or 32 under two-level scales; the last group may be short.
  int group = kSmallestGroup;
  Scales scales = Scales::kNone;
  Offsets offsets = Offsets::kNone;
  /// Whether `factor` can differ from 1.
  bool has_factors = false;

  constexpr bool has_two_levels() const {
    return scales == Scales::kInt8UnderF16 || scales == Scales::kUint4UnderF16 ||
           scales == Scales::kOddUnderF16;
  }
  /// Bytes that one `z` or `m` takes beside its scale. A 4-bit minimum shares its scale's byte.
  constexpr int offset_bytes() const {
    if (offsets == Offsets::kZeroPoints) return 1;
    return offsets == Offsets::kNone || scales == Scales::kUint4UnderF16 ? 0 : bytes_of(scales);
  }
  /// Bytes that a code takes in a `LoweredRow`.
  constexpr int code_bytes() const { return bits <= 8 ? 1 : bits / 8; }

  friend bool operator==(const Encoding&, const Encoding&) = default;
};

}  // namespace subtile
