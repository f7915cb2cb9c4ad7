// The quantisers of ggml's block types.

#include <algorithm>
#include <array>
#include <cmath>
#include <limits>

#include "formats/ggml/k_blocks.hpp"
#include "formats/ggml/linear_blocks.hpp"
#include "formats/ggml/table_blocks.hpp"
#include "formats/quantize/fitting.hpp"

namespace subtile::ggml {
namespace {

template <int Count>
using Codes = std::array<std::uint8_t, Count>;

constexpr double kNoError = std::numeric_limits<double>::infinity();

constexpr TableLevels kIq4(kIq4Levels);

constexpr IntegerLevels kQ4{-8, 7};
constexpr IntegerLevels kQ5{-16, 15};
// Never −128: ggml's x86 kernels negate codes, and that one has no opposite.
constexpr IntegerLevels kQ8{-127, 127};

template <class Levels>
inline half_t scale_of_block(const float* values, const Levels& levels, Search search = {}) {
  return round_scale<half_t>(fit_scale({values, 32}, levels, search));
}

inline void span_block(const float* values, float highest, half_t& scale, half_t& lowest) {
  const Bounds bounds = bounds_of({values, 32});
  lowest = half_t(bounds.lowest);
  scale = round_scale<half_t>((bounds.highest - bounds.lowest) / highest);
}

// Codes are rounded last, under the scales as they are stored.
template <class Levels>
inline Codes<32> codes_of_block(const float* values, const Levels& levels, Affine affine) {
  Codes<32> codes;
  round_to_codes({values, 32}, levels, affine, codes.data());
  return codes;
}

/// A superblock before it is packed.
template <int Group>
struct Superblock {
  static constexpr int kGroups = kSuperblock / Group;

  half_t scale;
  half_t minimum;
  /// Less the lowest that a scale can be.
  Codes<kGroups> scales;
  Codes<kGroups> minimums;
  Codes<kSuperblock> codes;
};

/// The whole numbers that a group's scale can be, and how many to try around the nearest.
struct ScaleSearch {
  int lowest;
  int highest;
  int smaller;
  int larger;
};

// Fits each group by itself, which settles the superblock's scale. Rounding a group's scale then
// moves its levels, so neighbouring scales are judged by the error that they really give.
template <int Group, class Levels>
Superblock<Group> fit_superblock(const float* values, const Levels& levels, Search search,
                                 ScaleSearch range) {
  Superblock<Group> block;
  std::array<float, Superblock<Group>::kGroups> ideals;
  for (int i = 0; i < block.kGroups; ++i) {
    ideals[i] = fit_scale({values + i * Group, Group}, levels, search);
  }
  block.scale = round_scale<half_t>(bounds_of(ideals).extreme() / range.lowest);
  const float unit = block.scale;

  for (int i = 0; i < block.kGroups; ++i) {
    const std::span group(values + i * Group, Group);
    const float ideal = unit == 0 ? 0 : ideals[i] / unit;
    const int nearest = static_cast<int>(std::floor(std::abs(ideal) + 0.5F));
    int best = 0;
    double least_error = kNoError;
    for (int size = nearest - range.smaller; size <= nearest + range.larger; ++size) {
      const int scale = std::clamp(ideal < 0 ? -size : size, range.lowest, range.highest);
      const double error = squared_error<Weighting::kByMagnitude>(group, levels, {unit * scale});
      if (error < least_error) {
        least_error = error;
        best = scale;
      }
    }
    block.scales[i] = best - range.lowest;
    round_to_codes(group, levels, {unit * best}, &block.codes[i * Group]);
  }
  return block;
}

// The same with minimums. Both terms are whole numbers from 0 to `largest_term`.
template <int Group>
Superblock<Group> fit_superblock_with_minimums(const float* values, float highest, Search search,
                                               int largest_term) {
  Superblock<Group> block;
  std::array<Affine, Superblock<Group>::kGroups> ideals;
  Affine largest;
  for (int i = 0; i < block.kGroups; ++i) {
    ideals[i] = fit_affine({values + i * Group, Group}, highest, search);
    largest = {std::max(largest.scale, ideals[i].scale),
               std::max(largest.minimum, ideals[i].minimum)};
  }
  block.scale = round_scale<half_t>(largest.scale / largest_term);
  block.minimum = round_scale<half_t>(largest.minimum / largest_term);
  const Affine unit{block.scale, block.minimum};
  const auto term_below = [&](float ideal, float step) {
    return step == 0 ? 0 : static_cast<int>(std::clamp<float>(ideal / step, 0, largest_term - 1));
  };

  const IntegerLevels levels{0, highest};
  for (int i = 0; i < block.kGroups; ++i) {
    const std::span group(values + i * Group, Group);
    const int first_scale = term_below(ideals[i].scale, unit.scale);
    Affine best;
    double least_error = kNoError;
    for (const int scale : {first_scale, first_scale + 1}) {
      // Keep the middle level where it was.
      const float shift = (unit.scale * scale - ideals[i].scale) * highest / 2;
      const int first_minimum = term_below(ideals[i].minimum + shift, unit.minimum);
      for (const int minimum : {first_minimum, first_minimum + 1}) {
        const Affine affine{unit.scale * scale, unit.minimum * minimum};
        const double error = squared_error<Weighting::kEven>(group, levels, affine);
        if (error < least_error) {
          least_error = error;
          best = affine;
          block.scales[i] = scale;
          block.minimums[i] = minimum;
        }
      }
    }
    round_to_codes(group, levels, best, &block.codes[i * Group]);
  }
  return block;
}

constexpr Search kIq4Search{8, 0.8F, 1.12F};

}  // namespace

void Q4_0::choose_scale(const float* values) { scale = scale_of_block(values, kQ4); }
void Q5_0::choose_scale(const float* values) { scale = scale_of_block(values, kQ5); }
void Q8_0::choose_scale(const float* values) { scale = scale_of_block(values, kQ8); }
void Q4_1::choose_scale(const float* values) { span_block(values, 15, scale, lowest); }
void Q5_1::choose_scale(const float* values) { span_block(values, 31, scale, lowest); }

void Q4_0::encode(const float* values) { codes.pack(codes_of_block(values, kQ4, {scale}).data()); }

void Q4_1::encode(const float* values) {
  codes.pack(codes_of_block(values, IntegerLevels{0, 15}, {scale, -lowest}).data());
}

void Q5_0::encode(const float* values) {
  const Codes<kSize> codes = codes_of_block(values, kQ5, {scale});
  low.pack(codes.data());
  high.pack(codes.data(), 4);
}

void Q5_1::encode(const float* values) {
  const Codes<kSize> codes = codes_of_block(values, IntegerLevels{0, 31}, {scale, -lowest});
  low.pack(codes.data());
  high.pack(codes.data(), 4);
}

void Q8_0::encode(const float* values) {
  const Codes<kSize> biased = codes_of_block(values, kQ8, {scale});
  for (int i = 0; i < kSize; ++i) codes[i] = static_cast<std::int8_t>(biased[i] - 127);
}

void Q2_K::encode(const float* values) {
  const auto block = fit_superblock_with_minimums<16>(values, 3, {3, 1, 1.5F}, 15);
  scale = block.scale;
  minimum = block.minimum;
  for (int i = 0; i < block.kGroups; ++i) {
    group_terms.bytes[i] = block.scales[i] | block.minimums[i] << 4;
  }
  codes.pack(block.codes.data());
}

void Q3_K::encode(const float* values) {
  const auto block =
      fit_superblock<16>(values, IntegerLevels{-4, 3}, {3, 0.9F, 1.15F}, {-32, 31, 0, 0});
  scale = block.scale;
  scales_low.pack(block.scales.data());
  scales_high.pack(block.scales.data(), 4);
  low.pack(block.codes.data());
  high.pack(block.codes.data(), 2);
}

void Q4_K::encode(const float* values) {
  const auto block = fit_superblock_with_minimums<32>(values, 15, {8, 0.93F, 1.1F}, 63);
  scale = block.scale;
  minimum = block.minimum;
  terms.pack(block.scales.data(), block.minimums.data());
  codes.pack(block.codes.data());
}

void Q5_K::encode(const float* values) {
  const auto block = fit_superblock_with_minimums<32>(values, 31, {8, 0.95F, 1.04F}, 63);
  scale = block.scale;
  minimum = block.minimum;
  terms.pack(block.scales.data(), block.minimums.data());
  low.pack(block.codes.data());
  high.pack(block.codes.data(), 4);
}

void Q6_K::encode(const float* values) {
  // With 64 levels, fitting a scale only to round it again gains less than trying more of them.
  const auto block = fit_superblock<16>(values, IntegerLevels{-32, 31}, {}, {-128, 127, 1, 6});
  scale = block.scale;
  for (int i = 0; i < block.kGroups; ++i) {
    group_scales[i] = static_cast<std::int8_t>(block.scales[i] - 128);
  }
  low.pack(block.codes.data());
  high.pack(block.codes.data(), 4);
}

void IQ4_NL::choose_scale(const float* values) {
  // No level is zero, so values under the smallest scale are better off with none.
  const bool vanishes = bounds_of({values, kSize}).magnitude() < 0x1p-24F;
  scale = vanishes ? half_t(0) : scale_of_block(values, kIq4, kIq4Search);
}

void IQ4_NL::encode(const float* values) {
  codes.pack(codes_of_block(values, kIq4, {scale}).data());
}

void IQ4_XS::encode(const float* values) {
  const auto block = fit_superblock<32>(values, kIq4, kIq4Search, {-32, 31, 1, 1});
  scale = block.scale;
  scales_low.pack(block.scales.data());
  scales_high.pack(block.scales.data(), 4);
  codes.pack(block.codes.data());
}

void MXFP4::encode(const float* values) {
  Codes<kSize> unpacked;
  scale = fit_mxfp4({values, kSize}, unpacked.data());
  codes.pack(unpacked.data());
}

void NVFP4::encode(const float* values) {
  Codes<kSize> unpacked;
  for (int i = 0; i < 4; ++i) {
    scales[i] = fit_nvfp4({values + 16 * i, 16}, 1, &unpacked[16 * i]).bits();
  }
  codes.pack(unpacked.data());
}

}  // namespace subtile::ggml
