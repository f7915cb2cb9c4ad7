#pragma once

// The one prepared layout that every CUDA mainloop reads.
//
// Weights are cut into tiles of 32 rows by 128 columns, stored a row of tiles at a time. A tile is
//
//     codes of slice 0 | codes of slice 1 | scales | offsets
//
// where a slice is the 16 rows of one tensor core operand. Its codes lie in bit planes, in the
// order in which a warp's lanes need them, so each lane takes its share in a few 16-byte loads. A
// vector codebook's slices are as in `codeword_planes.hpp`.
//
// The d and dmin of two-level scales span two tiles. They are stored once, between the two, so
// that a loader gets either tile and its superblock's parameters in one contiguous copy:
//
//     | even tile | d, dmin | odd tile |
//     |<--- its load ------>|
//                 |<----- its load --->|

#include <cstddef>
#include <cstdint>

#include <subtile/core/host_device.hpp>
#include <subtile/core/shape.hpp>

#include "base/arithmetic.hpp"
#include "cuda/layout/codeword_planes.hpp"
#include "cuda/layout/scale_field.hpp"
#include "formats/encoding.hpp"

namespace subtile::cuda {

inline constexpr int kWarpSize = 32;
/// Kernels hold M, N and K in 32 bits, with room to round them up. Offsets have 64.
inline constexpr std::int64_t kLargestExtent = std::int64_t{1} << 30;

// Shapes here are (1, rows of W, tokens, columns of W).
using Step = Shape<1, 16, 1, 16>;  // The weights of one tensor core instruction.
using Tile = Shape<1, 32, 1, 128>;
using StepsInTile = ShapeDivExact<Tile, Step>::Shape;

inline constexpr int kSlicesInTile = StepsInTile::kH;
inline constexpr int kStepsInSlice = StepsInTile::kC;
inline constexpr int kLaneCodesInStep = ShapeCount<Step>::kCount / kWarpSize;

/// A lane holds two rows of its slice. Giving it neighbours, in place of the hardware's r and
/// r + 8, lets it load both rows' scales and store both rows' results as one word.
SUBTILE_HOST_DEVICE constexpr int first_row_of_lane(int lane) { return lane >> 2 << 1; }

/// Where a code lies within one plane of a slice. Each lane has a stream of bits there.
///
/// Planes of 2 and 4 bits are made of 16-byte chunks, each the same word of a quad's four lanes:
///
///                 lane 0   lane 1   lane 2   lane 3
///     quarter 0 [ word 0 | word 0 | word 0 | word 0 ]
///     quarter 1 [ word 1 | word 1 | word 1 | word 1 ]    with 4 bits, words 2t and 2t + 1 are in
///     quarter 2 [ word 2 | word 2 | word 2 | word 2 ]    quarter t of two rounds
///     quarter 3 [ word 3 | word 3 | word 3 | word 3 ]
///
/// `ldmatrix` gives each lane its column of that, and a plain load gives it a row, which is whole
/// steps. In other planes a vector holds words of one lane.
struct Plane {
  static constexpr int kRoundBytes = kWarpSize * 16;

  int width;  ///< Bits of each code that the plane holds: 1, 2, 4, 8, 16 or 32.

  SUBTILE_HOST_DEVICE constexpr int lane_words() const {
    return kStepsInSlice * kLaneCodesInStep * width / 32;
  }
  SUBTILE_HOST_DEVICE constexpr int bytes() const { return lane_words() * 4 * kWarpSize; }
  SUBTILE_HOST_DEVICE constexpr bool has_chunks() const { return width == 2 || width == 4; }
  /// Within a round. The XOR spreads one quarter of all eight quads over the banks.
  SUBTILE_HOST_DEVICE static constexpr int chunk_start(unsigned quad, unsigned quarter) {
    return static_cast<int>(quad * 4 + (quarter ^ quad / 2)) * 16;
  }
  /// The chunk that a lane names in the `ldmatrix` which gives every lane its four words of a
  /// round.
  SUBTILE_HOST_DEVICE static constexpr int ldmatrix_offset(unsigned lane) {
    return chunk_start(lane % 8, lane / 8);
  }
  /// A lane's words that lie together. The lanes' vectors are interleaved, so loads have no bank
  /// conflicts.
  SUBTILE_HOST_DEVICE constexpr int vector_words() const {
    return has_chunks() ? 1 : width == 1 ? 2 : 4;
  }
  SUBTILE_HOST_DEVICE constexpr int byte_of_word(int lane, int word) const {
    if (has_chunks()) {
      const int rounds = width / 2;
      return word % rounds * kRoundBytes + chunk_start(lane >> 2, word / rounds) + (lane & 3) * 4;
    }
    return ((word / vector_words() * kWarpSize + lane) * vector_words() + word % vector_words()) *
           4;
  }

  /// The bit of a lane's stream that holds `element` of its `FragmentA` for `step`.
  ///
  /// Planes of up to four bits give each element a nibble, which several steps share. Integers are
  /// decoded two at a time by masking both halves of a word, so the two that share a register lie
  /// 16 bits apart. Tables and floats are decoded by `prmt` and `cvt`, which want them side by
  /// side.
  SUBTILE_HOST_DEVICE constexpr int bit_of_code(Values values, int step, int element) const {
    const bool is_integer = values == Values::kInteger;
    const int slot = is_integer ? element / 2 + element % 2 * 4 : element;
    if (width <= 4) {
      const int steps_in_word = 4 / width;
      return step / steps_in_word * 32 + slot * 4 + step % steps_in_word * width;
    }
    // Bytes follow the order that splitting a word of nibbles gives: even slots, then odd ones.
    return (step * kLaneCodesInStep + (is_integer ? slot % 2 * 4 + slot / 2 : slot)) * width;
  }

  /// The bit of the plane that holds the code at a row and column of its slice: the inverse of
  /// `FragmentA::position`, with the rows as `first_row_of_lane` deals them.
  SUBTILE_HOST_DEVICE constexpr int bit_in_slice(Values values, unsigned row,
                                                 unsigned column) const {
    const int lane = row / 2 * 4 + column % 8 / 2;
    const int element = column % Step::kC / 8 * 4 + row % 2 * 2 + column % 2;
    const int bit = bit_of_code(values, column / Step::kC, element);
    return byte_of_word(lane, bit / 32) * 8 + bit % 32;
  }
};

/// The plane of a code's low bits: the largest power of two that fits.
SUBTILE_HOST_DEVICE constexpr Plane low_plane(int bits) {
  return {bits == 3 ? 2 : bits == 5 || bits == 6 ? 4 : bits};
}

/// The plane of the rest, of width 0 if there is none.
SUBTILE_HOST_DEVICE constexpr Plane high_plane(int bits) { return {bits - low_plane(bits).width}; }

/// A tile and its superblock's d and dmin, wherever they have been copied to.
struct TileView {
  const std::byte* tile;
  const std::byte* superblock;
};

/// An `Encoding` as it is stored, with the sizes that follow from it.
struct Layout {
  Values values;
  /// For a codebook, 2 if a codeword has one point and 3 if it has two.
  int bits;
  int zero;
  Scales scales;
  Offsets offsets;
  int groups_shift;  ///< A row of a tile has 2^groups_shift groups.

  CodewordPlanes codewords;

  // Byte offsets within a tile. Scales and offsets are indexed by `param_index`. Under
  // `kUint4UnderF16`, a scale's byte holds `m` too, in its high nibble. Under `kOddUnderF16` a byte
  // holds s / 2 of both of a lane's rows.
  int slice_bytes;
  int scales_start;
  int offsets_start;
  int tile_bytes;
  int superblock_bytes;
  /// How general decoders read scales of one level, and the minimums beside them.
  ScaleField scale_field;

  SUBTILE_HOST_DEVICE constexpr int group() const { return Tile::kC >> groups_shift; }
  SUBTILE_HOST_DEVICE constexpr int load_bytes() const { return tile_bytes + superblock_bytes; }

  /// Where the load of the `index`-th tile starts in its row of tiles.
  SUBTILE_HOST_DEVICE constexpr std::int64_t load_start(int index) const {
    return std::int64_t{index} * tile_bytes + std::int64_t{index >> 1} * superblock_bytes;
  }
  /// From there to the start of the load so many tiles further on.
  SUBTILE_HOST_DEVICE constexpr unsigned distance(int index, int tiles) const {
    return tiles * tile_bytes + (((index & 1) + tiles) >> 1) * superblock_bytes;
  }
  SUBTILE_HOST_DEVICE constexpr TileView view(const std::byte* start, int index) const {
    const int is_odd = index & 1;
    return {start + is_odd * superblock_bytes, start + (1 - is_odd) * tile_bytes};
  }
  SUBTILE_HOST_DEVICE constexpr std::int64_t tile_row_bytes(int tiles) const {
    return load_start(tiles - 1) + load_bytes();
  }

  friend constexpr bool operator==(const Layout&, const Layout&) = default;

  /// The place of a group's scale or offset in its tile's array of them. A lane's two rows are
  /// side by side, and then come the groups.
  SUBTILE_HOST_DEVICE constexpr int param_index(int row, int group_in_tile) const {
    return ((row >> 1 << groups_shift) + group_in_tile) * 2 + (row & 1);
  }
};

constexpr Layout make_layout(const Encoding& encoding) {
  // A group that does not divide a tile is stored as equal smaller ones that do.
  int groups_shift = 0;
  while (encoding.scales != Scales::kNone && encoding.group % (Tile::kC >> groups_shift) != 0) {
    ++groups_shift;
  }
  const int groups = Tile::kH << groups_shift;
  const bool has_minimums = encoding.offsets == Offsets::kMinimums;

  int bits = encoding.bits == 7 ? 8 : encoding.bits;            // Not worth a third plane.
  if (encoding.values == Values::kTable && bits > 1) bits = 4;  // No format has the widths between.

  Layout layout{.values = encoding.values,
                .bits = bits,
                .zero = encoding.zero,
                .scales = encoding.scales,
                .offsets = encoding.offsets,
                .groups_shift = groups_shift,
                .codewords = CodewordPlanes::of(encoding.codebook)};
  layout.slice_bytes = Step::kH * Tile::kC * layout.bits / 8;
  int scales_bytes = groups * bytes_of(encoding.scales);
  if (encoding.values == Values::kCodebook) {
    layout.bits = layout.codewords.parts + 1;
    layout.slice_bytes = layout.codewords.bytes();
    scales_bytes = groups / 2;
  }
  layout.scales_start = kSlicesInTile * layout.slice_bytes;
  layout.offsets_start = layout.scales_start + scales_bytes;
  layout.tile_bytes = layout.offsets_start + groups * encoding.offset_bytes();
  // An f16 d for each row, and then a dmin for each.
  layout.superblock_bytes = encoding.has_two_levels() ? Tile::kH * (has_minimums ? 4 : 2) : 0;

  layout.scale_field = scale_field(encoding.scales);
  return layout;
}

/// The exponent of a row that has a scale which is not finite, and so no finite result.
inline constexpr std::int8_t kNotFinite = -128;

/// A whole prepared matrix: its rows of tiles, then an f32 factor for each row if the encoding has
/// them, then each row's exponent (see `row_range.hpp`).
struct Geometry {
  Layout layout;
  int rows;
  int columns;
  int tile_rows;
  int tile_columns;
  std::int64_t tile_row_bytes;
  bool has_factors;

  constexpr std::int64_t padded_rows() const { return std::int64_t{tile_rows} * Tile::kH; }
  constexpr std::int64_t padded_columns() const { return std::int64_t{tile_columns} * Tile::kC; }
  constexpr std::int64_t factors_start() const { return tile_rows * tile_row_bytes; }
  constexpr std::int64_t exponents_start() const {
    return factors_start() + (has_factors ? padded_rows() * 4 : 0);
  }
  constexpr std::int64_t bytes() const { return exponents_start() + padded_rows(); }

  friend constexpr bool operator==(const Geometry&, const Geometry&) = default;
};

constexpr Geometry make_geometry(const Encoding& encoding, int rows, int columns) {
  const Layout layout = make_layout(encoding);
  const int tile_columns = divide_up(columns, Tile::kC);
  return {layout,
          rows,
          columns,
          divide_up(rows, Tile::kH),
          tile_columns,
          layout.tile_row_bytes(tile_columns),
          encoding.has_factors};
}

}  // namespace subtile::cuda
