#pragma once

// Vector codebooks, in which one index gives 4 or 8 weights.

#include <cstdint>
#include <cstring>
#include <span>

#include <subtile/core/host_device.hpp>

#include "formats/encoding.hpp"

namespace subtile {

/// The columns that one `Codeword` stands for.
inline constexpr int kCodewordColumns = 8;

/// What the code bytes of `kCodewordColumns` columns hold in a lowered row. All zeros is valid.
struct Codeword {
  /// Places in the codebook. The second is zero unless a point has only four weights.
  std::uint16_t points[2] = {};
  /// Bit i negates weight i. Zero if the codebook has no signs.
  std::uint8_t signs = 0;
  std::uint8_t zeros[3] = {};
};
static_assert(sizeof(Codeword) == kCodewordColumns);

/// The codeword that `column` is part of, in a lowered row's codes.
SUBTILE_HOST_DEVICE inline Codeword load_codeword(const std::uint8_t* codes, std::int64_t column) {
  Codeword codeword;
  memcpy(&codeword, codes + column / kCodewordColumns * kCodewordColumns, sizeof codeword);
  return codeword;
}

SUBTILE_HOST_DEVICE inline void store_codeword(std::uint8_t* codes, std::int64_t column,
                                               const Codeword& codeword) {
  memcpy(codes + column / kCodewordColumns * kCodewordColumns, &codeword, sizeof codeword);
}

struct CodebookShape {
  /// The weights of one point: 8 or 4.
  int point_weights = kCodewordColumns;
  /// There are `1 << point_bits` points.
  int point_bits = 0;
  /// With signs, all the points' weights are above zero.
  bool has_signs = false;
  /// The largest magnitude of a weight.
  int largest = 0;
};

SUBTILE_HOST_DEVICE constexpr CodebookShape shape_of(Codebook codebook) {
  switch (codebook) {
    case Codebook::kIq1: return {8, 12, false, 9};
    case Codebook::kIq2Xxs: return {8, 8, true, 43};
    case Codebook::kIq2Xs: return {8, 9, true, 43};
    case Codebook::kIq2S: return {8, 10, true, 43};
    case Codebook::kIq3Xxs: return {4, 8, true, 62};
    case Codebook::kIq3S: return {4, 9, true, 15};
    case Codebook::kNone: break;
  }
  return {};
}

/// `point_weights` whole numbers for each point, starting on a cache line. None is zero. IQ1 has
/// 8·g + 1 for each weight g of ggml's 2048 points, and then 8·g − 1.
std::span<const std::int8_t> weights_of(Codebook codebook);

/// Weight `index` of a codeword's eight.
int weight_of(Codebook codebook, const Codeword& codeword, int index);

}  // namespace subtile
