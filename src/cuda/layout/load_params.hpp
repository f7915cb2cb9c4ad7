#pragma once

// Reads a group's quantisation parameters, which are its scale and its zero point or minimum,
// whatever their stored types.

#include <array>
#include <cstdint>

#include <subtile/core/array.hpp>
#include <subtile/core/narrow_float.hpp>
#include <subtile/ptx/lop3.hpp>

#include "cuda/layout/layout.hpp"

namespace subtile::cuda {

/// A group's `d · s`, and its `z` or `dmin · m` if it has one.
struct GroupParams {
  RowPair scale;
  RowPair offset;
};

/// The zero of a layout without zero points. Under minimums it is the middle code: that keeps the
/// bias small, so that rounding it to 16 bits costs little.
SUBTILE_HOST_DEVICE constexpr int constant_zero(const Layout& layout) {
  return layout.offsets == Offsets::kMinimums ? 1 << (layout.bits - 1) : layout.zero;
}

template <class Stored>
SUBTILE_HOST_DEVICE inline RowPair load_row_pair(const std::byte* array, int index) {
  const auto pair =
      *reinterpret_cast<const Array<Stored, 2>*>(array + index * static_cast<int>(sizeof(Stored)));
  return {static_cast<float>(pair[0]), static_cast<float>(pair[1])};
}

SUBTILE_HOST_DEVICE inline RowPair operator*(const RowPair& a, const RowPair& b) {
  return {a[0] * b[0], a[1] * b[1]};
}

template <class Stored>
SUBTILE_HOST_DEVICE inline GroupParams load_stored_params(const Layout& layout,
                                                          const std::byte* tile, int index) {
  GroupParams params{load_row_pair<Stored>(tile + layout.scales_start, index), {}};
  if (layout.offsets == Offsets::kMinimums) {
    params.offset = load_row_pair<Stored>(tile + layout.offsets_start, index);
  }
  return params;
}

/// The scales at `index` and the next, under `kOddUnderF16`.
SUBTILE_HOST_DEVICE inline RowPair load_odd_scales(const std::byte* array, int index) {
  const unsigned both = reinterpret_cast<const std::uint8_t*>(array)[index >> 1];
  // Each nibble goes to the top of the mantissa of 32, above a bit that is worth 1.
  const auto odd = [](unsigned bits) {
    return bit_cast<float>(
               ptx::lop3<(ptx::kLop3A & ptx::kLop3B) | ptx::kLop3C>(bits, 0x780000, 0x42040000)) -
           32;
  };
  return {odd(both << 19), odd(both << 15)};
}

/// The `s` and `m` at `index` and the next.
SUBTILE_HOST_DEVICE inline GroupParams load_stored_params(const Layout& layout,
                                                          const std::byte* tile, int index) {
  switch (layout.scales) {
    case Scales::kNone: break;
    case Scales::kF16: return load_stored_params<half_t>(layout, tile, index);
    case Scales::kBF16: return load_stored_params<bfloat16_t>(layout, tile, index);
    case Scales::kF32: return load_stored_params<float>(layout, tile, index);
    case Scales::kE8M0: return load_stored_params<float_ue8m0_t>(layout, tile, index);
    case Scales::kE4M3: return load_stored_params<float_e4m3_t>(layout, tile, index);
    case Scales::kInt8UnderF16: return load_stored_params<std::int8_t>(layout, tile, index);
    case Scales::kUint4UnderF16: {
      const int both = *reinterpret_cast<const std::uint16_t*>(tile + layout.scales_start + index);
      return {{both & 15, both >> 8 & 15}, {both >> 4 & 15, both >> 12}};
    }
    case Scales::kOddUnderF16: return {load_odd_scales(tile + layout.scales_start, index), {}};
  }
  return {{1, 1}, {}};
}

/// The parameters of an even `row` of the tile and the next, with scale and minimum times `gain`.
SUBTILE_HOST_DEVICE inline GroupParams load_params(const Layout& layout, TileView view, int row,
                                                   int group, const RowPair& gain) {
  const int index = layout.param_index(row, group);
  GroupParams params = load_stored_params(layout, view.tile, index);
  const bool has_two_levels = layout.superblock_bytes != 0;
  params.scale =
      params.scale * (has_two_levels ? load_row_pair<half_t>(view.superblock, row) * gain : gain);
  if (layout.offsets == Offsets::kZeroPoints) {
    params.offset = load_row_pair<std::uint8_t>(view.tile + layout.offsets_start, index);
  } else if (layout.offsets == Offsets::kMinimums) {
    params.offset =
        params.offset *
        (has_two_levels ? load_row_pair<half_t>(view.superblock, Tile::kH + row) * gain : gain);
  }
  return params;
}

/// What to add to `scale · (code − constant_zero)` for each unit of scale, before the minimum.
SUBTILE_HOST_DEVICE constexpr float centring(const Layout& layout) {
  return static_cast<float>(constant_zero(layout) - layout.zero);
}

/// Turns a minimum into the bias of `scale · (code − constant_zero) + bias`.
SUBTILE_HOST_DEVICE inline GroupParams with_bias(const Layout& layout, GroupParams params) {
  if (layout.offsets != Offsets::kMinimums) return params;
  return {params.scale,
          {params.scale[0] * centring(layout) - params.offset[0],
           params.scale[1] * centring(layout) - params.offset[1]}};
}

/// `convert(with_bias(load_params(...)))` for `Count` neighbouring groups, in any layout whose
/// params are finite. `group` counts among the 2^`GroupsShift` of a row, as if each were stored by
/// itself. It branches only to the two kinds of scale that most files have.
template <int GroupsShift, std::size_t Count, class Convert>
SUBTILE_HOST_DEVICE inline auto load_general_params(const Layout& layout, TileView view, int row,
                                                    int group, const RowPair& gain,
                                                    Convert convert) {
  // Gives `read(index)` for the first scale of each group.
  const auto for_groups = [&](auto read) {
    std::array<RowPair, Count> pairs;
    SUBTILE_UNROLL
    for (int i = 0; i < static_cast<int>(Count); ++i) {
      pairs[i] =
          read(((row / 2 << GroupsShift) + group + i) >> (GroupsShift - layout.groups_shift) << 1);
    }
    return pairs;
  };
  const auto load_floats = [&](const std::byte* array) {
    return for_groups([&](int index) { return layout.scale_field.load(array, index) * gain; });
  };
  const bool has_nibbles = layout.scales == Scales::kUint4UnderF16;
  const auto load_integers = [&](const std::byte* array, int shift, int superblock_index) {
    const RowPair unit = load_row_pair<half_t>(view.superblock, superblock_index) * gain;
    const auto load = [&](int index) {
      const int byte = reinterpret_cast<const std::int8_t*>(array)[index];
      return static_cast<float>(byte >> shift & (has_nibbles ? 15 : -1));
    };
    return for_groups([&](int index) { return RowPair{load(index), load(index + 1)} * unit; });
  };

  const std::byte* const stored = view.tile + layout.scales_start;
  const auto load_odd = [&] {
    const RowPair unit = load_row_pair<half_t>(view.superblock, row) * gain;
    return for_groups([&](int index) { return load_odd_scales(stored, index) * unit; });
  };
  const auto scales =
      layout.values == Values::kCodebook ? load_odd()
      : layout.scales == Scales::kF16
          ? for_groups([&](int index) { return load_row_pair<half_t>(stored, index) * gain; })
      : layout.superblock_bytes != 0 ? load_integers(stored, 0, row)
                                     : load_floats(stored);
  const auto finish = [&](const std::array<RowPair, Count>& offsets) {
    std::array<decltype(convert(GroupParams{})), Count> params;
    SUBTILE_UNROLL
    for (int i = 0; i < static_cast<int>(Count); ++i)
      params[i] = convert(with_bias(layout, {scales[i], offsets[i]}));
    return params;
  };

  const std::byte* const offsets = view.tile + layout.offsets_start;
  if (layout.offsets == Offsets::kZeroPoints) {
    return finish(
        for_groups([&](int index) { return load_row_pair<std::uint8_t>(offsets, index); }));
  }
  if (layout.offsets != Offsets::kMinimums) return finish({});
  return finish(layout.superblock_bytes == 0 ? load_floats(offsets)
                                             : load_integers(has_nibbles ? stored : offsets,
                                                             has_nibbles ? 4 : 0, Tile::kH + row));
}

}  // namespace subtile::cuda
