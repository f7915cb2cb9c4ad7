#pragma once

// The prepared layout. Rows are grouped in panels, and inside a panel every array has the row as
// its fastest index. So one vector load fetches the same thing for neighbouring rows, a lane keeps
// its row from the first code to the last sum, and x is a scalar that all lanes share.
//
//     buffer = panel, panel, ..., column sources
//     panel  = codes[word][row], factors[row], d[superblock][row], dmin[superblock][row],
//              s[group][row], z or m[group][row]
//
// A row's codes are one stream of bits, lowest first, so a chunk of b-bit codes is b 32-bit words.
// Dense 16- and 32-bit weights are a word each, in order. Scales keep the type that the encoding
// names, and arrays that it lacks are empty. A range of panels is itself a prepared matrix.
//
// With a codebook, each superblock has the words of formats/packed_codewords.hpp, and two groups
// share a byte of s, each as (s − 1) / 2.

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <vector>

#include "formats/lowering.hpp"
#include "opencl/properties.hpp"

namespace subtile::opencl {

/// The columns that a kernel takes at a time. Rows are padded to a multiple of it.
inline constexpr int kChunk = 32;

/// A chunk's columns are dealt in turn to this many runs of its bit stream. A GPU's compiler puts
/// each load just before its first use, so columns in order would keep one word in flight at a
/// time, which is too few to cover the latency of memory.
inline constexpr int kStrands = 4;

/// A kernel argument, declared again in `kernels/decode.cl`.
struct Geometry {
  std::uint64_t rows = 0;
  std::uint64_t chunks = 0;
  std::uint64_t panel_bytes = 0;
  /// Where each array starts in a panel, in bytes.
  std::uint64_t factors = 0;
  std::uint64_t super_scales = 0;
  std::uint64_t super_minimums = 0;
  std::uint64_t scales = 0;
  std::uint64_t offsets = 0;
  /// The bits of 1.0F, as a value that the kernel's compiler cannot see. A GPU masks and sets bits
  /// in one instruction, but only if at most one operand is a literal.
  std::uint32_t one = 0x3F800000;
  std::uint32_t unused = 0;
};

struct Layout {
  Layout(const LoweredMatrix& matrix, const Properties& device);

  /// Lowered columns, padding included.
  std::int64_t columns() const { return geometry.chunks * kChunk; }
  /// Where the column sources start: one for each of `columns()`, if there are any.
  std::int64_t sources_offset() const { return panels * geometry.panel_bytes; }
  std::int64_t bytes() const {
    return sources_offset() + (has_sources ? columns() * sizeof(std::int32_t) : 0);
  }

  Encoding encoding;
  /// As many rows as make one word of each a cache line: 64 bytes on a CPU, 128 on a GPU.
  int panel_rows;
  std::int64_t panels;
  /// Lowered columns, without the padding.
  std::int64_t lowered_columns;
  /// K, the extent of x.
  std::int64_t source_columns;
  bool has_sources;
  Geometry geometry;
};

/// Writes a row, lowered with room for `layout.columns()`, as row `lane` of a panel.
void pack_row(const Layout& layout, const LoweredRow& row, int lane, std::span<std::byte> panel);

/// The inverse of packing, over a host copy of a prepared matrix's whole buffer.
std::unique_ptr<Lowering> unpack(const Layout& layout, std::vector<std::byte> bytes);

}  // namespace subtile::opencl
