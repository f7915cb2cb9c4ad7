#pragma once

// The values that codes can stand for, and rounding to them. A group, here and in fitting.hpp, is a
// multiple of 16 finite values.

#include <array>
#include <cmath>
#include <cstdint>
#include <span>

#include "formats/quantize/lanes.hpp"

namespace subtile {

/// The whole numbers from `lowest` to `highest`. The code of `lowest` is 0.
struct IntegerLevels {
  float lowest;
  float highest;

  lanes::Floats nearest(lanes::Floats x) const { return clamp(x) + kRounder - kRounder; }

  /// Only the low byte of each lane counts.
  lanes::Integers code(lanes::Floats x) const {
    return lanes::bits_of(clamp(x) + (kRounder - lowest));
  }

 private:
  // A float of this size has no bits below the units, so adding it rounds to the nearest integer.
  static constexpr float kRounder = 0x1.8p23F;

  lanes::Floats clamp(lanes::Floats x) const {
    return lanes::smaller(lanes::larger(x, lanes::splat(lowest)), lanes::splat(highest));
  }
};

/// Sixteen levels in rising order, whose codes are their places.
class TableLevels {
 public:
  constexpr explicit TableLevels(const std::array<float, 16>& table) : lowest(table.front()) {
    for (std::size_t i = 0; i < steps_.size(); ++i) {
      midpoints_[i] = (table[i] + table[i + 1]) / 2;
      steps_[i] = table[i + 1] - table[i];
    }
  }

  lanes::Floats nearest(lanes::Floats x) const {
    lanes::Floats level = lanes::splat(lowest);
    for (std::size_t i = 0; i < steps_.size(); ++i) {
      level += lanes::floats_of((x >= midpoints_[i]) & lanes::bits_of(lanes::splat(steps_[i])));
    }
    return level;
  }

  lanes::Integers code(lanes::Floats x) const {
    lanes::Integers passed{};
    for (const float midpoint : midpoints_) passed -= x >= midpoint;  // True is −1.
    return passed;
  }

  float lowest;

 private:
  /// From `midpoints_[i]` on, the nearest level is `steps_[i]` higher.
  std::array<float, 15> midpoints_{};
  std::array<float, 15> steps_{};
};

/// The magnitudes of E2M1: two in each octave from 1 up, and the same step of a half below that.
struct E2m1Levels {
  static constexpr float kHighest = 6;

  static lanes::Floats nearest(lanes::Floats x) {
    using namespace lanes;
    constexpr std::int32_t kExponentBits = 0x7F800000;
    x = smaller(x, splat(kHighest));
    const Floats octave = larger(floats_of(bits_of(x) & kExponentBits), splat(1));
    return x + octave * 0x1p22F - octave * 0x1p22F;
  }

  /// Takes either sign, and never gives the code of −0.
  static lanes::Integers code(lanes::Floats x) {
    using namespace lanes;
    const Floats level = nearest(magnitude(x));
    // Codes 0 to 4 step by a half, 4 to 6 by one, and 6 to 7 by two.
    const Floats place = smaller(smaller(2 * level, level + 2), level / 2 + 4);
    return __builtin_convertvector(place, Integers) | ((x < 0) & (level > 0) & 8);
  }
};

/// `value ≈ scale · level − minimum`.
struct Affine {
  float scale = 0;
  float minimum = 0;

  /// Zero for a scale of zero, or one so near it that the inverse overflows.
  float inverse() const { return std::abs(scale) >= 0x1p-127F ? 1 / scale : 0; }
};

struct Bounds {
  float lowest;
  float highest;

  float magnitude() const { return highest > -lowest ? highest : -lowest; }
  /// The one that is further from zero. It is a coin toss, so it is found without a branch.
  float extreme() const { return std::copysign(magnitude(), highest + lowest); }
};

/// For any multiple of 8 values.
inline Bounds bounds_of(std::span<const float> values) {
  using namespace lanes;
  Floats low = smaller(load(values, 0), load(values, kLanes));
  Floats high = larger(load(values, 0), load(values, kLanes));
  for (std::size_t i = 2 * kLanes; i < values.size(); i += 2 * kLanes) {
    low = smaller(low, smaller(load(values, i), load(values, i + kLanes)));
    high = larger(high, larger(load(values, i), load(values, i + kLanes)));
  }
  return {fold(low, smaller), fold(high, larger)};
}

template <class Levels>
inline void round_to_codes(std::span<const float> values, const Levels& levels, Affine affine,
                           std::uint8_t* __restrict codes) {
  const float inverse = affine.inverse();
  std::array<lanes::Integers, 4> wide;
  for (std::size_t first = 0; first < values.size(); first += wide.size() * lanes::kLanes) {
    for (std::size_t i = 0; i < wide.size(); ++i) {
      const lanes::Floats four = lanes::load(values, first + i * lanes::kLanes);
      wide[i] = levels.code((four + affine.minimum) * inverse);
    }
    lanes::store_low_bytes(wide, codes + first);
  }
}

}  // namespace subtile
