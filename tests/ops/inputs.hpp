#pragma once

#include <array>
#include <cstdint>
#include <vector>

#include <subtile/tensor.hpp>

namespace subtile::testing {

inline constexpr std::array kInputFormats = {"f16", "bf16", "f32"};

/// Rows of x, before they are given a type.
struct Input {
  std::int64_t m = 0;
  std::int64_t k = 0;
  std::vector<float> values;

  /// On the CPU, rounded to nearest.
  Tensor as(const Format& format) const;
  Input times(float factor) const;
  Input with_zeros(const std::vector<bool>& columns) const;
};

/// Bell-shaped, and the size differs from row to row and along k, as a block's scale then must.
Input bell_input(std::int64_t m, std::int64_t k);

/// Whole numbers from -4 to 4, none of them zero, so that every term shows in an exact sum.
Input whole_input(std::int64_t m, std::int64_t k);

/// ±127, doubled in odd rows. Quantising to int8 loses nothing, whatever the blocks are.
Input lossless_int8_input(std::int64_t m, std::int64_t k);

/// ±64 and ±128 beside a 448 in every 32, times a power of two for each row and each 128 columns.
/// Quantising to E4M3 loses nothing, and the sums of a block need few bits.
Input lossless_fp8_input(std::int64_t m, std::int64_t k);

/// The values of a tensor of any format, on any device.
std::vector<float> values_of(const Tensor& tensor);

}  // namespace subtile::testing
