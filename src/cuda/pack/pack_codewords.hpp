#pragma once

// Packs the codewords of a vector codebook, one word of `CodewordPlanes` at a time.

#include <cstdint>

#include <subtile/tile/fragment.hpp>

#include "cuda/pack/pack_block.hpp"

namespace subtile::cuda {

class CodewordPacker {
 public:
  /// For the slice that starts at this row and column of the pack block.
  SUBTILE_HOST_DEVICE CodewordPacker(const SharedBlock& block, int first_row, int first_column)
      : block_(block),
        planes_(block.job.geometry.layout.codewords),
        first_row_(first_row),
        first_column_(first_column) {}

  /// The word that starts at `byte` of the slice.
  SUBTILE_HOST_DEVICE std::uint32_t word_at(int byte) const {
    if (byte < planes_.low_start()) return signs(byte / 8, byte / 4 % 2);
    if (byte < planes_.high_start()) return point_bytes((byte - planes_.low_start()) / 4, 0);
    const int sharers = 8 / planes_.high_bits;
    const int first = (byte - planes_.high_start()) / 4 * sharers;
    std::uint32_t word = 0;
    for (int low = first; low < first + sharers; ++low)
      word |= point_bytes(low, 8) << planes_.high_shift(low);
    return word;
  }

 private:
  SUBTILE_HOST_DEVICE Codeword codeword(int row, int column) const {
    return load_codeword(block_.codes(first_row_ + row), first_column_ + column);
  }

  /// The bytes at `shift` of the four points of a word of low bytes.
  SUBTILE_HOST_DEVICE std::uint32_t point_bytes(int low_word, int shift) const {
    const int lane = low_word / 2 / planes_.parts;
    const bool is_second = low_word / 2 % planes_.parts != 0;
    std::uint32_t word = 0;
    for (int i = 0; i < CodewordPlanes::kInWord; ++i) {
      const Codeword found = codeword(first_row_of_lane(lane) + low_word % 2,
                                      (lane % 4 * CodewordPlanes::kInWord + i) * kCodewordColumns);
      word |= ((is_second ? found.points[1] : found.points[0]) >> shift & 0xffU) << 8 * i;
    }
    return word;
  }

  /// The first or the second word of a lane's stream of signs.
  SUBTILE_HOST_DEVICE std::uint32_t signs(int lane, int index) const {
    std::uint32_t word = 0;
    for (int step = index * kStepsInSlice / 2; step < (index + 1) * kStepsInSlice / 2; ++step) {
      for (int element = 0; element < kLaneCodesInStep; ++element) {
        const Position at = FragmentA<half_t>::position(lane % 4, element);
        const int column = step * Step::kC + at.column;
        const unsigned all = codeword(first_row_of_lane(lane) + at.row / 8, column).signs;
        word |= (all >> column % kCodewordColumns & 1)
                << Plane{1}.bit_of_code(Values::kInteger, step, element) % 32;
      }
    }
    return word;
  }

  const SharedBlock& block_;
  CodewordPlanes planes_;
  int first_row_;
  int first_column_;
};

}  // namespace subtile::cuda
