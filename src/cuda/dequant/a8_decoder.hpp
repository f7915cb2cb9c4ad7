#pragma once

// Turns a slice into int8 operands, without its scales, for activations that were quantised to
// int8.

#include <array>
#include <cstdint>
#include <optional>

#include "cuda/dequant/decoder_traits.hpp"

namespace subtile::cuda {

/// The widths of the symmetric integer codes that are multiplied as int8.
struct Int4AsInt8 {
  static constexpr int kValue = 4;
};
struct Int8AsIs {
  static constexpr int kValue = 8;
};

using A8Kinds = TypeList<Int4AsInt8, Int8AsIs>;
inline constexpr std::array kA8Kinds = values_of(A8Kinds());

/// Only weights with one scale for a whole tile gain: the sums must be scaled after each group.
constexpr std::optional<int> find_a8_kind(const Layout& layout) {
  if (layout.values != Values::kInteger || layout.groups_shift != 0 ||
      layout.offsets != Offsets::kNone)
    return std::nullopt;
  for (int index = 0; index < static_cast<int>(kA8Kinds.size()); ++index) {
    if (kA8Kinds[index] == layout.bits && layout.zero == 1 << (layout.bits - 1)) return index;
  }
  return std::nullopt;
}

/// One lane's share of a slice. Each fragment spans two steps, in `QuantizedX`'s order of columns.
template <class Kind>
struct A8Decoder {
  static constexpr int kBits = Kind::kValue;

  FragmentA<std::int8_t> fragments[kStepsInSlice / 2];
  /// What the sums of the fragments' products are multiplied by.
  RowPair scale;

  SUBTILE_HOST_DEVICE A8Decoder(const Layout& layout, const SlicePlace& place,
                                const RowPair& factor) {
    constexpr float kUnit = kBits == 8 ? 1 : 0x1p-4F;  // Nibbles come out times 16.
    scale = layout.scale_field.load(place.view.tile + layout.scales_start, place.row()) *
            (factor * RowPair{kUnit, kUnit});
    PlaneReader<kBits, Arrangement::kStriped> codes(
        place.view.tile + place.slice * Plane{kBits}.bytes(), place);
    SUBTILE_UNROLL
    for (int step = 0; step < kStepsInSlice; ++step) {
      codes.fetch(step);
      SUBTILE_UNROLL
      for (int row = 0; row < 2; ++row) {
        const std::uint32_t bytes =
            kBits == 8 ? codes.word(step, row) : codes.word(step) << 4 * (1 - row) & 0xf0f0f0f0;
        fragments[step / 2].registers[step % 2 * 2 + row] = bytes ^ 0x80808080;
      }
    }
  }
};

}  // namespace subtile::cuda
