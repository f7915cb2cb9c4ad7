#pragma once

// Reads a group's scale and offset, whatever their stored types.

#include <cstdint>

#include <subtile/core/array.hpp>
#include <subtile/core/narrow_float.hpp>

#include "cuda/layout.hpp"

namespace subtile::cuda {

/// A group's `d · s`, and its `z` or `dmin · m` if it has one.
struct GroupTerms {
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
SUBTILE_HOST_DEVICE inline GroupTerms load_stored_terms(const Layout& layout, const std::byte* tile,
                                                        int index) {
  GroupTerms terms{load_row_pair<Stored>(tile + layout.scales_start, index), {}};
  if (layout.offsets == Offsets::kMinimums) {
    terms.offset = load_row_pair<Stored>(tile + layout.offsets_start, index);
  }
  return terms;
}

/// The `s` and `m` at `index` and the next.
SUBTILE_HOST_DEVICE inline GroupTerms load_stored_terms(const Layout& layout, const std::byte* tile,
                                                        int index) {
  switch (layout.scales) {
    case Scales::kNone: break;
    case Scales::kF16: return load_stored_terms<half_t>(layout, tile, index);
    case Scales::kBF16: return load_stored_terms<bfloat16_t>(layout, tile, index);
    case Scales::kF32: return load_stored_terms<float>(layout, tile, index);
    case Scales::kE8M0: return load_stored_terms<float_ue8m0_t>(layout, tile, index);
    case Scales::kE4M3: return load_stored_terms<float_e4m3_t>(layout, tile, index);
    case Scales::kInt8UnderF16: return load_stored_terms<std::int8_t>(layout, tile, index);
    case Scales::kUint4UnderF16: {
      const int both = *reinterpret_cast<const std::uint16_t*>(tile + layout.scales_start + index);
      return {{both & 15, both >> 8 & 15}, {both >> 4 & 15, both >> 12}};
    }
  }
  return {{1, 1}, {}};
}

/// The terms of an even `row` of the tile and the next, with scale and minimum times `gain`.
SUBTILE_HOST_DEVICE inline GroupTerms load_terms(const Layout& layout, Window window, int row,
                                                 int group, const RowPair& gain) {
  const int index = layout.term_index(row, group);
  GroupTerms terms = load_stored_terms(layout, window.tile, index);
  const bool has_two_levels = layout.superblock_bytes != 0;
  terms.scale =
      terms.scale * (has_two_levels ? load_row_pair<half_t>(window.superblock, row) * gain : gain);
  if (layout.offsets == Offsets::kZeroPoints) {
    terms.offset = load_row_pair<std::uint8_t>(window.tile + layout.offsets_start, index);
  } else if (layout.offsets == Offsets::kMinimums) {
    terms.offset =
        terms.offset *
        (has_two_levels ? load_row_pair<half_t>(window.superblock, Tile::kH + row) * gain : gain);
  }
  return terms;
}

/// What to add to `scale · (code − constant_zero)` for each unit of scale, before the minimum.
SUBTILE_HOST_DEVICE constexpr float centring(const Layout& layout) {
  return static_cast<float>(constant_zero(layout) - layout.zero);
}

/// `load_terms` for several groups, with each minimum turned into the bias of
/// `scale · (code − constant_zero) + bias`. This one is for a layout that the compiler knows.
template <int Count>
SUBTILE_HOST_DEVICE inline void load_fixed_terms(const Layout& layout, Window window, int row,
                                                 const int (&groups)[Count], const RowPair& gain,
                                                 GroupTerms (&terms)[Count]) {
  SUBTILE_UNROLL
  for (int i = 0; i < Count; ++i) {
    terms[i] = load_terms(layout, window, row, groups[i], gain);
    if (layout.offsets != Offsets::kMinimums) continue;
    terms[i].offset = {terms[i].scale[0] * centring(layout) - terms[i].offset[0],
                       terms[i].scale[1] * centring(layout) - terms[i].offset[1]};
  }
}

/// The same for any layout whose terms are finite.
template <int Count>
SUBTILE_HOST_DEVICE inline void load_general_terms(const Layout& layout, Window window, int row,
                                                   const int (&groups)[Count], const RowPair& gain,
                                                   GroupTerms (&terms)[Count]) {
  const auto times_superblock = [&](int index) {
    return layout.superblock_bytes != 0 ? load_row_pair<half_t>(window.superblock, index) * gain
                                        : gain;
  };
  const RowPair scale_unit = times_superblock(row);
  SUBTILE_UNROLL
  for (int i = 0; i < Count; ++i) {
    terms[i] = {
        layout.scale_field.load(window.tile, layout.term_index(row, groups[i])) * scale_unit, {}};
  }
  if (layout.offsets == Offsets::kNone) return;

  const RowPair unit =
      layout.offsets == Offsets::kMinimums ? times_superblock(Tile::kH + row) : RowPair{-1, -1};
  SUBTILE_UNROLL
  for (int i = 0; i < Count; ++i) {
    const RowPair offset =
        layout.offset_field.load(window.tile, layout.term_index(row, groups[i])) * unit;
    terms[i].offset = {terms[i].scale[0] * centring(layout) - offset[0],
                       terms[i].scale[1] * centring(layout) - offset[1]};
  }
}

}  // namespace subtile::cuda
