#pragma once

// Codewords as the CPU and OpenCL keep them. The weights of a codebook take few different values,
// its levels, so a codeword decodes to a word of eight 4-bit codes into a table of those:
//
//     bits     31..28  27..24  23..20  19..16  15..12  11..8  7..4  3..0
//     column      7       3       6       2       5      1     4     0
//
// One look-up gives the word of a point, and a sign is the top bit of a code. A point of four
// weights fills the low nibbles, so a codeword's second point is shifted by 4.
//
// One row of one superblock is stored as three runs of 32-bit words:
//
//     low      byte i of word v is the low byte of point 4·v + i
//     high     byte i of a word has the other bits of point 4·v + i, for as many v as fit
//     signs    a word for each 32 columns; bit c of a nibble is the sign of that code in codeword c

#include <array>
#include <cstdint>
#include <span>

#include "formats/codebook.hpp"

namespace subtile {

inline constexpr int kLevelCodeBits = 4;

struct LevelCodebook {
  /// With signs, the second eight are the first eight negated.
  std::array<float, 1 << kLevelCodeBits> levels;
  /// The word of codes for each point, and then zeros.
  alignas(64) std::array<std::uint32_t, 1 << shape_of(Codebook::kIq1).point_bits> points;
};

const LevelCodebook& level_codebook(Codebook codebook);

/// Where the runs of words lie in one row of one superblock.
struct CodewordPacking {
  constexpr explicit CodewordPacking(Codebook codebook)
      : codeword_points(kCodewordColumns / shape_of(codebook).point_weights),
        high_bits(shape_of(codebook).point_bits - 8),
        first_high(kSuperblock / kCodewordColumns * codeword_points / 4),
        first_sign(first_high + first_high * high_bits / 8),
        words(first_sign + (shape_of(codebook).has_signs ? kSuperblock / 32 : 0)) {}

  int codeword_points;
  /// The bits of a point above its low byte.
  int high_bits;
  int first_high;
  int first_sign;
  int words;
};

/// Room for the words of any codebook.
using PackedCodewords = std::array<std::uint32_t, CodewordPacking(Codebook::kIq3S).words>;

/// Packs one superblock of a lowered row's codes. Codewords beyond the row's end count as zero.
PackedCodewords pack_codewords(Codebook codebook, std::span<const std::uint8_t> codes,
                               std::int64_t superblock);

/// The inverse, which writes nothing beyond the row's end.
void unpack_codewords(Codebook codebook, const PackedCodewords& words, std::int64_t superblock,
                      std::span<std::uint8_t> codes);

}  // namespace subtile
