#pragma once

// Reads scales whose float type is known only at run time, without a branch on that type. A
// `switch` over them all is two thirds of a mainloop's code, and a chain of jumps before every
// tile.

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

/// With a stored scale at the top of a signed word, its value is
///
///     max(as_float((word >> shift & mask) ^ flip) · multiplier, floor)
///
/// A narrow float becomes an f32 with too small an exponent. That is exact for every finite scale;
/// `RowRange` takes care of the others.
struct ScaleField {
  int bytes = 1;
  int shift = 0;
  std::uint32_t mask = 0;
  std::uint32_t flip = 0;
  float multiplier = 1;
  float floor = std::numeric_limits<float>::lowest();
  /// For `prmt`: bytes 3 2 1 0, or 1 0, or 0 alone, go to the top, and then the second scale's.
  std::uint32_t first_to_top = 0;
  std::uint32_t second_to_top = 0;

  friend constexpr bool operator==(const ScaleField&, const ScaleField&) = default;

  /// The scales at the even `index` and the next.
  SUBTILE_HOST_DEVICE RowPair load(const std::byte* array, int index) const {
    const std::byte* const pair = array + index * bytes;
    std::uint32_t first = 0;
    if (bytes == 1) first = *reinterpret_cast<const std::uint16_t*>(pair);
    if (bytes > 1) first = *reinterpret_cast<const std::uint32_t*>(pair);
    const std::uint32_t second = bytes == 4 ? *reinterpret_cast<const std::uint32_t*>(pair + 4) : 0;
    return {value(ptx::prmt(first, second, first_to_top)),
            value(ptx::prmt(first, second, second_to_top))};
  }

 private:
  SUBTILE_HOST_DEVICE float value(std::uint32_t word) const {
    const std::uint32_t bits = (static_cast<std::int32_t>(word) >> shift & mask) ^ flip;
    return fmaxf(bit_cast<float>(bits) * multiplier, floor);
  }
};

constexpr ScaleField float_field(int bytes, int shift, std::uint32_t mask, float multiplier = 1) {
  const std::uint32_t to_top = 0x3210U << 4 * (4 - bytes) & 0xffff;
  return {.bytes = bytes,
          .shift = shift,
          .mask = mask,
          .multiplier = multiplier,
          .first_to_top = to_top,
          .second_to_top = to_top + 0x1111U * bytes};
}

/// Scales of other types read as 1.
constexpr ScaleField scale_field(Scales scales) {
  switch (scales) {
    case Scales::kF32: return float_field(4, 0, 0xffffffff);
    case Scales::kBF16: return float_field(2, 0, 0xffff0000);
    case Scales::kF16: return float_field(2, 3, 0x8fffe000, 0x1p112F);
    case Scales::kE4M3: return float_field(1, 4, 0x87f00000, 0x1p120F);
    case Scales::kE8M0: {
      ScaleField field = float_field(1, 1, 0x7f800000);
      field.floor = 0x1p-127F;
      return field;
    }
    default: return {.bytes = 0, .flip = 0x3f800000};
  }
}

}  // namespace subtile::cuda
