#pragma once

// Decodes codewords to a plane of 4 bits, which the kernels then read as they do any table's codes.

#include <cstddef>

#include "cpu/kernels/loops.hpp"
#include "formats/packed_codewords.hpp"

namespace subtile::cpu::SUBTILE_CPU_LEVEL {

inline constexpr int kBlockCodewords = kBlockColumns / kCodewordColumns;
inline constexpr std::uint32_t kLowNibbles = 0x0F0F0F0F;
/// A chunk as a plane of 4 bits. A codeword of each row makes one line.
inline constexpr int kExpandedBytes = kChunkColumns / kCodewordColumns * kLineBytes;

/// For each lane, the entry whose index starts that lane's word at `indices`.
template <class Index>
SUBTILE_CPU_INLINE Words gather(const std::uint32_t* entries, const std::byte* indices) {
  return make_words([&](int lane) __attribute__((always_inline)) {
    return entries[load<Index>(indices + lane * sizeof(std::uint32_t))];
  });
}

/// Reads one chunk of one codebook.
template <Codebook kCodebook>
class CodewordReader {
  static constexpr CodewordPacking kPacking{kCodebook};
  static constexpr int kHighBits = kPacking.high_bits;

 public:
  /// Joins the low and high bits of the points in vectors, so that a look-up takes just two loads.
  SUBTILE_CPU_INLINE CodewordReader(const DecodeParams& params, const Chunk& chunk)
      : entries_(params.points), lines_(chunk.codes) {
    if constexpr (kHighBits > 0) {
      constexpr std::uint16_t kMask = ((1 << kHighBits) - 1) << 8;
      for (int offset = 0; offset < kLineBytes; offset += sizeof(Words)) {
        SUBTILE_CPU_UNROLL for (int line = 0; line < kPacking.first_high; ++line) {
          const auto low = load<Shorts>(chunk.codes + line * kLineBytes + offset);
          const auto high = load<Shorts>(
              chunk.codes + (kPacking.first_high + line * kHighBits / 8) * kLineBytes + offset);
          const int shift = line * kHighBits % 8;
          store(joined_[line][0] + offset, (low & 0xFF) | (high << (8 - shift) & kMask));
          store(joined_[line][1] + offset, low >> 8 | (high >> shift & kMask));
        }
      }
    }
  }

  // These read a block for the rows whose words begin `offset` bytes into a line.

  /// The codes of one of the block's points.
  SUBTILE_CPU_INLINE Words point(long block, int index, long offset) const {
    const long line = block * kPacking.codeword_points + index / 4;
    if constexpr (kHighBits > 0) {
      return gather<std::uint16_t>(entries_, joined_[line][index % 2] + offset + (index & 2));
    } else {
      return gather<std::uint8_t>(entries_, lines_ + line * kLineBytes + offset + index % 4);
    }
  }

  SUBTILE_CPU_INLINE Words signs(long block, long offset) const {
    return load<Words>(lines_ + (kPacking.first_sign + block) * kLineBytes + offset);
  }

  /// The codes of one of the block's codewords, with their signs.
  SUBTILE_CPU_INLINE Words codes(long block, int codeword, long offset) const {
    Words codes = point(block, codeword * kPacking.codeword_points, offset);
    if constexpr (kPacking.codeword_points == 2)
      codes |= point(block, 2 * codeword + 1, offset) << kLevelCodeBits;
    if constexpr (kPacking.first_sign < kPacking.words)
      codes |= signs(block, offset) << (kLevelCodeBits - 1 - codeword) & 0x88888888;
    return codes;
  }

  /// The codes of the codeword's two vec4s, a byte each and without their signs.
  SUBTILE_CPU_INLINE void magnitudes(long block, int codeword, long offset,
                                     Words (&vec4s)[2]) const {
    const Words first = point(block, codeword * kPacking.codeword_points, offset);
    if constexpr (kPacking.codeword_points == 2) {
      vec4s[0] = first;
      vec4s[1] = point(block, 2 * codeword + 1, offset);
    } else {
      vec4s[0] = first & kLowNibbles;
      vec4s[1] = first >> kLevelCodeBits & kLowNibbles;
    }
  }

 private:
  const std::uint32_t* entries_;
  const std::byte* lines_;
  /// For each line of low bytes, its even points and its odd points, in 16 bits each.
  alignas(kCacheLine) std::byte joined_[kHighBits > 0 ? kPacking.first_high : 1][2][kLineBytes];
};

/// Calls `body.operator()<codebook>()`.
template <class Body>
SUBTILE_CPU_INLINE void with_codebook(const DecodeParams& params, const Body& body) {
  with_constant<static_cast<int>(Codebook::kIq3S)>(
      static_cast<int>(params.layout->encoding.codebook),
      [&]<int kNumber>() { body.template operator()<static_cast<Codebook>(kNumber)>(); });
}

template <Codebook kCodebook>
void expand_as(const DecodeParams& params, const Chunk& chunk, std::byte* lines) {
  const CodewordReader<kCodebook> reader(params, chunk);
  const long blocks = chunk.columns / kBlockColumns;
  for (long block = 0; block < blocks; ++block, lines += kBlockCodewords * kLineBytes) {
    for (long offset = 0; offset < kLineBytes; offset += sizeof(Words)) {
      SUBTILE_CPU_UNROLL for (int codeword = 0; codeword < kBlockCodewords; ++codeword) {
        store(lines + codeword * kLineBytes + offset, reader.codes(block, codeword, offset));
      }
    }
  }
}

/// The chunk with its codewords decoded into `room`, of `kExpandedBytes`.
inline Chunk expand(const DecodeParams& params, Chunk chunk, std::byte* room) {
  with_codebook(params, [&]<Codebook kCodebook>() { expand_as<kCodebook>(params, chunk, room); });
  chunk.codes = room;
  return chunk;
}

}  // namespace subtile::cpu::SUBTILE_CPU_LEVEL
