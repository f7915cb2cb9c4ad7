#pragma once

#include <cstddef>

#include "cpu/kernels/codewords.hpp"
#include "cpu/kernels/loops.hpp"

namespace subtile::cpu::SUBTILE_CPU_LEVEL {

inline constexpr std::uint32_t kEachByte = 0x01010101;
/// A chunk as a plane of 8 bits.
inline constexpr int kUnpackedBytes = kChunkColumns * kPanelRows;

/// In each lane, the low 16 bits of `low` and the high 16 bits of `high`.
SUBTILE_CPU_INLINE Words join_halves(Words low, Words high) {
  return as<Words>(as<Shorts>(broadcast(0xFFFFU)) != 0 ? as<Shorts>(low) : as<Shorts>(high));
}

/// The codes of one vec4, a byte each, for the rows whose words begin at `lines`.
///
/// Interleaved, each word has two columns from the block's first 16 and two from its last 16:
///
///     vec4       0           1           2           3             4           ...  7
///     columns    0 1 16 17   4 5 20 21   8 9 24 25   12 13 28 29   2 3 18 19        14 15 30 31
template <int kBits, bool kIsInterleaved = false>
SUBTILE_CPU_INLINE Words read_vec4(const std::byte* lines, int vec4) {
  constexpr int kHalf = kBlockVec4s / 2;
  const int source = kIsInterleaved ? vec4 % kHalf : vec4;
  Words codes{};
  int bits_read = 0;
  SUBTILE_CPU_UNROLL for (int width = 8; width >= 1; width /= 2) {
    if ((kBits & width) == 0) continue;
    const int vec4s_per_line = 8 / width;
    const std::byte* address = lines + (bits_read + source / vec4s_per_line) * kLineBytes;
    auto line = load<Words>(address);
    if (kIsInterleaved) {
      const Words far = width == 1 ? line >> kHalf : load<Words>(address + width / 2 * kLineBytes);
      line = vec4 < kHalf ? join_halves(line, far << 16) : join_halves(line >> 16, far);
    }
    // One shift takes the field from its place in the line to its place in the code.
    const int shift = source % vec4s_per_line * width - bits_read;
    const Words moved = shift >= 0 ? line >> shift : line << -shift;
    codes |= moved & (((1U << width) - 1) << bits_read) * kEachByte;
    bits_read += width;
  }
  return codes;
}

// The ways from a code to the byte of `DecodeParams`.

struct Identity {
  SUBTILE_CPU_INLINE explicit Identity(const DecodeParams& /*params*/) {}
  SUBTILE_CPU_INLINE Words operator()(Words codes) const { return codes; }
};

struct Subtract {
  SUBTILE_CPU_INLINE explicit Subtract(const DecodeParams& params)
      : subtrahend(as<Bytes>(broadcast(params.subtrahend * kEachByte))) {}
  SUBTILE_CPU_INLINE Words operator()(Words codes) const {
    return as<Words>(as<Bytes>(codes) - subtrahend);
  }
  Bytes subtrahend;
};

struct LookUp : ByteTable {
  SUBTILE_CPU_INLINE explicit LookUp(const DecodeParams& params) : ByteTable(params.table) {}
};

inline constexpr int kMostTableBits = 4;

template <int kBits, class ToByte, bool kIsInterleaved = false>
void unpack_as(const DecodeParams& params, const Chunk& chunk, std::byte* bytes) {
  const ToByte to_byte(params);
  const std::byte* lines = chunk.codes;
  for (int blocks = chunk.columns / kBlockColumns; blocks > 0; --blocks) {
    for (int offset = 0; offset < kLineBytes; offset += sizeof(Words)) {
      // All loads come first, or each store would force a line to be loaded again.
      Words vec4s[kBlockVec4s];
      SUBTILE_CPU_UNROLL for (int vec4 = 0; vec4 < kBlockVec4s; ++vec4) {
        vec4s[vec4] = to_byte(read_vec4<kBits, kIsInterleaved>(lines + offset, vec4));
      }
      SUBTILE_CPU_UNROLL for (int vec4 = 0; vec4 < kBlockVec4s; ++vec4) {
        store(bytes + vec4 * kLineBytes + offset, vec4s[vec4]);
      }
    }
    lines += kBits * kLineBytes;
    bytes += kBlockVec4s * kLineBytes;
  }
}

/// A chunk's bytes as a plane of 8 bits, so that all widths can share one microkernel. They are
/// written to `room`, of `kUnpackedBytes`, unless the chunk has them in that form already.
inline const std::byte* unpack(const DecodeParams& params, const Chunk& chunk, std::byte* room) {
  const int bits = params.layout->encoding.bits;
  if (params.points != nullptr) {
    alignas(kCacheLine) std::byte plane[kExpandedBytes];
    unpack_as<kLevelCodeBits, LookUp>(params, expand(params, chunk, plane), room);
  } else if (bits == 8 && params.subtrahend == 0) {
    return chunk.codes;
  } else if (params.has_table) {
    with_constant<kMostTableBits>(
        bits, [&]<int kBits>() { unpack_as<kBits, LookUp>(params, chunk, room); });
  } else {
    with_constant<8>(bits, [&]<int kBits>() { unpack_as<kBits, Subtract>(params, chunk, room); });
  }
  return room;
}

}  // namespace subtile::cpu::SUBTILE_CPU_LEVEL
