#pragma once

#include <cstddef>
#include <cstdint>

#include "formats/lowering.hpp"

// The prepared layout, which every instruction set reads. Rows of W lie across the lanes of a
// vector, so a lane sums one output and nothing is ever added across lanes.
//
//   weights = panel, panel, ..., factors     a panel is 32 rows, and one stream through memory
//   panel   = chunk, chunk, ...              a chunk is 256 columns; the last may be shorter
//   chunk   = header, block, block, ...      a block is 32 columns
//   header  = [d, dmin], (s, [z or m]) for each group, padding to a cache line
//   block   = a line for each bit of a code
//   line    = a 32-bit word for each of the 32 rows
//
// Each entry of a header is an array with an element for each row. A vec4 is four neighbouring
// columns, a byte each in one word, which is what an integer dot product instruction takes. Codes
// are cut into planes of 8, 4, 2 and 1 bits, the widest plane first and holding the lowest bits. A
// plane of b bits fills b lines, and byte i of its word holds column i of 8/b successive vec4s:
//
//   4-bit plane, line 0:   bits 31..28  27..24  ...  15..12  11..8  7..4  3..0
//                        column    7       3    ...     5      1     4     0
//
// so that one shift and one mask give a vec4. Floating-point codes are not cut: their block is 32
// arrays, one for each column, with an element for each row.
//
// With a codebook, a chunk has no blocks, but a line for each word of formats/packed_codewords.hpp,
// however short it is. Its s are 4 bits, (s − 1) / 2, and row r shares a byte with row r + 16.

namespace subtile::cpu {

inline constexpr int kCacheLine = 64;
inline constexpr int kPanelRows = 32;
inline constexpr int kVec4Columns = 4;
inline constexpr int kBlockColumns = 32;
inline constexpr int kChunkColumns = kSuperblock;
inline constexpr int kLineBytes = kPanelRows * kVec4Columns;
inline constexpr int kBlockVec4s = kBlockColumns / kVec4Columns;
inline constexpr int kMostChunkGroups = kChunkColumns / kSmallestGroup;

/// One chunk of one panel.
struct Chunk {
  const std::byte* header;
  const std::byte* codes;
  /// The factor of each row of the panel, or null if the encoding has none.
  const float* factors;
  /// The chunk's width, a multiple of `kBlockColumns`.
  int columns;
};

/// The sizes and offsets of the layout above for one matrix.
struct Layout {
  explicit Layout(const LoweredMatrix& matrix);

  int chunk_columns(std::int64_t chunk) const;
  int chunk_groups(int width) const { return ((width - 1) >> group_shift) + 1; }
  int header_bytes(int width) const;
  int chunk_bytes(int width) const;
  std::int64_t chunk_offset(std::int64_t panel, std::int64_t chunk) const {
    return panel * panel_bytes + chunk * full_chunk_bytes;
  }
  std::int64_t factors_offset(std::int64_t panel) const;
  std::int64_t bytes() const { return factors_offset(panels); }

  Chunk chunk(const std::byte* weights, std::int64_t panel, std::int64_t chunk) const;

  Encoding encoding;
  /// Whether codes are cut into bit planes, as all but floats and codewords are.
  bool has_planes;
  /// The lines of a chunk's codewords, or zero without a codebook.
  int codeword_lines;
  /// Lowered columns, padded to whole blocks.
  std::int64_t columns;
  std::int64_t panels;
  std::int64_t chunks;
  /// Stored groups are `1 << group_shift` columns wide. A group of the encoding that does not
  /// divide a chunk is stored as several that do, each with a copy of its scale and offset.
  int group_shift;
  /// The bytes of a header's d and dmin, of one group's s, and of that s with its z or m.
  int super_bytes;
  int scale_bytes;
  int group_bytes;
  int full_chunk_bytes;
  std::int64_t panel_bytes;
};

}  // namespace subtile::cpu
