#include "cuda/row_range.hpp"

#include <algorithm>
#include <cmath>

#include <subtile/core/narrow_float.hpp>

#include "base/arithmetic.hpp"
#include "cuda/layout.hpp"

namespace subtile::cuda {
namespace {

constexpr int kTopExponent = 14;
constexpr double kSmallestNormal = 0x1p-14;
// Eight times this, the largest weight of such a group, is normal after the loss of 2^16.
constexpr double kSmallestOneStep = 0x1p-1;
// A scale just below the top must not round up to it.
constexpr double kRoundingRoom = 1 + 0x1p-7;
// 2^exponent and its inverse are normal floats.
constexpr int kLargestExponent = 126;

// Dense floats have no groups, and any large matrix holds a few values that are nearly zero. So
// what must stay precise is the largest of each run of neighbours.
Magnitudes measure_dense(const Encoding& encoding, const LoweredRow& row, std::int64_t columns) {
  Magnitudes span;
  for (std::int64_t first = 0; first < columns; first += kSmallestGroup) {
    float largest = 0;
    for (std::int64_t column = first; column < first + kSmallestGroup; ++column) {
      const float magnitude = std::abs(code_value(encoding, row, column));
      if (std::isfinite(magnitude)) largest = std::max(largest, magnitude);
    }
    span.add(largest, largest);
  }
  return span;
}

RowRange range_of_row(const Magnitudes& span, float factor) {
  RowRange range = range_of(span);
  if (std::isfinite(factor) && factor != 0)
    range.magnitudes = {span.smallest * std::abs(factor), span.largest * std::abs(factor)};
  return range;
}

}  // namespace

RowRange range_of(const Magnitudes& magnitudes) {
  if (magnitudes.largest == 0) return {};
  const int exponent = std::clamp(kTopExponent - std::ilogb(magnitudes.largest * kRoundingRoom),
                                  -kLargestExponent, kLargestExponent);
  const double smallest = std::ldexp(magnitudes.smallest, exponent);
  const bool fits = smallest >= kSmallestNormal &&
                    std::ldexp(magnitudes.largest, exponent) <= static_cast<float>(half_t::max());
  return {static_cast<std::int8_t>(exponent), fits, fits && smallest >= kSmallestOneStep};
}

RowRanges::RowRanges(const Encoding& encoding) : encoding_(encoding) {
  if (encoding.values == Values::kInteger) largest_code_ = 1 << encoding.bits;
  if (encoding.values == Values::kE4M3) largest_code_ = static_cast<float>(float_e4m3_t::max());
  if (encoding.values == Values::kE5M2) largest_code_ = static_cast<float>(float_e5m2_t::max());
  if (encoding.values != Values::kTable) return;
  for (const double value : encoding.table) {
    const double magnitude = std::abs(value);
    largest_code_ = std::max(largest_code_, magnitude);
    table_fits_f16_ &=
        value == 0 || (magnitude >= kSmallestNormal && magnitude <= 1 << kTopExponent);
  }
}

RowRange RowRanges::measure(const LoweredRow& row, std::int64_t columns) const {
  if (encoding_.values == Values::kF16) return {};
  if (encoding_.bits > 8) return range_of_row(measure_dense(encoding_, row, columns), row.factor);

  Magnitudes span;
  for (std::int64_t group = 0; group < divide_up(columns, encoding_.group); ++group) {
    const std::int64_t superblock = group * encoding_.group / kSuperblock;
    const double scale = std::abs(double{row.super_scales[superblock]} * row.scales[group]);
    const double minimum =
        encoding_.offsets == Offsets::kMinimums
            ? std::abs(double{row.super_minimums[superblock]} * row.offsets[group])
            : 0;
    if (!std::isfinite(scale + minimum)) return {.exponent = kNotFinite};
    span.add(std::max(scale, minimum), scale * largest_code_ + minimum);
  }
  // A kernel scales d and dmin before it meets an s or m of zero, so those must fit by themselves.
  for (std::size_t i = 0; i < row.super_scales.size() && encoding_.has_two_levels(); ++i) {
    span.add(0, std::max(std::abs(row.super_scales[i]), std::abs(row.super_minimums[i])));
  }
  RowRange range = range_of_row(span, row.factor);
  range.fits_f16 &= table_fits_f16_;
  return range;
}

}  // namespace subtile::cuda
