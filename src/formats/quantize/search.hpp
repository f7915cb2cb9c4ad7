#pragma once

// The searches for one group's scale, for the host and devices. A `Group` is a view of a multiple
// of 16 finite values:
//
//     size                   their number
//     load(i)                the four from index i
//     part(first, count)     a `Group` of some of them
//     weights(i)             optionally, how much the squared error of each of four counts

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <type_traits>

#include "formats/lowered_block.hpp"
#include "formats/quantize/levels.hpp"
#include "formats/quantize/quantizer.hpp"

namespace subtile {

template <class Group>
concept Weighted = requires(Group group) { group.weights(0); };

/// How much each squared error counts in a group without weights. A free choice of scale under even
/// weights clips and shrinks the largest values, which costs a model more than it gains.
enum class Weighting { kEven, kByMagnitude };

/// The weights of the four values from `first`, which are `x`.
template <Weighting Default, class Group>
SUBTILE_HOST_DEVICE lanes::Floats weights_of(const Group& group, std::int64_t first,
                                             [[maybe_unused]] lanes::Floats x) {
  if constexpr (Weighted<Group>) {
    return group.weights(first);
  } else {
    return Default == Weighting::kEven ? lanes::splat(1) : lanes::magnitude(x);
  }
}

/// Zero for a scale of zero, or one so near it that the inverse overflows.
SUBTILE_HOST_DEVICE inline float inverse_of(float scale) {
  return std::abs(scale) >= 0x1p-127F ? 1 / scale : 0;
}

struct Bounds {
  float lowest;
  float highest;

  SUBTILE_HOST_DEVICE float magnitude() const { return highest > -lowest ? highest : -lowest; }
  /// The bound that is further from zero. Either is as likely, so it is found without a branch.
  SUBTILE_HOST_DEVICE float extreme() const { return std::copysign(magnitude(), highest + lowest); }
};

template <class Group>
SUBTILE_HOST_DEVICE Bounds bounds_of(const Group& group) {
  using namespace lanes;
  Floats low = splat(INFINITY);
  Floats high = splat(-INFINITY);
  SUBTILE_ROLLED
  for (std::int64_t i = 0; i < group.size; i += 2 * kLanes) {
    const Floats first = group.load(i);
    const Floats second = group.load(i + kLanes);
    low = smaller(low, smaller(first, second));
    high = larger(high, larger(first, second));
  }
  return {fold(low, [](Floats a, Floats b) { return smaller(a, b); }),
          fold(high, [](Floats a, Floats b) { return larger(a, b); })};
}

/// What rounding `value ≈ scale · level − offset` to the nearest levels would lose.
template <Weighting Default, class Group, class Levels>
SUBTILE_HOST_DEVICE double squared_error(const Group& group, const Levels& levels,
                                         GroupParameters affine) {
  using namespace lanes;
  const float inverse = inverse_of(affine.scale);
  if (inverse == 0) {
    double total = 0;
    SUBTILE_ROLLED
    for (std::int64_t i = 0; i < group.size; i += kLanes) {
      const Floats values = group.load(i);
      const Floats weights = weights_of<Default>(group, i, values);
      SUBTILE_UNROLL
      for (int lane = 0; lane < kLanes; ++lane) {
        const double miss = double{values[lane]} + affine.offset;
        total += miss * miss * weights[lane];
      }
    }
    return total;
  }
  // Counted in levels, where squares neither overflow nor vanish.
  Floats total{};
  SUBTILE_ROLLED
  for (std::int64_t i = 0; i < group.size; i += kLanes) {
    Floats x = (group.load(i) + affine.offset) * inverse;
    if constexpr (std::is_same_v<Levels, E2m1Levels>) x = magnitude(x);
    const Floats miss = x - levels.nearest(x);
    total += miss * miss * weights_of<Default>(group, i, x);
  }
  const bool are_weights_scaled = Default == Weighting::kByMagnitude && !Weighted<Group>;
  return double{sum(total)} * affine.scale * affine.scale *
         (are_weights_scaled ? std::abs(affine.scale) : 1);
}

SUBTILE_HOST_DEVICE inline float stretch_of(const Search& search, int trial) {
  return search.from + (search.to - search.from) * trial / std::max(search.trials - 1, 1);
}

/// The best scale that the search finds around `guess`, and of its sign.
template <class Group, class Levels>
SUBTILE_HOST_DEVICE float search_scale(const Group& group, const Levels& levels, float guess,
                                       const Search& search) {
  using namespace lanes;
  const float inverse = inverse_of(guess);
  float best = 1;
  float best_gain = 0;
  SUBTILE_ROLLED
  for (int trial = 0; trial < search.trials; ++trial) {
    const float stretch = stretch_of(search, trial);
    Floats products{};
    Floats squares{};
    SUBTILE_ROLLED
    for (std::int64_t i = 0; i < group.size; i += kLanes) {
      const Floats x = group.load(i) * inverse;
      const Floats level = levels.nearest(x * stretch);
      const Floats weighted = weights_of<Weighting::kByMagnitude>(group, i, x) * level;
      products += weighted * x;
      squares += weighted * level;
    }
    if (sum(squares) == 0) continue;
    // Least squares: this scale leaves an error of Σ weight · x² − gain.
    const float scale = sum(products) / sum(squares);
    const float gain = scale * sum(products);
    if (gain > best_gain) {
      best_gain = gain;
      best = scale;
    }
  }
  return guess * best;
}

/// A scale and a minimum for levels that start at 0. The minimum is at least `least_minimum`.
template <class Group>
SUBTILE_HOST_DEVICE GroupParameters search_scale_and_minimum(const Group& group,
                                                             const IntegerLevels& levels,
                                                             float least_minimum,
                                                             const Search& search) {
  using namespace lanes;
  const Bounds bounds = bounds_of(group);
  const float minimum = std::max(-bounds.lowest, least_minimum);
  const float step = (bounds.highest + minimum) / levels.highest;
  const float inverse = inverse_of(step);

  // The group is moved onto the levels as x, and x ≈ slope · level + offset is fitted there.
  Floats weights{};
  Floats xs{};
  SUBTILE_ROLLED
  for (std::int64_t i = 0; i < group.size; i += kLanes) {
    const Floats x = (group.load(i) + minimum) * inverse;
    weights += weights_of<Weighting::kEven>(group, i, x);
    xs += weights_of<Weighting::kEven>(group, i, x) * x;
  }
  const float weight_sum = sum(weights);
  const float x_sum = sum(xs);
  const float most_offset = (minimum - least_minimum) * inverse;
  GroupParameters best{step, minimum};
  float best_gain = 0;
  SUBTILE_ROLLED
  for (int trial = 0; trial < search.trials; ++trial) {
    float slope = 1 / stretch_of(search, trial);
    float offset = levels.highest * (1 - slope) / 2;
    // Rounding and fitting alternate.
    SUBTILE_ROLLED
    for (int iteration = 0; iteration < 2 && slope > 0; ++iteration) {
      const float stretch = 1 / slope;
      Floats picked{};
      Floats products{};
      Floats squares{};
      SUBTILE_ROLLED
      for (std::int64_t i = 0; i < group.size; i += kLanes) {
        const Floats x = (group.load(i) + minimum) * inverse;
        const Floats level = levels.nearest((x - offset) * stretch);
        const Floats weighted = weights_of<Weighting::kEven>(group, i, x) * level;
        picked += weighted;
        products += weighted * x;
        squares += weighted * level;
      }
      const float determinant = weight_sum * sum(squares) - sum(picked) * sum(picked);
      if (determinant <= 0) break;
      offset = (sum(squares) * x_sum - sum(picked) * sum(products)) / determinant;
      offset = std::min(offset, most_offset);
      const float explained = sum(products) - offset * sum(picked);
      slope = explained / sum(squares);
      const float gain = slope * explained + offset * (2 * x_sum - weight_sum * offset);
      if (gain > best_gain) {
        best_gain = gain;
        best = {slope * step, minimum - offset * step};
      }
    }
  }
  return best;
}

/// The candidate of least error so far. The first of equals stays.
struct BestCandidate {
  GroupParameters parameters;
  double error = INFINITY;

  SUBTILE_HOST_DEVICE void offer(GroupParameters candidate, double its_error) {
    parameters = its_error < error ? candidate : parameters;
    error = std::min(error, its_error);
  }
};

}  // namespace subtile
