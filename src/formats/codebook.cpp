#include "formats/codebook.hpp"

#include <array>
#include <cstddef>

#include "formats/ggml/grids.hpp"

namespace subtile {
namespace {

template <Codebook kCodebook, int Bits, std::size_t Points>
constexpr auto expand(const ggml::Grid<Bits, Points>& grid) {
  constexpr CodebookShape kShape = shape_of(kCodebook);
  constexpr std::size_t kPoints = std::size_t{1} << kShape.point_bits;
  static_assert(kPoints == (kCodebook == Codebook::kIq1 ? 2 * Points : Points));
  std::array<std::int8_t, kPoints * kShape.point_weights> weights{};
  std::int8_t* next = weights.data();
  for (std::size_t point = 0; point < kPoints; ++point) {
    for (int i = 0; i < kShape.point_weights; ++i) {
      float weight = grid.weight(point % Points, i);
      if (kCodebook == Codebook::kIq1) weight = 8 * weight + (point < Points ? 1 : -1);
      *next++ = static_cast<std::int8_t>(weight);
    }
  }
  return weights;
}

alignas(64) constexpr auto kIq1 = expand<Codebook::kIq1>(ggml::kIq1Grid);
alignas(64) constexpr auto kIq2Xxs = expand<Codebook::kIq2Xxs>(ggml::kIq2XxsGrid);
alignas(64) constexpr auto kIq2Xs = expand<Codebook::kIq2Xs>(ggml::kIq2XsGrid);
alignas(64) constexpr auto kIq2S = expand<Codebook::kIq2S>(ggml::kIq2SGrid);
alignas(64) constexpr auto kIq3Xxs = expand<Codebook::kIq3Xxs>(ggml::kIq3XxsGrid);
alignas(64) constexpr auto kIq3S = expand<Codebook::kIq3S>(ggml::kIq3SGrid);

}  // namespace

std::span<const std::int8_t> weights_of(Codebook codebook) {
  switch (codebook) {
    case Codebook::kIq1: return kIq1;
    case Codebook::kIq2Xxs: return kIq2Xxs;
    case Codebook::kIq2Xs: return kIq2Xs;
    case Codebook::kIq2S: return kIq2S;
    case Codebook::kIq3Xxs: return kIq3Xxs;
    case Codebook::kIq3S: return kIq3S;
    case Codebook::kNone: break;
  }
  return {};
}

int weight_of(Codebook codebook, const Codeword& codeword, int index) {
  const int count = shape_of(codebook).point_weights;
  const std::int8_t weight =
      weights_of(codebook)[codeword.points[index / count] * count + index % count];
  return (codeword.signs >> index & 1) != 0 ? -weight : weight;
}

}  // namespace subtile
