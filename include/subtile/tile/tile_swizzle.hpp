#pragma once

#include <cstdint>

#include "subtile/core/host_device.hpp"
#include "subtile/core/swizzle.hpp"

namespace subtile {

/// The shared-memory layouts that TMA writes and `wgmma` reads. Rows are as many bytes
/// long as the name says, and their 16-byte chunks are permuted so that a column of eight rows
/// touches every bank once.
enum class TileSwizzle { kNone = 0, k32 = 32, k64 = 64, k128 = 128 };

/// The alignment in shared memory that a tile needs: the pattern follows the address bits, and
/// repeats after eight rows.
SUBTILE_HOST_DEVICE constexpr uint32_t tile_alignment(TileSwizzle swizzle) {
  return swizzle == TileSwizzle::kNone ? 128 : 8 * static_cast<uint32_t>(swizzle);
}

/// Where the byte at `offset` of a dense tile lies in the swizzled one, and the other way round.
SUBTILE_HOST_DEVICE constexpr uint32_t swizzled_offset(TileSwizzle swizzle, uint32_t offset) {
  switch (swizzle) {
    case TileSwizzle::k32: return Swizzle<1, 4, 3>::apply(offset);
    case TileSwizzle::k64: return Swizzle<2, 4, 3>::apply(offset);
    case TileSwizzle::k128: return Swizzle<3, 4, 3>::apply(offset);
    default: return offset;
  }
}

/// Where byte `byte` of row `row` lies in a tile whose `rows` rows (a multiple of 8) are longer
/// than the swizzle, and so continue in further panels, as a `TileDescriptor` reads them.
SUBTILE_HOST_DEVICE constexpr uint32_t panel_offset(TileSwizzle swizzle, uint32_t rows,
                                                    uint32_t row, uint32_t byte) {
  const auto width = static_cast<uint32_t>(swizzle);
  // Whole groups of eight rows stay outside the XOR, so that constant ones fold into an address.
  return (byte / width * rows + row / 8 * 8) * width +
         swizzled_offset(swizzle, row % 8 * width + byte % width);
}

}  // namespace subtile
