#pragma once

// Reads single weights back out of the prepared layout, exactly.

#include <array>
#include <cstdint>

#include "cuda/layout/device_weights.hpp"
#include "cuda/layout/load_params.hpp"

namespace subtile::cuda {

/// The bits that one plane holds of the code at a row and column of its slice.
SUBTILE_HOST_DEVICE inline std::uint32_t field_at(const std::byte* start, Plane plane,
                                                  Values values, int row, int column) {
  if (plane.width == 0) return 0;
  const int bit = plane.bit_in_slice(values, row, column);
  return reinterpret_cast<const std::uint32_t*>(start)[bit / 32] >> bit % 32 &
         ~0U >> (32 - plane.width);
}

/// The tile that holds a row and column of the matrix.
SUBTILE_HOST_DEVICE inline TileView tile_at(const Geometry& geometry, const std::byte* tiles,
                                            int row, int column) {
  const int tile = column / Tile::kC;
  return geometry.layout.view(
      tiles + row / Tile::kH * geometry.tile_row_bytes + geometry.layout.load_start(tile), tile);
}

/// The codeword that holds a row and column of a slice.
SUBTILE_HOST_DEVICE inline Codeword codeword_at(const CodewordPlanes& planes,
                                                const std::byte* slice, int row, int column) {
  const int index = column / kCodewordColumns;
  const auto* const bytes =
      reinterpret_cast<const std::uint8_t*>(slice) + index % CodewordPlanes::kInWord;
  const auto point = [&](int part) {
    if (part == planes.parts) return std::uint16_t{0};
    const int word = planes.low_word(row, index / CodewordPlanes::kInWord, part);
    const int high =
        bytes[planes.high_start() + planes.high_word(word) * 4] >> planes.high_shift(word);
    return static_cast<std::uint16_t>(bytes[planes.low_start() + word * 4] |
                                      (high & ((1 << planes.high_bits) - 1)) << 8);
  };
  Codeword codeword{{point(0), point(1)}};
  for (int i = 0; planes.sign_bytes != 0 && i < kCodewordColumns; ++i)
    codeword.signs |= field_at(slice, Plane{1}, Values::kInteger, row, index * kCodewordColumns + i)
                      << i;
  return codeword;
}

/// The code at a row and column of a tile. For a codebook, that is a byte of a `Codeword`.
SUBTILE_HOST_DEVICE inline std::uint32_t code_at(const Layout& layout, TileView view, int row,
                                                 int column) {
  const std::byte* const slice = view.tile + row / Step::kH * layout.slice_bytes;
  if (layout.values == Values::kCodebook) {
    const Codeword codeword = codeword_at(layout.codewords, slice, row % Step::kH, column);
    return bit_cast<std::uint64_t>(codeword) >> column % kCodewordColumns * 8 & 0xff;
  }
  const Plane low = low_plane(layout.bits);
  const std::uint32_t code = field_at(slice, low, layout.values, row % Step::kH, column);
  if (low.width == layout.bits) return code;
  return code | field_at(slice + low.bytes(), high_plane(layout.bits), layout.values,
                         row % Step::kH, column)
                    << low.width;
}

/// What codes stand for, where they are no numbers themselves.
struct ExactTable {
  std::array<float, 16> values;
  /// A codebook's points, or null.
  const bfloat16_t* points;
};

/// `T[code]` at a row and column of a tile.
SUBTILE_HOST_DEVICE inline float value_at(const Layout& layout, TileView view,
                                          const ExactTable& table, int row, int column) {
  const auto code = [&] { return code_at(layout, view, row, column); };
  switch (layout.values) {
    case Values::kInteger: return static_cast<float>(code());
    case Values::kTable: return table.values[code()];
    case Values::kE4M3: return float_e4m3_t::from_bits(code());
    case Values::kE5M2: return float_e5m2_t::from_bits(code());
    case Values::kF16: return half_t::from_bits(code());
    case Values::kBF16: return bfloat16_t::from_bits(code());
    case Values::kF32: return bit_cast<float>(code());
    case Values::kCodebook: break;
  }
  const Codeword codeword = codeword_at(
      layout.codewords, view.tile + row / Step::kH * layout.slice_bytes, row % Step::kH, column);
  const int index = column % kCodewordColumns;
  const int weights = kCodewordColumns / layout.codewords.parts;
  const int point = index < weights ? codeword.points[0] : codeword.points[1];
  const float value = table.points[point * weights + index % weights];
  return (codeword.signs >> index & 1) != 0 ? -value : value;
}

SUBTILE_HOST_DEVICE inline float weight_at(const Geometry& geometry, const WeightArrays& weights,
                                           const ExactTable& table, int row, int column) {
  const Layout& layout = geometry.layout;
  const TileView view = tile_at(geometry, weights.tiles, row, column);
  const GroupParams params =
      load_params(layout, view, row % Tile::kH / 2 * 2, column % Tile::kC / layout.group(), {1, 1});
  const float scale = row % 2 == 0 ? params.scale[0] : params.scale[1];
  const float offset = row % 2 == 0 ? params.offset[0] : params.offset[1];
  const float zero =
      layout.offsets == Offsets::kZeroPoints ? offset : static_cast<float>(layout.zero);
  float weight = scale * (value_at(layout, view, table, row % Tile::kH, column % Tile::kC) - zero);
  if (layout.offsets == Offsets::kMinimums) weight -= offset;
  return weights.factors != nullptr ? weight * weights.factors[row] : weight;
}

}  // namespace subtile::cuda
