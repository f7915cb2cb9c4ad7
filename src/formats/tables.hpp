#pragma once

#include <array>

#include "formats/encoding.hpp"
#include "formats/quantize/quantizer.hpp"

namespace subtile {

/// E2M1 as a table of twice its values, which are whole numbers. `kE2m1Factor` undoes that.
constexpr Encoding e2m1_encoding(int group, Scales scales) {
  return {.values = Values::kTable,
          .bits = 4,
          .table = {0, 1, 2, 3, 4, 6, 8, 12, 0, -1, -2, -3, -4, -6, -8, -12},
          .group = group,
          .scales = scales,
          .has_factors = true};
}
inline constexpr float kE2m1Factor = 0.5F;

constexpr bool is_e2m1(const Encoding& encoding) {
  return encoding.table == e2m1_encoding(encoding.group, encoding.scales).table;
}

/// The nearest power of two may clip the largest value, and the next one does not.
inline constexpr Search kMxfp4Search{.above = 1};
/// E4M3 has eight scales an octave. These put the largest value between 7 and a little under 4.
inline constexpr Search kNvfp4Search{.below = 1, .above = 5};

/// The next value of MXFP4 is beyond f32.
inline constexpr float kLargestMxfp4 = 0x1.8p127F;

/// The levels of ggml's IQ4_NL and IQ4_XS.
inline constexpr std::array<float, 16> kIq4Levels{-127, -104, -83, -65, -49, -35, -22, -10,
                                                  1,    13,   25,  38,  53,  69,  89,  113};

}  // namespace subtile
