#pragma once

// The values that codes can stand for. Each type has `nearest(x)`, the level that is nearest to
// each lane, and `code(x)`, a float whose lowest byte is that level's code.

#include <array>

#include "formats/quantize/lanes.hpp"

namespace subtile {

/// A float of this size has no bits below the units. Adding it rounds to the nearest integer, and
/// leaves that integer in the lowest bits.
inline constexpr float kRounder = 0x1.8p23F;

/// The whole numbers from `lowest` to `highest`.
struct IntegerLevels {
  float lowest;
  float highest;
  /// The code of `lowest`.
  float lowest_code = 0;

  SUBTILE_HOST_DEVICE lanes::Floats nearest(lanes::Floats x) const {
    return clamp(x) + kRounder - kRounder;
  }

  SUBTILE_HOST_DEVICE lanes::Floats code(lanes::Floats x) const {
    return clamp(x) + (kRounder - lowest) + lowest_code;
  }

 private:
  SUBTILE_HOST_DEVICE lanes::Floats clamp(lanes::Floats x) const {
    return lanes::smaller(lanes::larger(x, lanes::splat(lowest)), lanes::splat(highest));
  }
};

/// Sixteen levels in rising order, whose codes are their places.
class TableLevels {
 public:
  constexpr explicit TableLevels(const std::array<float, 16>& table)
      : lowest(table.front()), highest(table.back()) {
    for (int i = 0; i < kSteps; ++i) {
      midpoints_[i] = (table[i] + table[i + 1]) / 2;
      steps_[i] = table[i + 1] - table[i];
    }
  }

  SUBTILE_HOST_DEVICE lanes::Floats nearest(lanes::Floats x) const {
    lanes::Floats level = lanes::splat(lowest);
    SUBTILE_UNROLL
    for (int i = 0; i < kSteps; ++i) level += lanes::if_at_least(x, midpoints_[i], steps_[i]);
    return level;
  }

  SUBTILE_HOST_DEVICE lanes::Floats code(lanes::Floats x) const {
    lanes::Floats place = lanes::splat(kRounder);
    SUBTILE_UNROLL
    for (const float midpoint : midpoints_) place += lanes::if_at_least(x, midpoint, 1);
    return place;
  }

  float lowest;
  float highest;

 private:
  static constexpr int kSteps = 15;

  /// From `midpoints_[i]` on, the nearest level is `steps_[i]` higher.
  float midpoints_[kSteps]{};
  float steps_[kSteps]{};
};

/// E2M1 has two magnitudes in each octave from 1 up, and the same step of a half below that.
struct E2m1Levels {
  static constexpr float kHighest = 6;

  /// Takes magnitudes only.
  SUBTILE_HOST_DEVICE static lanes::Floats nearest(lanes::Floats x) {
    using namespace lanes;
    constexpr std::int32_t kExponentBits = 0x7F800000;
    x = smaller(x, splat(kHighest));
    const Floats octave = larger(masked(x, kExponentBits), splat(1));
    return x + octave * 0x1p22F - octave * 0x1p22F;
  }

  /// Takes either sign, and never gives the code of −0.
  SUBTILE_HOST_DEVICE static lanes::Floats code(lanes::Floats x) {
    using namespace lanes;
    const Floats level = nearest(magnitude(x));
    // Codes 0 to 4 step by a half, 4 to 6 by one, and 6 to 7 by two.
    const Floats place = smaller(smaller(2 * level, level + 2), level * 0.5F + 4);
    return place + if_at_least(smaller(0 - x, level), 0.25F, 8) + kRounder;
  }
};

}  // namespace subtile
