#include <array>
#include <cmath>

#include <fmt/core.h>

#include "ops/synthetic.hpp"

namespace subtile::testing {
namespace {

using enum Scales;
constexpr Offsets kZeroPoints = Offsets::kZeroPoints;
constexpr Offsets kMinimums = Offsets::kMinimums;

Corner integers(int bits, int zero, int group, Scales scales, Offsets offsets = Offsets::kNone) {
  return {{.bits = bits, .zero = zero, .group = group, .scales = scales, .offsets = offsets}};
}

/// Unevenly spaced entries in no order. Whole ones reach both ends of their range.
Corner table(int bits, bool has_fractions, int group, Scales scales) {
  constexpr std::array<float, 16> kEntries = {-127, 127, 0,  23, -64, 5,   -1,  90,
                                              -37,  2,   58, -9, 111, -83, -18, 41};
  Encoding encoding{.values = Values::kTable, .bits = bits, .group = group, .scales = scales};
  for (int code = 0; code < 1 << bits; ++code) {
    encoding.table[code] = has_fractions ? kEntries[code] / 131 : kEntries[code];
  }
  return {encoding};
}

Corner floats(Values values, int bits, int group = kSmallestGroup, Scales scales = kNone) {
  return {{.values = values, .bits = bits, .group = group, .scales = scales}};
}

Corner codebook(Codebook which, int group) {
  return {{.values = Values::kCodebook,
           .codebook = which,
           .group = group,
           .scales = kOddUnderF16,
           .has_factors = true}};
}

Corner with_factors(Corner corner) {
  corner.encoding.has_factors = true;
  return corner;
}

Corner gathered(Corner corner) {
  corner.is_gathered = true;
  return corner;
}

Corner essential(Corner corner) {
  corner.is_essential = true;
  return corner;
}

}  // namespace

std::string Corner::name() const {
  constexpr std::array kValues = {"int", "table", "e4m3", "e5m2", "f16", "bf16", "f32", "codebook"};
  constexpr std::array kScales = {"",     "f16",    "bf16",   "f32",    "e8m0",
                                  "e4m3", "i8xf16", "u4xf16", "oddxf16"};
  constexpr std::array kOffsets = {"", "+zeros", "+minimums"};
  std::string text = kValues[static_cast<int>(encoding.values)];
  if (encoding.values == Values::kInteger) {
    text += fmt::format("{}-{}", encoding.bits, encoding.zero);
  } else if (encoding.values == Values::kTable) {
    const bool is_whole = encoding.table[0] == std::trunc(encoding.table[0]);
    text += fmt::format("{}{}", encoding.bits, is_whole ? "" : "-fractions");
  } else if (encoding.values == Values::kCodebook) {
    text += fmt::format("{}", static_cast<int>(encoding.codebook));
  }
  if (encoding.scales != kNone) {
    text += fmt::format("/{}/{}",
                        encoding.group == kOneGroup ? "row" : fmt::format("g{}", encoding.group),
                        kScales[static_cast<int>(encoding.scales)]);
  }
  return fmt::format("{}{}{}{}", text, kOffsets[static_cast<int>(encoding.offsets)],
                     encoding.has_factors ? "+factors" : "", is_gathered ? "+gathered" : "");
}

const Corner& common_corner() { return corners().front(); }

const std::vector<Corner>& corners() {
  static const std::vector<Corner> kCorners = {
      essential(integers(4, 8, 128, kF16)),
      // Each width, with zeros at both ends of their range.
      integers(1, 0, 32, kF16),
      integers(2, 3, 64, kF16),
      integers(3, 4, 48, kF16),
      integers(4, 15, 16, kBF16),
      integers(5, 16, 256, kF32),
      integers(6, 32, kOneGroup, kF16),
      integers(7, 64, 32, kE8M0),
      integers(8, 128, 32, kF16),
      integers(8, 255, 16, kE4M3),
      integers(8, 0, 384, kBF16),
      integers(2, 1, kSmallestGroup, kNone),
      with_factors(integers(4, 8, kSmallestGroup, kNone)),
      with_factors(integers(8, 128, kSmallestGroup, kNone)),
      // Zero points.
      integers(1, 0, 128, kBF16, kZeroPoints),
      integers(2, 0, 16, kF16, kZeroPoints),
      integers(4, 0, 128, kF16, kZeroPoints),
      integers(4, 0, kOneGroup, kF32, kZeroPoints),
      integers(7, 0, 80, kF16, kZeroPoints),
      integers(8, 0, 64, kBF16, kZeroPoints),
      with_factors(integers(5, 0, 32, kE8M0, kZeroPoints)),
      // Minimums.
      integers(4, 0, 32, kF16, kMinimums),
      integers(5, 0, 64, kBF16, kMinimums),
      with_factors(integers(8, 0, 48, kF32, kMinimums)),
      integers(3, 2, 128, kF16, kMinimums),
      // Two levels of scale.
      integers(2, 0, 16, kUint4UnderF16, kMinimums),
      integers(3, 4, 16, kInt8UnderF16),
      integers(4, 0, 32, kInt8UnderF16, kMinimums),
      integers(5, 0, 32, kInt8UnderF16, kMinimums),
      integers(6, 32, 16, kInt8UnderF16),
      with_factors(integers(8, 128, 32, kInt8UnderF16)),
      // Tables.
      table(1, false, 128, kF16),
      table(2, false, 32, kInt8UnderF16),
      table(3, false, 16, kInt8UnderF16),
      table(4, false, 32, kE8M0),
      with_factors(table(4, false, 16, kE4M3)),
      with_factors(table(4, false, kSmallestGroup, kNone)),
      table(2, true, 48, kF16),
      table(3, true, 256, kBF16),
      table(4, true, 64, kF32),
      // Codebooks, without signs and with the largest weights.
      codebook(Codebook::kIq1, 16),
      codebook(Codebook::kIq3Xxs, 32),
      // Floats.
      floats(Values::kE4M3, 8),
      floats(Values::kE4M3, 8, 128, kF32),
      floats(Values::kE4M3, 8, 32, kE8M0),
      with_factors(floats(Values::kE5M2, 8)),
      floats(Values::kE5M2, 8, 64, kBF16),
      floats(Values::kF16, 16),
      floats(Values::kBF16, 16),
      floats(Values::kF32, 32),
      // Columns in another order.
      gathered(integers(4, 0, 128, kF16, kZeroPoints)),
      essential(gathered(with_factors(integers(3, 0, 48, kF32, kZeroPoints)))),
      gathered(floats(Values::kE4M3, 8, 16, kF16)),
      gathered(integers(4, 8, 128, kF16)),
  };
  return kCorners;
}

}  // namespace subtile::testing
