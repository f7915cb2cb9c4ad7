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

/// The code at a row and column of a tile.
SUBTILE_HOST_DEVICE inline std::uint32_t code_at(const Layout& layout, TileView view, int row,
                                                 int column) {
  const std::byte* const slice = view.tile + row / Step::kH * layout.slice_bytes;
  const Plane low = low_plane(layout.bits);
  const std::uint32_t code = field_at(slice, low, layout.values, row % Step::kH, column);
  if (low.width == layout.bits) return code;
  return code | field_at(slice + low.bytes(), high_plane(layout.bits), layout.values,
                         row % Step::kH, column)
                    << low.width;
}

SUBTILE_HOST_DEVICE inline float value_of_code(Values values, const std::array<float, 16>& table,
                                               std::uint32_t code) {
  switch (values) {
    case Values::kInteger: return static_cast<float>(code);
    case Values::kTable: return table[code];
    case Values::kE4M3: return float_e4m3_t::from_bits(code);
    case Values::kE5M2: return float_e5m2_t::from_bits(code);
    case Values::kF16: return half_t::from_bits(code);
    case Values::kBF16: return bfloat16_t::from_bits(code);
    case Values::kF32: break;
  }
  return bit_cast<float>(code);
}

SUBTILE_HOST_DEVICE inline float weight_at(const Geometry& geometry, const WeightArrays& weights,
                                           const std::array<float, 16>& table, int row,
                                           int column) {
  const Layout& layout = geometry.layout;
  const TileView view = tile_at(geometry, weights.tiles, row, column);
  const std::uint32_t code = code_at(layout, view, row % Tile::kH, column % Tile::kC);
  const GroupParams params =
      load_params(layout, view, row % Tile::kH / 2 * 2, column % Tile::kC / layout.group(), {1, 1});
  const float scale = row % 2 == 0 ? params.scale[0] : params.scale[1];
  const float offset = row % 2 == 0 ? params.offset[0] : params.offset[1];
  const float zero =
      layout.offsets == Offsets::kZeroPoints ? offset : static_cast<float>(layout.zero);
  float weight = scale * (value_of_code(layout.values, table, code) - zero);
  if (layout.offsets == Offsets::kMinimums) weight -= offset;
  return weights.factors != nullptr ? weight * weights.factors[row] : weight;
}

}  // namespace subtile::cuda
