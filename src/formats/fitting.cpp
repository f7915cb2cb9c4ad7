#include "formats/fitting.hpp"

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstring>
#include <limits>

namespace subtile {
namespace {

// A compiler may not reorder a sum of floats, so sums are spelled out in four lanes, which SSE2
// and NEON both have. That also gives the same file on every machine.
constexpr std::size_t kLanes = 4;
using Floats = float __attribute__((vector_size(4 * kLanes)));
using Integers = std::int32_t __attribute__((vector_size(4 * kLanes)));

Floats splat(float value) { return Floats{value, value, value, value}; }
Floats smaller(Floats a, Floats b) { return a < b ? a : b; }
Floats larger(Floats a, Floats b) { return a > b ? a : b; }
Integers bits_of(Floats lanes) { return std::bit_cast<Integers>(lanes); }
Floats floats_of(Integers lanes) { return std::bit_cast<Floats>(lanes); }
float sum(Floats lanes) { return (lanes[0] + lanes[2]) + (lanes[1] + lanes[3]); }

Floats load(std::span<const float> values, std::size_t first) {
  Floats lanes;
  std::memcpy(&lanes, &values[first], sizeof lanes);
  return lanes;
}

// A float of this size has no bits below the units, so adding it rounds to the nearest integer.
constexpr float kRounder = 0x1.8p23F;

Floats nearest(const IntegerLevels& levels, Floats x) {
  return smaller(larger(x, splat(levels.lowest)), splat(levels.highest)) + kRounder - kRounder;
}

Integers code_of(const IntegerLevels& levels, Floats x) {
  return __builtin_convertvector(nearest(levels, x) - levels.lowest, Integers);
}

Floats nearest(const TableLevels& levels, Floats x) {
  Floats level = splat(levels.lowest);
  for (std::size_t i = 0; i < levels.steps.size(); ++i) {
    level += floats_of((x >= levels.midpoints[i]) & bits_of(splat(levels.steps[i])));
  }
  return level;
}

Integers code_of(const TableLevels& levels, Floats x) {
  Integers code{};
  for (const float midpoint : levels.midpoints) code -= x >= midpoint;  // True is −1.
  return code;
}

constexpr std::int32_t kSignBit = std::numeric_limits<std::int32_t>::min();

// E2M1 has two values in each octave from 1 up, and the same step of a half below that.
Floats nearest(const E2m1Levels& /*levels*/, Floats x) {
  constexpr std::int32_t kExponentBits = 0x7F800000;
  const Floats magnitude = smaller(floats_of(bits_of(x) & ~kSignBit), splat(E2m1Levels::kHighest));
  const Floats rounder = larger(floats_of(bits_of(magnitude) & kExponentBits), splat(1)) * 0x1p22F;
  return floats_of(bits_of(magnitude + rounder - rounder) | (bits_of(x) & kSignBit));
}

Integers code_of(const E2m1Levels& levels, Floats x) {
  const Floats magnitude = floats_of(bits_of(nearest(levels, x)) & ~kSignBit);
  // Codes 0 to 4 step by a half, 4 to 6 by one, and 6 to 7 by two.
  const Floats code = smaller(smaller(2 * magnitude, magnitude + 2), magnitude / 2 + 4);
  return __builtin_convertvector(code, Integers) | ((x < 0) & (magnitude > 0) & 8);
}

// Zero for a scale of zero, or one so near it that the inverse overflows.
float inverse_of(float scale) { return std::abs(scale) >= 0x1p-127F ? 1 / scale : 0; }

float stretch_of(Search search, int trial) {
  return search.from + (search.to - search.from) * trial / std::max(search.trials - 1, 1);
}

// Tries the codes of Number from `first` to `last` as the scale.
template <class Number>
Number fit_e2m1_scale(std::span<const float> values, int first, int last, float tensor_scale,
                      std::uint8_t* codes) {
  Number best = Number::max();
  double least_error = std::numeric_limits<double>::infinity();
  for (int code = std::max(first, 0); code <= std::min<int>(last, Number::max().bits()); ++code) {
    const Number scale = Number::from_bits(code);
    const double error = squared_error(values, E2m1Levels{}, {scale * tensor_scale});
    if (error < least_error) {
      least_error = error;
      best = scale;
    }
  }
  round_to_codes(values, E2m1Levels{}, {best * tensor_scale}, codes);
  return best;
}

}  // namespace

TableLevels::TableLevels(const std::array<float, 16>& table)
    : lowest(table.front()), highest(table.back()) {
  for (std::size_t i = 0; i < steps.size(); ++i) {
    midpoints[i] = (table[i] + table[i + 1]) / 2;
    steps[i] = table[i + 1] - table[i];
  }
}

Bounds bounds_of(std::span<const float> values) {
  Floats low = load(values, 0);
  Floats high = low;
  for (std::size_t i = kLanes; i < values.size(); i += kLanes) {
    low = smaller(low, load(values, i));
    high = larger(high, load(values, i));
  }
  return {std::min(std::min(low[0], low[1]), std::min(low[2], low[3])),
          std::max(std::max(high[0], high[1]), std::max(high[2], high[3]))};
}

float largest_magnitude(std::span<const float> values) {
  // Magnitudes are in the order of their bits, and a search of integers is vectorised.
  std::int32_t largest = 0;
  for (const float value : values) {
    largest = std::max(largest, std::bit_cast<std::int32_t>(value) & ~kSignBit);
  }
  return std::bit_cast<float>(largest);
}

template <class Levels>
void round_to_codes(std::span<const float> values, const Levels& levels, Affine affine,
                    std::uint8_t* codes) {
  const float inverse = inverse_of(affine.scale);
  // Sixteen at a time, so that narrowing them fills one vector of bytes.
  std::array<std::int32_t, 16> wide;
  for (std::size_t first = 0; first < values.size(); first += wide.size()) {
    for (std::size_t i = 0; i < wide.size(); i += kLanes) {
      const Integers lanes = code_of(levels, (load(values, first + i) + affine.minimum) * inverse);
      std::memcpy(&wide[i], &lanes, sizeof lanes);
    }
    for (std::size_t i = 0; i < wide.size(); ++i) codes[first + i] = wide[i];
  }
}

template <class Levels>
double squared_error(std::span<const float> values, const Levels& levels, Affine affine) {
  // Counted in levels, where squares neither overflow nor vanish.
  const float inverse = inverse_of(affine.scale);
  if (inverse == 0) {
    double total = 0;
    for (const double value : values) total += (value + affine.minimum) * (value + affine.minimum);
    return total;
  }
  Floats total{};
  for (std::size_t i = 0; i < values.size(); i += kLanes) {
    const Floats x = (load(values, i) + affine.minimum) * inverse;
    const Floats miss = x - nearest(levels, x);
    total += miss * miss;
  }
  return double{sum(total)} * affine.scale * affine.scale;
}

template <class Levels>
float refine_scale(std::span<const float> values, const Levels& levels, float guess,
                   Search search) {
  const float inverse = inverse_of(guess);
  float best = 1;
  float best_gain = 0;
  for (int trial = 0; trial < search.trials; ++trial) {
    const float stretch = stretch_of(search, trial);
    Floats products{};
    Floats squares{};
    for (std::size_t i = 0; i < values.size(); i += kLanes) {
      const Floats x = load(values, i) * inverse;
      const Floats level = nearest(levels, x * stretch);
      products += x * level;
      squares += level * level;
    }
    if (sum(squares) == 0) continue;
    // Least squares: this scale leaves an error of Σx² − gain.
    const float scale = sum(products) / sum(squares);
    const float gain = scale * sum(products);
    if (gain > best_gain) {
      best_gain = gain;
      best = scale;
    }
  }
  return guess * best;
}

Affine fit_affine(std::span<const float> values, float highest, float least_minimum,
                  Search search) {
  const Bounds bounds = bounds_of(values);
  const float minimum = std::max(-bounds.lowest, least_minimum);
  const float step = (bounds.highest + minimum) / highest;
  const float inverse = inverse_of(step);

  // The group is moved onto 0..highest as x, and x ≈ slope · level + offset is fitted there.
  const IntegerLevels levels{0, highest};
  const auto count = static_cast<float>(values.size());
  const float most_offset = (minimum - least_minimum) * inverse;
  Affine best{step, minimum};
  float best_gain = 0;
  for (int trial = 0; trial < search.trials; ++trial) {
    float slope = 1 / stretch_of(search, trial);
    float offset = highest * (1 - slope) / 2;
    // Rounding and fitting take turns.
    for (int turn = 0; turn < 2 && slope > 0; ++turn) {
      const float stretch = 1 / slope;
      Floats xs{};
      Floats picked{};
      Floats products{};
      Floats squares{};
      for (std::size_t i = 0; i < values.size(); i += kLanes) {
        const Floats x = (load(values, i) + minimum) * inverse;
        const Floats level = nearest(levels, (x - offset) * stretch);
        xs += x;
        picked += level;
        products += x * level;
        squares += level * level;
      }
      const float determinant = count * sum(squares) - sum(picked) * sum(picked);
      if (determinant <= 0) break;
      offset = (sum(squares) * sum(xs) - sum(picked) * sum(products)) / determinant;
      offset = std::min(offset, most_offset);
      const float explained = sum(products) - offset * sum(picked);
      slope = explained / sum(squares);
      const float gain = slope * explained + offset * (2 * sum(xs) - count * offset);
      if (gain > best_gain) {
        best_gain = gain;
        best = {slope * step, minimum - offset * step};
      }
    }
  }
  return best;
}

float_ue8m0_t fit_mxfp4(std::span<const float> values, std::uint8_t* codes) {
  // The nearest power of two may clip the largest value, and the next one does not.
  const int guess = float_ue8m0_t(bounds_of(values).magnitude() / E2m1Levels::kHighest).bits();
  return fit_e2m1_scale<float_ue8m0_t>(values, guess, guess + 1, 1, codes);
}

float_e4m3_t fit_nvfp4(std::span<const float> values, float tensor_scale, std::uint8_t* codes) {
  // E4M3 has eight scales an octave. These put the largest value between 7 and a little under 4.
  const float ideal = bounds_of(values).magnitude() / E2m1Levels::kHighest;
  const int guess = float_e4m3_t(ideal * inverse_of(tensor_scale)).bits();
  return fit_e2m1_scale<float_e4m3_t>(values, guess - 1, guess + 5, tensor_scale, codes);
}

using Group = std::span<const float>;
template void round_to_codes(Group, const IntegerLevels&, Affine, std::uint8_t*);
template void round_to_codes(Group, const TableLevels&, Affine, std::uint8_t*);
template double squared_error(Group, const IntegerLevels&, Affine);
template double squared_error(Group, const TableLevels&, Affine);
template float refine_scale(Group, const IntegerLevels&, float, Search);
template float refine_scale(Group, const TableLevels&, float, Search);

}  // namespace subtile
