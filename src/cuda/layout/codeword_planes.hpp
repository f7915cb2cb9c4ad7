#pragma once

// Where a slice keeps the codewords of a vector codebook:
//
//     signs, if the codebook has them | each point's low byte | each point's other bits
//
// The signs are a `Plane` of one bit. A word of low bytes holds the four points of one row in one
// quarter of the slice, and the other bits lie in the same bytes of words that several share.

#include <subtile/core/host_device.hpp>

#include "formats/codebook.hpp"

namespace subtile::cuda {

struct CodewordPlanes {
  /// The codewords of a slice, and those of them whose points share a word.
  static constexpr int kCodewords = 256;
  static constexpr int kInWord = 4;

  /// The points of a codeword: 1 or 2, or 0 in a layout without a codebook.
  int parts = 0;
  /// The bits of a point beyond its low byte: 0, 1, 2 or 4.
  int high_bits = 0;
  int sign_bytes = 0;

  static constexpr CodewordPlanes of(Codebook codebook) {
    if (codebook == Codebook::kNone) return {};
    const CodebookShape shape = shape_of(codebook);
    return {.parts = kCodewordColumns / shape.point_weights,
            .high_bits = shape.point_bits - 8,
            .sign_bytes = shape.has_signs ? kCodewords : 0};
  }

  SUBTILE_HOST_DEVICE constexpr int point_bits() const { return 8 + high_bits; }
  /// The bytes of one point as 16-bit floats.
  SUBTILE_HOST_DEVICE constexpr int point_bytes() const { return parts == 1 ? 16 : 8; }
  SUBTILE_HOST_DEVICE constexpr int low_words() const { return kCodewords * parts / kInWord; }
  SUBTILE_HOST_DEVICE constexpr int low_start() const { return sign_bytes; }
  SUBTILE_HOST_DEVICE constexpr int high_start() const { return low_start() + low_words() * 4; }
  SUBTILE_HOST_DEVICE constexpr int bytes() const {
    return high_start() + low_words() * high_bits / 2;
  }

  /// The word of low bytes for a row and a quarter of the slice. A lane's two rows are neighbours.
  SUBTILE_HOST_DEVICE constexpr int low_word(int row, int quarter, int part) const {
    return ((row / 2 * 4 + quarter) * parts + part) * 2 + row % 2;
  }
  /// The word that has the other bits of those four points, and where they start in each byte.
  SUBTILE_HOST_DEVICE constexpr int high_word(int low) const { return low * high_bits >> 3; }
  SUBTILE_HOST_DEVICE constexpr int high_shift(int low) const { return low * high_bits & 7; }

  friend constexpr bool operator==(const CodewordPlanes&, const CodewordPlanes&) = default;
};

}  // namespace subtile::cuda
