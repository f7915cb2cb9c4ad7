#pragma once

// A format's quantiser, as data. `Fitter` runs it, on the host or a device.

#include <cstdint>

#include "formats/encoding.hpp"

namespace subtile {

/// The scales that a quantiser tries. The first guess just fits a group into the levels. Each trial
/// stretches the group by a factor between `from` and `to`, rounds it, and takes the least-squares
/// scale for those codes.
struct Search {
  int trials = 0;
  float from = 1;
  float to = 1;
  /// Where a scale has few digits, so many stored scales under and over the nearest one are judged
  /// by the error that they give.
  int below = 0;
  int above = 0;
};

struct Quantizer {
  /// Its `group` is ignored, since a whole row may be longer than that can say.
  Encoding encoding;
  /// The values that share a scale, with the zeros that pad them to a multiple of 16.
  std::int64_t group = encoding.group;
  Search search;
  /// Lower codes are never written.
  int lowest_code = 0;
  /// Under a superblock's scale: the whole numbers that a group's scale and minimum can be.
  int lowest_scale = 0;
  int highest_scale = 0;
  /// Whether other programs take a scale for a magnitude.
  bool has_positive_scales = false;
  /// Whether one f32 multiplies all the scales of the tensor.
  bool has_tensor_scale = false;

  /// The 8-bit formats that round under the largest value have no choice for importance to guide.
  constexpr bool takes_importance() const { return encoding.bits < 8 || search.trials > 0; }
};

/// The search for a group of integer codes.
Search integer_search(int bits, std::int64_t group);

/// The search when each value's error has a weight of its own. A few values then decide the error,
/// so it pays to try more scales, until one puts those values on levels.
Search weighted_search(const Quantizer& quantizer);

}  // namespace subtile
