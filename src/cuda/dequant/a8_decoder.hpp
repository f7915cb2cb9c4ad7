#pragma once

// Turns a slice into 8-bit operands, without its scales, for activations that were quantised to 8
// bits.

#include <array>
#include <cstdint>
#include <optional>
#include <type_traits>

#include <subtile/ptx/prmt.hpp>

#include "cuda/dequant/decoder_traits.hpp"

namespace subtile::cuda {

/// A kind of code that is exact in an 8-bit type of the tensor cores.
struct A8Kind {
  Values values;
  int bits;
  int zero;
  bool is_fp8;
};

// clang-format off: a table.
struct Int4AsInt8 { static constexpr A8Kind kValue{.values = Values::kInteger, .bits = 4, .zero = 8, .is_fp8 = false}; };
struct Int4AsFp8  { static constexpr A8Kind kValue{.values = Values::kInteger, .bits = 4, .zero = 8, .is_fp8 = true}; };
struct Int8AsIs   { static constexpr A8Kind kValue{.values = Values::kInteger, .bits = 8, .zero = 128, .is_fp8 = false}; };
struct Fp8AsIs    { static constexpr A8Kind kValue{.values = Values::kE4M3, .bits = 8, .zero = 0, .is_fp8 = true}; };
// clang-format on

using A8Kinds = TypeList<Int4AsInt8, Int4AsFp8, Int8AsIs, Fp8AsIs>;
inline constexpr std::array kA8Kinds = values_of(A8Kinds());

/// Only weights with one scale for a whole tile gain: the sums must be scaled after each group.
constexpr std::optional<int> find_a8_kind(const Layout& layout, bool is_fp8) {
  if (layout.groups_shift != 0 || layout.offsets != Offsets::kNone) return std::nullopt;
  for (int index = 0; index < static_cast<int>(kA8Kinds.size()); ++index) {
    const A8Kind& kind = kA8Kinds[index];
    if (kind.values == layout.values && kind.bits == layout.bits && kind.zero == layout.zero &&
        kind.is_fp8 == is_fp8) {
      return index;
    }
  }
  return std::nullopt;
}

/// One lane's share of a slice. Each fragment spans two steps, in `QuantizedX`'s order of columns.
template <class Kind>
struct A8Decoder {
  static constexpr int kBits = Kind::kValue.bits;
  static constexpr bool kIsFp8 = Kind::kValue.is_fp8;
  using Element = std::conditional_t<kIsFp8, float_e4m3_t, std::int8_t>;

  FragmentA<Element> fragments[kStepsInSlice / 2];
  /// What the sums of the fragments' products are multiplied by.
  RowPair scale;

  SUBTILE_HOST_DEVICE A8Decoder(const Layout& layout, const SlicePlace& place,
                                const RowPair& factor) {
    // Nibbles come out times 16 as integers, and times 2^-9 as floats.
    constexpr float kUnit = kBits == 8 ? 1 : kIsFp8 ? 0x1p9F : 0x1p-4F;
    scale = layout.scale_field.load(place.view.tile + layout.scales_start, place.row()) *
            (factor * RowPair{kUnit, kUnit});
    PlaneReader<kBits> codes(place.view.tile + place.slice * Plane{kBits}.bytes(), place.lane);
    SUBTILE_UNROLL
    for (int step = 0; step < kStepsInSlice; ++step) {
      codes.fetch(step);
      SUBTILE_UNROLL
      for (int row = 0; row < 2; ++row) {
        fragments[step / 2].registers[step % 2 * 2 + row] = decode(codes, step, row);
      }
    }
  }

 private:
  SUBTILE_HOST_DEVICE static std::uint32_t decode(const PlaneReader<kBits>& codes, int step,
                                                  int row) {
    if constexpr (kBits == 8 && kIsFp8) {
      return ptx::prmt(codes.word(step, 0), codes.word(step, 1), row == 0 ? 0x5140 : 0x7362);
    } else if constexpr (kBits == 8) {
      return codes.word(step, row) ^ 0x80808080;
    } else if constexpr (!kIsFp8) {
      return (codes.word(step) << 4 * (1 - row) & 0xf0f0f0f0) ^ 0x80808080;
    } else {
      // The bytes 0 to 8 are evenly spaced floats. A code below 8 needs 8 − code, which is its
      // complement plus one, and the sign bit.
      const std::uint32_t nibbles = codes.word(step) >> 4 * row;
      const std::uint32_t is_negative = ~nibbles >> 3 & 0x01010101;
      return ((nibbles & 0x07070707) ^ is_negative * 7) + is_negative * 0x81;
    }
  }
};

}  // namespace subtile::cuda
