#pragma once

// Integer codes to 16-bit floats, two at a time and without `cvt`.
//
// A word holds two fields of `Bits` bits, at bit `Position` of its low and of its high half. One
// `lop3` masks them and puts an exponent above each, chosen so that the field's lowest bit is
// worth 1. That makes the floats bias + field, and one packed subtraction leaves field - zero,
// exactly. For `half_t`, 4 bits at position 4:
//
//     half of the word   . . . . . . . . f f f f . . . .
//     after lop3         0 1 0 1 0 1 0 0 f f f f 0 0 0 0    = 64 + f
//                          exponent  mantissa
//
// A field that does not lie within the mantissa (10 bits, or 7 in `bfloat16_t`) is shifted first,
// by a distance that its neighbours share.

#include <cstdint>

#include "subtile/core/host_device.hpp"
#include "subtile/numeric/pair.hpp"
#include "subtile/ptx/lop3.hpp"

namespace subtile {
namespace detail {

// (word & mask) ^ bits. Written out in C++ it takes two instructions, as it has two constants.
SUBTILE_HOST_DEVICE constexpr std::uint32_t mask_and_flip(std::uint32_t word, std::uint32_t mask,
                                                          std::uint32_t bits) {
  return ptx::lop3<(ptx::kLop3A & ptx::kLop3B) ^ ptx::kLop3C>(word, in_both_halves(mask),
                                                              in_both_halves(bits));
}

template <typename T, int Bits, int Position, bool Signed>
struct FieldRoute {
  static_assert(kIsPairElement<T>, "a Pair holds half_t or bfloat16_t");
  static_assert(1 <= Bits && Bits <= 8, "a field has 1 to 8 bits");
  static_assert(0 <= Position && Position + Bits <= 16,
                "a field must lie within its 16-bit half of the word");

  static constexpr int kMantissaBits = T::kMantissaBits;
  static constexpr bool kFits = Bits <= kMantissaBits;
  static constexpr int kStep = kFits ? kMantissaBits / Bits * Bits : Bits;
  static constexpr int kLowestBit = Position % kStep + Bits <= kMantissaBits ? Position % kStep : 0;
  static constexpr int kShift = Position - kLowestBit;
  static constexpr int kAnchor = 1 << (kMantissaBits - kLowestBit);
  // Flipping a signed field's top bit adds this to it.
  static constexpr int kExcess = Signed ? 1 << (Bits - 1) : 0;
  // What `biased` adds to each field.
  static constexpr int kBias = kExcess + (kFits ? kAnchor : -kAnchor);

  SUBTILE_HOST_DEVICE static constexpr Pair<T> biased(std::uint32_t word) {
    constexpr std::uint32_t kExponent = T(kAnchor).bits();
    const std::uint32_t shifted = word >> kShift;
    if constexpr (kFits) {
      constexpr std::uint32_t kMask = ((1U << Bits) - 1) << kLowestBit;
      return pair_from_bits<T>(mask_and_flip(shifted, kMask, kExponent | kExcess << kLowestBit));
    } else {
      // Eight bits in a bfloat16. The low seven give 128 + low. The eighth falls on the exponent's
      // lowest bit, where it chooses between 128 and 256 to subtract.
      constexpr std::uint32_t kTopBit = 0x80;
      return subtract(
          pair_from_bits<T>(mask_and_flip(shifted, kTopBit - 1, kExponent)),
          pair_from_bits<T>(mask_and_flip(shifted, kTopBit, kExponent | (kTopBit - kExcess))));
    }
  }

  template <int Zero>
  SUBTILE_HOST_DEVICE static constexpr Pair<T> minus(std::uint32_t word) {
    if constexpr (kBias + Zero == 0) {
      return biased(word);
    } else {
      return subtract(biased(word), constant_pair<T, kBias + Zero>());
    }
  }
};

}  // namespace detail

/// The two unsigned fields of `word`, each minus `Zero`, exactly: one `lop3` and one subtraction.
/// Eight bits into `bfloat16_t` take two of each, or two and one if `Zero` is 128.
template <typename T, int Bits, int Position, int Zero = 0>
SUBTILE_HOST_DEVICE constexpr Pair<T> fields_to_pair(std::uint32_t word) {
  static_assert(0 <= Zero && Zero <= (Bits == 8 ? 256 : 128),
                "a zero point lies between 0 and 128, or 256 for 8-bit fields");
  return detail::FieldRoute<T, Bits, Position, false>::template minus<Zero>(word);
}

/// The same for zero points known at run time, which are whole numbers in the same range. Calls
/// with the same `zeros` share the one addition that this costs.
template <typename T, int Bits, int Position>
SUBTILE_HOST_DEVICE constexpr Pair<T> fields_to_pair(std::uint32_t word, Pair<T> zeros) {
  using Route = detail::FieldRoute<T, Bits, Position, false>;
  return subtract(Route::biased(word), add(zeros, detail::constant_pair<T, Route::kBias>()));
}

/// The two fields of `word` read in two's complement, at the same cost.
template <typename T, int Bits, int Position>
SUBTILE_HOST_DEVICE constexpr Pair<T> signed_fields_to_pair(std::uint32_t word) {
  return detail::FieldRoute<T, Bits, Position, true>::template minus<0>(word);
}

/// The two unsigned fields of `word`, each plus `kFieldBias`: the `lop3` alone, for a kernel that
/// takes the bias out of its sums.
template <typename T, int Bits, int Position>
SUBTILE_HOST_DEVICE constexpr Pair<T> biased_fields_to_pair(std::uint32_t word) {
  return detail::FieldRoute<T, Bits, Position, false>::biased(word);
}

/// What `biased_fields_to_pair` adds to each field.
template <typename T, int Bits, int Position>
inline constexpr int kFieldBias = detail::FieldRoute<T, Bits, Position, false>::kBias;

}  // namespace subtile
