#pragma once

// Reads scales and offsets whose type is known only at run time, without a branch on that type.
// A `switch` there is two thirds of a mainloop's code, and a chain of jumps before every tile.

#include <cmath>
#include <cstddef>
#include <cstdint>
#include <limits>

#include <subtile/core/array.hpp>
#include <subtile/core/bit_cast.hpp>
#include <subtile/ptx/prmt.hpp>

#include "formats/encoding.hpp"

namespace subtile::cuda {

/// One value for each of a lane's two rows.
using RowPair = Array<float, 2>;

/// With a stored term at the top of a signed word, its value is
///
///     max(as_float((word >> shift & mask) ^ flip) · multiplier + addend, floor)
///
/// A narrow float becomes an f32 with too small an exponent, and an integer the low mantissa bits
/// of 2^23. That is exact for every finite term; `RowRange` takes care of the others.
struct TermField {
  int start = 0;  ///< Of the array, in bytes from the start of the tile.
  int bytes = 1;
  int shift = 0;
  std::uint32_t mask = 0;
  std::uint32_t flip = 0;
  float multiplier = 1;
  float addend = 0;
  float floor = std::numeric_limits<float>::lowest();

  friend constexpr bool operator==(const TermField&, const TermField&) = default;

  /// The terms at the even `index` and the next.
  SUBTILE_HOST_DEVICE RowPair load(const std::byte* tile, int index) const {
    const std::byte* const pair = tile + (start + index * bytes);
    const std::uint32_t first = bytes == 1 ? *reinterpret_cast<const std::uint16_t*>(pair)
                                           : *reinterpret_cast<const std::uint32_t*>(pair);
    const std::uint32_t second = bytes == 4 ? *reinterpret_cast<const std::uint32_t*>(pair + 4) : 0;
    // Bytes 3 2 1 0, or 1 0, or 0 alone, go to the top; the second term's lie `bytes` further on.
    const std::uint32_t to_top = 0x3210U << 4 * (4 - bytes) & 0xffff;
    return {value(ptx::prmt(first, second, to_top)),
            value(ptx::prmt(first, second, to_top + 0x1111U * bytes))};
  }

 private:
  SUBTILE_HOST_DEVICE float value(std::uint32_t word) const {
    const std::uint32_t bits = (static_cast<std::int32_t>(word) >> shift & mask) ^ flip;
    return fmaxf(bit_cast<float>(bits) * multiplier + addend, floor);
  }
};

/// `bits` bits from bit `first` of each byte, less `excess` once their top bit has been flipped.
constexpr TermField integer_field(int start, int first, int bits, std::uint32_t excess = 0) {
  return {.start = start,
          .shift = 24 + first,
          .mask = (1U << bits) - 1,
          .flip = 0x4b000000 | excess,
          .addend = -0x1p23F - static_cast<float>(excess)};
}

constexpr TermField scale_field(Scales scales, int start) {
  switch (scales) {
    case Scales::kNone: break;
    case Scales::kF32: return {.start = start, .bytes = 4, .mask = 0xffffffff};
    case Scales::kBF16: return {.start = start, .bytes = 2, .mask = 0xffff0000};
    case Scales::kF16:
      return {.start = start, .bytes = 2, .shift = 3, .mask = 0x8fffe000, .multiplier = 0x1p112F};
    case Scales::kE4M3:
      return {.start = start, .shift = 4, .mask = 0x87f00000, .multiplier = 0x1p120F};
    case Scales::kE8M0: return {.start = start, .shift = 1, .mask = 0x7f800000, .floor = 0x1p-127F};
    case Scales::kInt8UnderF16: return integer_field(start, 0, 8, 128);
    case Scales::kUint4UnderF16: return integer_field(start, 0, 4);
  }
  return {.addend = 1};
}

}  // namespace subtile::cuda
