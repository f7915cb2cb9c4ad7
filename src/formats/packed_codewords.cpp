#include "formats/packed_codewords.hpp"

#include <algorithm>

namespace subtile {
namespace {

constexpr int kCodebooks = static_cast<int>(Codebook::kIq3S) + 1;
constexpr int kSignBit = 1 << (kLevelCodeBits - 1);
constexpr std::uint32_t kLowBitOfBytes = 0x01010101;

void fill_levels(Codebook codebook, LevelCodebook& target) {
  const std::span<const std::int8_t> weights = weights_of(codebook);
  const CodebookShape shape = shape_of(codebook);
  float* const levels = target.levels.data();
  std::uint32_t count = 0;
  for (int index = 0; index < std::ssize(weights); ++index) {
    const std::uint32_t code = std::find(levels, levels + count, weights[index]) - levels;
    if (code == count) levels[count++] = weights[index];
    const int column = index % shape.point_weights;
    target.points[index / shape.point_weights] |= code << (column % 4 * 8 + column / 4 * 4);
  }
  for (int code = 0; shape.has_signs && code < kSignBit; ++code)
    levels[kSignBit + code] = -levels[code];
}

/// The signs of a codeword in the lowest bit of each code of its word, and the reverse.
std::uint32_t spread_signs(unsigned signs) {
  // The product moves bit i to bit 8·i.
  const auto spread = [](std::uint32_t four) { return four * 0x00204081 & kLowBitOfBytes; };
  return spread(signs & 15) | spread(signs >> 4) << 4;
}

std::uint8_t collect_signs(std::uint32_t word) {
  // The product moves bit 8·i to bit 24 + i.
  const auto collect = [](std::uint32_t bits) {
    return (bits & kLowBitOfBytes) * 0x01020408 >> 24;
  };
  return collect(word) | collect(word >> 4) << 4;
}

/// The codewords of 32 columns, with a byte for each point in `low` and in `high`.
struct Block {
  static constexpr int kColumns = 32;
  static constexpr int kCodewords = kColumns / kCodewordColumns;

  std::uint64_t low = 0;
  std::uint64_t high = 0;
  std::uint32_t signs = 0;
};

}  // namespace

const LevelCodebook& level_codebook(Codebook codebook) {
  static const auto kAll = [] {
    std::array<LevelCodebook, kCodebooks> all{};
    for (int index = 0; index < kCodebooks; ++index)
      fill_levels(static_cast<Codebook>(index), all[index]);
    return all;
  }();
  return kAll[static_cast<int>(codebook)];
}

PackedCodewords pack_codewords(Codebook codebook, std::span<const std::uint8_t> codes,
                               std::int64_t superblock) {
  const CodewordPacking packing(codebook);
  // What a codebook lacks is zero in its codewords, so adding it changes no word.
  PackedCodewords words{};
  std::int64_t column = superblock * kSuperblock;
  for (int index = 0; index < kSuperblock / Block::kColumns; ++index) {
    Block block;
    for (int i = 0; i < Block::kCodewords && column < std::ssize(codes);
         ++i, column += kCodewordColumns) {
      const auto [points, signs, zeros] = load_codeword(&codes[column], 0);
      const int shift = 8 * i * packing.codeword_points;
      block.low |= std::uint64_t{(points[0] & 0xFFU) | (points[1] & 0xFFU) << 8} << shift;
      block.high |= std::uint64_t{points[0] >> 8 | (points[1] & 0xFF00U)} << shift;
      block.signs |= spread_signs(signs) << i;
    }
    for (int half = 0; half < packing.codeword_points; ++half) {
      const unsigned word = index * packing.codeword_points + half;
      const unsigned bit = word * packing.high_bits;
      words[word] = block.low >> 32 * half;
      words[packing.first_high + bit / 8] |= block.high >> 32 * half << bit % 8;
    }
    words[packing.first_sign + index] |= block.signs;
  }
  return words;
}

void unpack_codewords(Codebook codebook, const PackedCodewords& words, std::int64_t superblock,
                      std::span<std::uint8_t> codes) {
  const CodewordPacking packing(codebook);
  const std::int64_t first = superblock * kSuperblock;
  const unsigned count =
      std::min<std::int64_t>(kSuperblock, std::ssize(codes) - first) / kCodewordColumns;
  for (unsigned index = 0, point = 0; index < count; ++index) {
    Codeword codeword;
    for (int half = 0; half < packing.codeword_points; ++half, ++point) {
      const unsigned bit = point / 4 * packing.high_bits;
      const unsigned shift = point % 4 * 8;
      const unsigned high = words[packing.first_high + bit / 8] >> bit % 8 >> shift;
      codeword.points[half] = (words[point / 4] >> shift & 0xFF) | high % (1U << packing.high_bits)
                                                                       << 8;
    }
    if (packing.first_sign < packing.words) {
      codeword.signs = collect_signs(words[packing.first_sign + index / Block::kCodewords] >>
                                     index % Block::kCodewords);
    }
    store_codeword(&codes[first], index * kCodewordColumns, codeword);
  }
}

}  // namespace subtile
