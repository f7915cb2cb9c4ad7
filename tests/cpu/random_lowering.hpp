#pragma once

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstring>
#include <numeric>
#include <random>
#include <vector>

#include <subtile/core/narrow_float.hpp>

#include "formats/codebook.hpp"
#include "formats/lowering.hpp"
#include "runtime/region.hpp"

namespace subtile {

/// A matrix of any `Encoding`, also one that no format lowers to. Row 0 has the least code in every
/// column and row 1 the greatest, which gives the largest sums; the rest is random.
class RandomLowering final : public Lowering {
 public:
  explicit RandomLowering(const LoweredMatrix& shape) : Lowering(shape) {}

  void lower_row(std::int64_t row, LoweredRow& target) const override {
    const Encoding& encoding = matrix().encoding;
    std::minstd_rand random(row * 7919 + 1);
    const std::int64_t columns = matrix().columns;
    for (std::int64_t column = 0; column < columns; ++column) {
      if (encoding.values == Values::kCodebook) {
        if (column % kCodewordColumns == 0)
          store_codeword(target.codes.data(), column, pick_codeword(row, random));
        continue;
      }
      const std::uint32_t code = pick_code(row, random);
      std::memcpy(&target.codes[column * encoding.code_bytes()], &code, encoding.code_bytes());
    }
    for (std::int64_t group = 0; group * encoding.group < columns; ++group) {
      if (encoding.scales != Scales::kNone) target.scales[group] = pick_scale(random);
      if (encoding.offsets == Offsets::kMinimums) target.offsets[group] = pick_scale(random);
      if (encoding.offsets == Offsets::kZeroPoints) {
        target.offsets[group] = random() % (1 << encoding.bits);
      }
    }
    for (std::int64_t block = 0; encoding.has_two_levels() && block * kSuperblock < columns;
         ++block) {
      target.super_scales[block] = half_t(between(-0.02F, 0.02F, random));
      if (encoding.offsets == Offsets::kMinimums) {
        target.super_minimums[block] = half_t(between(-0.02F, 0.02F, random));
      }
    }
    if (encoding.has_factors) target.factor = between(0.5F, 2, random);
  }

 private:
  static float between(float low, float high, std::minstd_rand& random) {
    return low + (high - low) * static_cast<float>(random() % 65521) / 65521;
  }

  std::uint32_t pick_code(std::int64_t row, std::minstd_rand& random) const {
    switch (matrix().encoding.values) {
      case Values::kE4M3: return random() % 0x7F | (random() & 0x80);
      case Values::kE5M2: return random() % 0x50 | (random() & 0x80);
      case Values::kF16: return random() % 0x5000 | (random() & 0x8000);
      case Values::kBF16: return bfloat16_t(between(-2, 2, random)).bits();
      case Values::kF32: return std::bit_cast<std::uint32_t>(between(-2, 2, random));
      case Values::kInteger:
      case Values::kTable:
      case Values::kCodebook: break;
    }
    const std::uint32_t greatest = (1U << matrix().encoding.bits) - 1;
    return row < 2 ? row * greatest : random() >> 8 & greatest;
  }

  Codeword pick_codeword(std::int64_t row, std::minstd_rand& random) const {
    const CodebookShape shape = shape_of(matrix().encoding.codebook);
    const auto pick = [&](int bits) {
      const std::uint32_t greatest = (1U << bits) - 1;
      return row < 2 ? row * greatest : random() >> 8 & greatest;
    };
    Codeword codeword;
    for (int part = 0; part < kCodewordColumns / shape.point_weights; ++part)
      codeword.points[part] = pick(shape.point_bits);
    if (shape.has_signs) codeword.signs = pick(kCodewordColumns);
    return codeword;
  }

  float pick_scale(std::minstd_rand& random) const {
    const float real = between(-1, 1, random);
    switch (matrix().encoding.scales) {
      case Scales::kF16: return half_t(real);
      case Scales::kBF16: return bfloat16_t(real);
      case Scales::kE8M0: return std::ldexp(1.0F, static_cast<int>(4 * real));
      case Scales::kE4M3: return float_e4m3_t(real);
      case Scales::kInt8UnderF16: return std::floor(128 * real);
      case Scales::kUint4UnderF16: return std::floor(8 * real + 8);
      case Scales::kOddUnderF16: return 2 * std::floor(8 * real + 8) + 1;
      default: return real;
    }
  }
};

/// Lowered columns in a shuffled order, a tenth of them holes.
inline LoweredMatrix with_shuffled_columns(LoweredMatrix matrix) {
  matrix.source_columns = matrix.columns - matrix.columns / 10;
  matrix.column_sources.assign(matrix.columns, -1);
  std::iota(matrix.column_sources.begin(), matrix.column_sources.begin() + matrix.source_columns,
            0);
  std::ranges::shuffle(matrix.column_sources, std::minstd_rand());
  return matrix;
}

template <class Element>
Region region_of(std::vector<Element>& elements) {
  return {.base = elements.data(), .bytes = std::ssize(elements) * std::int64_t{sizeof(Element)}};
}

}  // namespace subtile
