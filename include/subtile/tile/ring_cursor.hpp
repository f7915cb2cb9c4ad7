#pragma once

#include <cstdint>

#include "subtile/core/host_device.hpp"

namespace subtile {

/// A place in a ring of stages. Each role keeps its own, and a producer may keep several.
struct RingCursor {
  uint32_t stage = 0;  ///< Which buffer.
  uint32_t phase = 0;  ///< The number of finished laps, modulo 2.

  /// Moves to the next of `stages` stages.
  SUBTILE_HOST_DEVICE constexpr void advance(uint32_t stages) {
    if (++stage == stages) {
      stage = 0;
      phase ^= 1;
    }
  }
};

}  // namespace subtile
