#pragma once

#include <cstddef>

#include "cpu/kernels/loops.hpp"

namespace subtile::cpu::SUBTILE_CPU_LEVEL {

inline constexpr std::uint32_t kEachByte = 0x01010101;
/// A chunk as a plane of 8 bits.
inline constexpr int kUnpackedBytes = kChunkColumns * kPanelRows;

/// The codes of one quad, a byte each, for the rows whose words begin at `lines`.
template <int kBits>
SUBTILE_CPU_INLINE Words read_quad(const std::byte* lines, int quad) {
  Words codes{};
  int bits_read = 0;
  SUBTILE_CPU_UNROLL for (int width = 8; width >= 1; width /= 2) {
    if ((kBits & width) == 0) continue;
    const int quads_per_line = 8 / width;
    const auto line = load<Words>(lines + (bits_read + quad / quads_per_line) * kLineBytes);
    // One shift takes the field from its place in the line to its place in the code.
    const int shift = quad % quads_per_line * width - bits_read;
    const Words moved = shift >= 0 ? line >> shift : line << -shift;
    codes |= moved & (((1U << width) - 1) << bits_read) * kEachByte;
    bits_read += width;
  }
  return codes;
}

// The ways from a code to the byte of `Recipe`.

struct Keep {
  SUBTILE_CPU_INLINE explicit Keep(const Recipe& /*recipe*/) {}
  SUBTILE_CPU_INLINE Words operator()(Words codes) const { return codes; }
};

struct Subtract {
  SUBTILE_CPU_INLINE explicit Subtract(const Recipe& recipe)
      : subtrahend(as<Bytes>(broadcast(recipe.subtrahend * kEachByte))) {}
  SUBTILE_CPU_INLINE Words operator()(Words codes) const {
    return as<Words>(as<Bytes>(codes) - subtrahend);
  }
  Bytes subtrahend;
};

struct LookUp : ByteTable {
  SUBTILE_CPU_INLINE explicit LookUp(const Recipe& recipe) : ByteTable(recipe.table) {}
};

inline constexpr int kMostTableBits = 4;

template <int kBits, class ToByte>
void unpack_as(const Recipe& recipe, const Chunk& chunk, std::byte* bytes) {
  const ToByte to_byte(recipe);
  const std::byte* lines = chunk.codes;
  for (int blocks = chunk.columns / kBlockColumns; blocks > 0; --blocks) {
    for (int offset = 0; offset < kLineBytes; offset += sizeof(Words)) {
      // All loads come first, or each store would force a line to be loaded again.
      Words quads[kBlockQuads];
      SUBTILE_CPU_UNROLL for (int quad = 0; quad < kBlockQuads; ++quad) {
        quads[quad] = to_byte(read_quad<kBits>(lines + offset, quad));
      }
      SUBTILE_CPU_UNROLL for (int quad = 0; quad < kBlockQuads; ++quad) {
        store(bytes + quad * kLineBytes + offset, quads[quad]);
      }
    }
    lines += kBits * kLineBytes;
    bytes += kBlockQuads * kLineBytes;
  }
}

/// A chunk's bytes as a plane of 8 bits, so that all widths can share one microkernel. They are
/// written to `room`, of `kUnpackedBytes`, unless the chunk has them in that form already.
inline const std::byte* unpack(const Recipe& recipe, const Chunk& chunk, std::byte* room) {
  const int bits = recipe.layout->encoding.bits;
  if (bits == 8 && recipe.subtrahend == 0) return chunk.codes;
  if (recipe.has_table) {
    with_constant<kMostTableBits>(
        bits, [&]<int kBits>() { unpack_as<kBits, LookUp>(recipe, chunk, room); });
  } else {
    with_constant<8>(bits, [&]<int kBits>() { unpack_as<kBits, Subtract>(recipe, chunk, room); });
  }
  return room;
}

}  // namespace subtile::cpu::SUBTILE_CPU_LEVEL
