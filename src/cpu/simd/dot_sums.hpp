#pragma once

#include "cpu/kernel.hpp"
#include "cpu/simd/vector.hpp"

namespace subtile::cpu::SUBTILE_CPU_LEVEL {

/// Rows of x by vectors of outputs.
struct Tile {
  int rows;
  int vectors;
};

/// The two ends of a dot product that sums in whole lanes.
struct WholeSums {
  static constexpr float kLift = 0;

  SUBTILE_CPU_INLINE static std::uint32_t start(int bias, int low, int high) {
    return -bias * (low + high);
  }
  SUBTILE_CPU_INLINE static Floats finish(Words sums) { return to_floats(sums); }
};

/// Sums in the mantissa of 1.5 · 2^23, whose last place is 1, so they need no conversion. The lift
/// comes off with the scale, which takes a fused multiply-add to be exact.
struct LiftedSums {
  static constexpr float kLift = 0x1.8p23F;

  SUBTILE_CPU_INLINE static std::uint32_t start(int bias, int low, int high) {
    return as<std::uint32_t>(kLift) + WholeSums::start(bias, low, high);
  }
  SUBTILE_CPU_INLINE static Floats finish(Words sums) { return as<Floats>(sums); }
};

/// The start of a dot product that sums each half of a vec4 in 16 bits. Those sums may wrap on the
/// way: only the last, with the bias taken off, has to fit.
struct Int16Sums {
  static constexpr float kLift = 0;
  /// Half of a step's columns go into each sum.
  static constexpr int kLargestSum = 2 * (32767 / 127);

  SUBTILE_CPU_INLINE static std::uint32_t start(int bias, int low, int high) {
    return static_cast<std::uint16_t>(-bias * low) | static_cast<std::uint32_t>(-bias * high) << 16;
  }
};

}  // namespace subtile::cpu::SUBTILE_CPU_LEVEL
