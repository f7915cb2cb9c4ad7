#pragma once

#include <algorithm>
#include <cstdint>
#include <limits>

#include "formats/lowering.hpp"

namespace subtile::cuda {

struct Magnitudes {
  double smallest = std::numeric_limits<double>::infinity();
  double largest = 0;

  /// Takes in a group whose weights reach `top`, and which needs `step` to be held precisely.
  void add(double step, double top) {
    if (step != 0) smallest = std::min(smallest, step);
    largest = std::max(largest, top);
  }
};

/// Under f16 activations a weight is decoded to f16, whose range is too small for many formats.
/// So each row has an exponent: kernels multiply its scales by 2^exponent and divide its sums by
/// it.
struct RowRange {
  /// What brings the row's largest weight to between 2^14 and 2^15, or `kNotFinite`.
  std::int8_t exponent = 0;
  /// Whether every group's scale is then a normal f16, and so keeps all of f16's precision.
  bool fits_f16 = true;
  /// Whether that still holds for weights that are 2^16 times smaller, as `OneStepDecoder` makes
  /// them. Scales may then be 2^11 apart, where otherwise they may be 2^24.
  bool fits_one_step = true;
  /// What all that was found from, times the row's factor.
  Magnitudes magnitudes;
};

RowRange range_of(const Magnitudes& magnitudes);

/// Finds how rows of one encoding fit into f16. Codes that are infinite or NaN are ignored: they
/// stay what they are under any exponent.
class RowRanges {
 public:
  explicit RowRanges(const Encoding& encoding);

  RowRange measure(const LoweredRow& row, std::int64_t columns) const;

 private:
  Encoding encoding_;
  /// The largest magnitude of `T[code] − zero − z`, and at least 1, as the scale must fit too.
  double largest_code_ = 1;
  bool table_fits_f16_ = true;
};

}  // namespace subtile::cuda
