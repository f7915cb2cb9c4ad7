#pragma once

// How the quantisers choose scales.

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <span>

#include <subtile/core/narrow_float.hpp>

#include "formats/quantize/levels.hpp"

namespace subtile {

/// Scales to try. The first guess just fits the group into the levels; each trial stretches the
/// group by a factor between `from` and `to`, rounds it, and takes the best scale for those codes.
struct Search {
  int trials = 0;
  float from = 1;
  float to = 1;
};

/// The search for a group of integer codes. `copy/portable/quantize.h` repeats it on devices.
Search integer_search(int bits, std::int64_t group);

/// For any number of values. NaN counts as larger than infinity.
float largest_magnitude(std::span<const float> values);

/// How much each value's squared error counts. A free choice of scale under even weights clips
/// and shrinks the largest values, which costs a model more than the smaller error gains it.
enum class Weighting { kEven, kByMagnitude };

/// What rounding to the nearest levels would lose.
template <Weighting Kind, class Levels>
double squared_error(std::span<const float> values, const Levels& levels, Affine affine);

/// The best scale that the search finds around `guess`, and of its sign, weighting by magnitude.
template <class Levels>
float refine_scale(std::span<const float> values, const Levels& levels, float guess, Search search);

/// A scale of either sign. Levels reach further down than up, so the extreme value goes there.
template <class Levels>
inline float fit_scale(std::span<const float> values, const Levels& levels, Search search) {
  const float guess = bounds_of(values).extreme() / levels.lowest;
  return search.trials == 0 ? guess : refine_scale(values, levels, guess, search);
}

/// A scale and a minimum, neither negative, for the levels 0 to `highest`, weighting evenly.
Affine fit_affine(std::span<const float> values, float highest, Search search);

/// A scale as it is stored: finite, and not rounded down where the type has few digits left, since
/// that would clip the whole group.
template <class Number>
inline Number round_scale(float scale) {
  constexpr float kLargest = Number::max();
  const float magnitude = std::min(std::abs(scale), kLargest);
  const Number nearest(magnitude);
  const bool is_subnormal = nearest.bits() >> Number::kMantissaBits == 0;
  const unsigned bits = nearest.bits() + (is_subnormal && nearest < magnitude ? 1 : 0);
  return Number::from_bits(bits | unsigned{std::signbit(scale)} << (Number::kBits - 1));
}

/// The scale of 32 E2M1 codes, which are written to `codes`.
float_ue8m0_t fit_mxfp4(std::span<const float> values, std::uint8_t* codes);

/// The same for 16 codes whose scale is multiplied by `tensor_scale`.
float_e4m3_t fit_nvfp4(std::span<const float> values, float tensor_scale, std::uint8_t* codes);

}  // namespace subtile
