#pragma once

// How the quantisers choose scales and codes. All of it minimises the plain squared error. A group
// is a multiple of `kSmallestGroup` finite values.

#include <array>
#include <cstdint>
#include <span>

#include <subtile/core/narrow_float.hpp>

namespace subtile {

/// The whole numbers from `lowest` to `highest`. The code of `lowest` is 0.
struct IntegerLevels {
  float lowest;
  float highest;
};

/// Sixteen levels in rising order, whose codes are their places.
struct TableLevels {
  explicit TableLevels(const std::array<float, 16>& table);

  float lowest;
  float highest;
  /// From `midpoints[i]` on, the nearest level is `steps[i]` higher.
  std::array<float, 15> midpoints;
  std::array<float, 15> steps;
};

/// The values and codes of E2M1.
struct E2m1Levels {
  static constexpr float kHighest = 6;
};

/// `value ≈ scale · level − minimum`.
struct Affine {
  float scale = 0;
  float minimum = 0;
};

struct Bounds {
  float lowest;
  float highest;

  float magnitude() const { return highest > -lowest ? highest : -lowest; }
  /// The one that is further from zero.
  float extreme() const { return highest > -lowest ? highest : lowest; }
};

/// Scales to try. The first guess just fits the group into the levels; each trial stretches the
/// group by a factor between `from` and `to`, rounds it, and takes the best scale for those codes.
struct Search {
  int trials = 0;
  float from = 1;
  float to = 1;
};

Bounds bounds_of(std::span<const float> values);

/// For any number of values. NaN counts as larger than infinity.
float largest_magnitude(std::span<const float> values);

template <class Levels>
void round_to_codes(std::span<const float> values, const Levels& levels, Affine affine,
                    std::uint8_t* codes);

/// What rounding to the nearest levels would lose.
template <class Levels>
double squared_error(std::span<const float> values, const Levels& levels, Affine affine);

/// The best scale that the search finds around `guess`, and of its sign.
template <class Levels>
float refine_scale(std::span<const float> values, const Levels& levels, float guess, Search search);

/// A scale of either sign. Levels reach further down than up, so the extreme value goes there.
template <class Levels>
float fit_scale(std::span<const float> values, const Levels& levels, Search search) {
  return refine_scale(values, levels, bounds_of(values).extreme() / levels.lowest, search);
}

/// A scale and a minimum for the levels 0 to `highest`. `least_minimum` bounds the latter.
Affine fit_affine(std::span<const float> values, float highest, float least_minimum, Search search);

/// A scale as it is stored: finite, and not rounded down where the type has few digits left, since
/// that would clip the whole group.
template <class Number>
Number round_scale(float scale) {
  const float magnitude = scale < 0 ? -scale : scale;
  Number rounded = magnitude < Number::max() ? Number(magnitude) : Number::max();
  const bool is_subnormal = rounded.bits() >> Number::kMantissaBits == 0;
  if (is_subnormal && rounded < magnitude) rounded = Number::from_bits(rounded.bits() + 1);
  return Number::from_bits(rounded.bits() | (scale < 0 ? 1U << (Number::kBits - 1) : 0));
}

/// The scale of 32 E2M1 codes, which are written to `codes`.
float_ue8m0_t fit_mxfp4(std::span<const float> values, std::uint8_t* codes);

/// The same for 16 codes whose scale is multiplied by `tensor_scale`.
float_e4m3_t fit_nvfp4(std::span<const float> values, float tensor_scale, std::uint8_t* codes);

}  // namespace subtile
