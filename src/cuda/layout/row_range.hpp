#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <cstring>
#include <limits>

#include <subtile/core/narrow_float.hpp>

#include "cuda/layout/layout.hpp"

namespace subtile::cuda {

struct Magnitudes {
  double smallest = std::numeric_limits<double>::infinity();
  double largest = 0;
  /// False once any scale was not finite. `smallest` and `largest` then mean nothing.
  bool is_finite = true;

  /// Takes in a group whose weights reach `top`, and which needs `step` to be held precisely.
  SUBTILE_HOST_DEVICE void add(double step, double top) {
    if (step != 0) smallest = std::min(smallest, step);
    largest = std::max(largest, top);
  }
};

/// Under f16 activations a weight is decoded to f16, whose range is too small for many formats.
/// So each row has an exponent: kernels multiply its scales by 2^exponent and divide its sums by
/// it.
struct RowRange {
  /// What brings the row's largest weight to between 2^14 and 2^15, or `kNotFinite`.
  std::int8_t exponent = 0;
  /// Whether every group's scale is then a normal f16, and so keeps all of f16's precision.
  bool fits_f16 = true;
  /// Whether that still holds for the smaller weights that `OneStepDecoder` makes. Scales may then
  /// be about 2^11 apart, where otherwise they may be 2^24.
  bool fits_one_step = true;
  /// The row's smallest scale and largest weight, times its factor.
  Magnitudes magnitudes;
};

struct MatrixRanges {
  /// Whether every row fits, each under its own exponent.
  RowRange worst_row;
  /// The same for all rows under one exponent, which their transpose needs.
  RowRange whole_range;
};

inline constexpr int kTopExponent = 14;
inline constexpr double kSmallestNormal = 0x1p-14;

/// `bits` is the width of the codes.
SUBTILE_HOST_DEVICE inline RowRange range_of(const Magnitudes& magnitudes, int bits) {
  // A group's largest weight is 2^(bits − 1) times its scale. `OneStepDecoder` makes it
  // 2^(20 − bits) times smaller, and it must stay normal.
  const double smallest_one_step = std::ldexp(kSmallestNormal, 21 - 2 * std::min(bits, 4));
  // A scale just below the top must not round up to it.
  constexpr double kRoundingRoom = 1 + 0x1p-7;
  // 2^exponent and its inverse are normal floats.
  constexpr int kLargestExponent = 126;

  if (magnitudes.largest == 0) return {};
  const int exponent = std::clamp(kTopExponent - std::ilogb(magnitudes.largest * kRoundingRoom),
                                  -kLargestExponent, +kLargestExponent);
  const double smallest = std::ldexp(magnitudes.smallest, exponent);
  const bool fits = smallest >= kSmallestNormal &&
                    std::ldexp(magnitudes.largest, exponent) <= static_cast<float>(half_t::max());
  return {static_cast<std::int8_t>(exponent), fits, fits && smallest >= smallest_one_step};
}

/// Finds how rows of one encoding fit into f16. Codes that are infinite or NaN are ignored: they
/// stay what they are under any exponent.
class RowRanges {
 public:
  explicit RowRanges(const Encoding& encoding) : encoding_(encoding) {
    if (encoding.values == Values::kInteger) largest_code_ = 1 << encoding.bits;
    // More than 448, so that a row's largest scale comes to 64 at most, and a scale of 1 to just
    // that.
    if (encoding.values == Values::kE4M3) largest_code_ = 504;
    if (encoding.values == Values::kE5M2) largest_code_ = static_cast<float>(float_e5m2_t::max());
    if (encoding.values == Values::kCodebook) largest_code_ = shape_of(encoding.codebook).largest;
    if (encoding.values != Values::kTable) return;
    for (const double value : encoding.table) {
      const double magnitude = std::abs(value);
      largest_code_ = std::max(largest_code_, magnitude);
      table_fits_f16_ &=
          value == 0 || (magnitude >= kSmallestNormal && magnitude <= 1 << kTopExponent);
    }
  }

  /// False for weights that are f16 already.
  SUBTILE_HOST_DEVICE bool has_exponents() const { return encoding_.values != Values::kF16; }

  /// Dense floats have no groups, and any large matrix holds a few values that are nearly zero. So
  /// what must stay precise is the largest of each run of `kSmallestGroup` neighbours.
  SUBTILE_HOST_DEVICE float largest_of_run(const std::uint8_t* codes) const {
    return encoding_.values == Values::kBF16 ? largest_finite<bfloat16_t>(codes)
                                             : largest_finite<float>(codes);
  }

  SUBTILE_HOST_DEVICE void add_group(Magnitudes& span, float super_scale, float group_scale,
                                     float super_minimum, float offset) const {
    const double scale = std::abs(double{super_scale} * group_scale);
    const double minimum =
        encoding_.offsets == Offsets::kMinimums ? std::abs(double{super_minimum} * offset) : 0;
    span.is_finite &= std::isfinite(scale + minimum);
    span.add(std::max(scale, minimum), scale * largest_code_ + minimum);
  }

  /// A kernel scales d and dmin before it meets an s or m of zero, so they must fit by themselves.
  SUBTILE_HOST_DEVICE void add_superblock(Magnitudes& span, float scale, float minimum) const {
    if (encoding_.has_two_levels()) span.add(0, std::max(std::abs(scale), std::abs(minimum)));
  }

  SUBTILE_HOST_DEVICE RowRange finish(const Magnitudes& span, float factor) const {
    if (!span.is_finite) return {.exponent = kNotFinite};
    if (!has_exponents()) return {};
    RowRange range = range_of(span, encoding_.bits);
    range.fits_f16 &= table_fits_f16_;
    if (std::isfinite(factor) && factor != 0)
      range.magnitudes = {span.smallest * std::abs(factor), span.largest * std::abs(factor)};
    return range;
  }

 private:
  template <class Number>
  SUBTILE_HOST_DEVICE static float largest_finite(const std::uint8_t* codes) {
    float largest = 0;
    for (int index = 0; index < kSmallestGroup; ++index) {
      Number number;
      memcpy(&number, codes + index * sizeof number, sizeof number);
      const float magnitude = std::abs(static_cast<float>(number));
      if (std::isfinite(magnitude)) largest = std::max(largest, magnitude);
    }
    return largest;
  }

  Encoding encoding_;
  /// The largest magnitude of `T[code] − zero − z`, and at least 1, as the scale must fit too.
  double largest_code_ = 1;
  bool table_fits_f16_ = true;
};

}  // namespace subtile::cuda
