#pragma once

// Turns a slice into E4M3 operands with their scales applied, so that the sums need none. A weight
// is decoded to f16 and then rounded again.

#include <cstdint>

#include "cuda/dequant/rounded_decoder.hpp"

namespace subtile::cuda {

/// The column of a step that goes to `place` of its 16 bytes, in the weights and so in x.
SUBTILE_HOST_DEVICE constexpr int fp8_column_at(int place) {
  return place / 4 * 2 + place / 2 % 2 * 8 + place % 2;
}

/// Four halves as E4M3, `low` in the low bytes.
SUBTILE_HOST_DEVICE inline std::uint32_t halves_to_e4m3(std::uint32_t low, std::uint32_t high) {
  std::uint32_t codes = 0;
#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 890
  asm("{.reg .b16 low, high; cvt.rn.satfinite.e4m3x2.f16x2 low, %1;"
      "cvt.rn.satfinite.e4m3x2.f16x2 high, %2; mov.b32 %0, {low, high};}"
      : "=r"(codes)
      : "r"(low), "r"(high));
#else
  for (int i = 0; i < 4; ++i) {
    const float value = pair_from_bits<half_t>(i < 2 ? low : high)[i % 2];
    codes |= std::uint32_t{float_e4m3_t(value).bits()} << 8 * i;
  }
#endif
  return codes;
}

template <class Kind>
class Fp8Decoder {
  using Halves = TwoStepDecoder<Kind, half_t>;

 public:
  static constexpr bool kTakesFactors = false;

  /// A row's exponent puts its weights below 2^15, and E4M3 ends at 448. Codes that are E4M3
  /// already keep their size, so that without group scales they are not rounded again.
  SUBTILE_HOST_DEVICE static Gains gains(Exponents exponents) {
    constexpr float kDown = Kind::kValue.layout.values == Values::kE4M3 ? 64 : 128;
    const Gains of_f16 = Halves::gains(exponents);
    return {of_f16.before * RowPair{1 / kDown, 1 / kDown}, of_f16.after * RowPair{kDown, kDown}};
  }

  SUBTILE_HOST_DEVICE Fp8Decoder(const Layout& layout, const SlicePlace& place, const RowPair& gain)
      : halves_(layout, place, gain) {}

  /// A fragment has two steps. They must come in order, and the whole warp calls this together.
  template <class Table>
  SUBTILE_HOST_DEVICE FragmentA<float_e4m3_t> decode(int index, const Table& table) {
    FragmentA<float_e4m3_t> weights;
    SUBTILE_UNROLL
    for (int step = 0; step < 2; ++step) {
      const auto pairs = halves_.decode(2 * index + step, table).registers;
      SUBTILE_UNROLL
      for (int row = 0; row < 2; ++row)
        weights.registers[2 * step + row] = halves_to_e4m3(pairs[row], pairs[2 + row]);
    }
    return weights;
  }

 private:
  Halves halves_;
};

}  // namespace subtile::cuda
