#pragma once

// Floats of 4 to 8 bits to 16-bit floats, two at a time and exactly.
//
// Moving a code so that its mantissa starts where the wide type's does gives the right value
// times 2^(narrow bias - wide bias), subnormals included. One packed multiplication undoes that.

#include <cstdint>
#include <type_traits>

#include "subtile/core/host_device.hpp"
#include "subtile/core/narrow_float.hpp"
#include "subtile/numeric/pair.hpp"
#include "subtile/ptx/lop3.hpp"
#include "subtile/ptx/prmt.hpp"

namespace subtile {
namespace detail {

template <typename F>
inline constexpr bool kIsE4m3 = std::is_same_v<F, float_e4m3_t>;

template <typename F>
inline constexpr bool kIsFloat8 = kIsE4m3<F> || std::is_same_v<F, float_e5m2_t>;

template <typename F>
inline constexpr bool kIsFloat4Or6 =
    std::is_same_v<F, float_e2m1_t> || std::is_same_v<F, float_e2m3_t> ||
    std::is_same_v<F, float_e3m2_t>;

inline constexpr std::uint32_t kPairSigns = 0x80008000;

template <typename T, typename F>
struct Widening {
  static constexpr int kShift = T::kMantissaBits - F::kMantissaBits;
  static constexpr std::uint32_t kMagnitudes = in_both_halves((1U << (F::kBits - 1)) - 1) << kShift;

  SUBTILE_HOST_DEVICE static constexpr Pair<T> rescale(std::uint32_t moved) {
    return multiply(pair_from_bits<T>(moved), constant_pair<T, 1, T::kBias - F::kBias>());
  }
};

template <int Distance>
SUBTILE_HOST_DEVICE constexpr std::uint32_t move_up(std::uint32_t word) {
  if constexpr (Distance >= 0) {
    return word << Distance;
  } else {
    return word >> -Distance;
  }
}

#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 890
__device__ inline std::uint32_t e4m3_to_halves_instruction(std::uint16_t codes) {
  std::uint32_t halves;
  asm("cvt.rn.f16x2.e4m3x2 %0, %1;" : "=r"(halves) : "h"(codes));
  return halves;
}
#endif

template <typename T, typename F, int Half, bool MayBeSpecial>
SUBTILE_HOST_DEVICE constexpr Pair<T> widen_float8(std::uint32_t word) {
  static_assert(kIsFloat8<F>, "an 8-bit float is float_e4m3_t or float_e5m2_t");
  static_assert(Half == 0 || Half == 1, "a word has the halves 0 and 1");
  if constexpr (kIsHalf<T> && !kIsE4m3<F>) {
    // An e5m2 is the high byte of a half.
    return pair_from_bits<T>(ptx::prmt(word, 0, Half == 0 ? 0x1404 : 0x3424));
  } else {
#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 890
    if (kIsHalf<T> && at_run_time()) {
      return pair_from_bits<T>(
          e4m3_to_halves_instruction(static_cast<std::uint16_t>(word >> 16 * Half)));
    }
#endif
    using Route = Widening<T, F>;
    // With the codes sign-extended to 16 bits, one shift places magnitude and sign alike.
    const std::uint32_t extended = ptx::prmt(word, 0, Half == 0 ? 0x9180 : 0xB3A2);
    std::uint32_t moved = extended << Route::kShift & (kPairSigns | Route::kMagnitudes);
    if constexpr (MayBeSpecial) {
      // Only a code above the largest finite one carries out of the magnitude. The carry is then
      // spread over the exponent's unused bits, which makes an infinity or a NaN.
      constexpr std::uint32_t kCarry = 0x80U << Route::kShift;
      constexpr std::uint32_t kHeadroom = (0x7FU - F::max().bits()) << Route::kShift;
      moved +=
          ((moved + in_both_halves(kHeadroom)) & in_both_halves(kCarry)) * (0x8000 / kCarry - 1);
    }
    return Route::rescale(moved);
  }
}

}  // namespace detail

/// The two 8-bit floats of type F in half `Half` (0 or 1) of `word`. Into `half_t` that is one
/// instruction for e5m2, and for e4m3 from sm_89 on; the other routes take seven.
template <typename T, typename F, int Half = 0>
SUBTILE_HOST_DEVICE constexpr Pair<T> float8_to_pair(std::uint32_t word) {
  return detail::widen_float8<T, F, Half, /*MayBeSpecial=*/true>(word);
}

/// The same for codes known to be finite, in four instructions instead of seven.
template <typename T, typename F, int Half = 0>
SUBTILE_HOST_DEVICE constexpr Pair<T> finite_float8_to_pair(std::uint32_t word) {
  return detail::widen_float8<T, F, Half, /*MayBeSpecial=*/false>(word);
}

/// The two 4- or 6-bit floats of type F at bit `Position` of the low and of the high half of
/// `word`, in five instructions at most.
template <typename T, typename F, int Position>
SUBTILE_HOST_DEVICE constexpr Pair<T> float_fields_to_pair(std::uint32_t word) {
  static_assert(detail::kIsFloat4Or6<F>, "a float field is e2m1, e2m3 or e3m2");
  static_assert(0 <= Position && Position + F::kBits <= 16,
                "a field must lie within its 16-bit half of the word");
  using Route = detail::Widening<T, F>;
  const std::uint32_t signs = detail::move_up<16 - F::kBits - Position>(word) & detail::kPairSigns;
  return Route::rescale(ptx::lop3<(ptx::kLop3A & ptx::kLop3B) | ptx::kLop3C>(
      detail::move_up<Route::kShift - Position>(word), Route::kMagnitudes, signs));
}

}  // namespace subtile
