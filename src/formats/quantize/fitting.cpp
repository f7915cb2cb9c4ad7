#include "formats/quantize/fitting.hpp"

#include <algorithm>
#include <array>
#include <bit>
#include <limits>

namespace subtile {
namespace {

using namespace lanes;

float stretch_of(Search search, int trial) {
  return search.from + (search.to - search.from) * trial / std::max(search.trials - 1, 1);
}

// Tries scales of type Number, from `below` codes under the nearest one to `above` codes over it.
template <class Number, std::size_t Size>
Number fit_e2m1(std::span<const float, Size> values, int below, int above, float tensor_scale,
                std::uint8_t* codes) {
  std::array<float, Size> magnitudes;
  for (std::size_t i = 0; i < Size; ++i) magnitudes[i] = std::abs(values[i]);
  const float ideal = bounds_of(magnitudes).highest / E2m1Levels::kHighest;
  const int nearest = Number(ideal / tensor_scale).bits();

  const int last = std::min<int>(nearest + above, Number::max().bits());
  int best = nearest;
  double least_error = std::numeric_limits<double>::infinity();
  for (int code = std::max(nearest - below, 0); code <= last; ++code) {
    const float scale = Number::from_bits(code) * tensor_scale;
    const double error = squared_error<Weighting::kEven>(magnitudes, E2m1Levels{}, {scale});
    best = error < least_error ? code : best;
    least_error = std::min(least_error, error);
  }
  round_to_codes(values, E2m1Levels{}, {Number::from_bits(best) * tensor_scale}, codes);
  return Number::from_bits(best);
}

}  // namespace

// Clipping pays more with fewer levels, and in a longer group, whose extreme lies further out.
Search integer_search(int bits, std::int64_t group) {
  const float spread = std::log2(static_cast<float>(group)) / static_cast<float>(1 << bits);
  return {bits <= 4 ? 10 : 5, 1 - 0.1F * std::min(spread, 1.0F), 1 + 0.8F * spread};
}

float largest_magnitude(std::span<const float> values) {
  // Magnitudes are in the order of their bits, and a search of integers is vectorised.
  std::int32_t largest = 0;
  for (const float value : values) {
    largest = std::max(largest, std::bit_cast<std::int32_t>(value) & 0x7FFFFFFF);
  }
  return std::bit_cast<float>(largest);
}

template <Weighting Kind, class Levels>
double squared_error(std::span<const float> values, const Levels& levels, Affine affine) {
  constexpr bool kIsEven = Kind == Weighting::kEven;
  // Counted in levels, where squares neither overflow nor vanish.
  const float inverse = affine.inverse();
  if (inverse == 0) {
    double total = 0;
    for (const double value : values) {
      const double miss = std::abs(value + affine.minimum);
      total += miss * miss * (kIsEven ? 1 : miss);
    }
    return total;
  }
  Floats total{};
  for (std::size_t i = 0; i < values.size(); i += kLanes) {
    const Floats x = (load(values, i) + affine.minimum) * inverse;
    const Floats miss = x - levels.nearest(x);
    total += kIsEven ? miss * miss : miss * miss * magnitude(x);
  }
  return double{sum(total)} * affine.scale * affine.scale * (kIsEven ? 1 : std::abs(affine.scale));
}

template <class Levels>
float refine_scale(std::span<const float> values, const Levels& levels, float guess,
                   Search search) {
  const float inverse = Affine{guess}.inverse();
  float best = 1;
  float best_gain = 0;
  for (int trial = 0; trial < search.trials; ++trial) {
    const float stretch = stretch_of(search, trial);
    Floats products{};
    Floats squares{};
    for (std::size_t i = 0; i < values.size(); i += kLanes) {
      const Floats x = load(values, i) * inverse;
      const Floats level = levels.nearest(x * stretch);
      const Floats weighted = magnitude(x) * level;
      products += weighted * x;
      squares += weighted * level;
    }
    if (sum(squares) == 0) continue;
    // Least squares: this scale leaves an error of Σ|x|·x² − gain.
    const float scale = sum(products) / sum(squares);
    const float gain = scale * sum(products);
    if (gain > best_gain) {
      best_gain = gain;
      best = scale;
    }
  }
  return guess * best;
}

Affine fit_affine(std::span<const float> values, float highest, Search search) {
  const Bounds bounds = bounds_of(values);
  const float minimum = std::max(-bounds.lowest, 0.0F);
  const float step = (bounds.highest + minimum) / highest;
  const float inverse = Affine{step}.inverse();

  // The group is moved onto 0..highest as x, and x ≈ slope · level + offset is fitted there.
  const IntegerLevels levels{0, highest};
  const auto count = static_cast<float>(values.size());
  const float most_offset = minimum * inverse;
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
        const Floats level = levels.nearest((x - offset) * stretch);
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
  return fit_e2m1<float_ue8m0_t>(values.first<32>(), 0, 1, 1, codes);
}

float_e4m3_t fit_nvfp4(std::span<const float> values, float tensor_scale, std::uint8_t* codes) {
  // E4M3 has eight scales an octave. These put the largest value between 7 and a little under 4.
  return fit_e2m1<float_e4m3_t>(values.first<16>(), 1, 5, tensor_scale, codes);
}

using Group = std::span<const float>;
template double squared_error<Weighting::kEven>(Group, const IntegerLevels&, Affine);
template double squared_error<Weighting::kByMagnitude>(Group, const IntegerLevels&, Affine);
template double squared_error<Weighting::kByMagnitude>(Group, const TableLevels&, Affine);
template float refine_scale(Group, const IntegerLevels&, float, Search);
template float refine_scale(Group, const TableLevels&, float, Search);

}  // namespace subtile
