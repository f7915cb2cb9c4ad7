#pragma once

#include <cstdint>
#include <type_traits>
#include <utility>

#include "subtile/core/array.hpp"
#include "subtile/core/host_device.hpp"
#include "subtile/core/integer_subbyte.hpp"
#include "subtile/numeric/float_fields.hpp"
#include "subtile/numeric/integer_fields.hpp"
#include "subtile/numeric/pair.hpp"
#include "subtile/ptx/prmt.hpp"
#include "subtile/ptx/shf.hpp"

namespace subtile {
namespace detail {

// Describes the integers of up to 8 bits; `kBits` is zero for any other type.
template <int Bits, bool Signed>
struct IntegerRange {
  static constexpr int kBits = Bits;
  static constexpr bool kSigned = Signed;
  static constexpr int kLowest = Signed ? -(1 << Bits) / 2 : 0;
  static constexpr int kMax = kLowest + (1 << Bits) - 1;
};
template <typename T>
struct SmallInteger : IntegerRange<0, false> {};
template <int Bits, bool Signed>
struct SmallInteger<integer_subbyte<Bits, Signed>> : IntegerRange<Bits, Signed> {};
template <>
struct SmallInteger<std::int8_t> : IntegerRange<8, true> {};
template <>
struct SmallInteger<std::uint8_t> : IntegerRange<8, false> {};

template <typename T>
inline constexpr bool kIsSmallInteger = SmallInteger<T>::kBits != 0;

// The nearest integer in `Range`, ties to even; zero for NaN.
template <typename Range, typename Arithmetic>
SUBTILE_HOST_DEVICE constexpr int round_and_clamp(Arithmetic value) {
#ifdef __CUDA_ARCH__
  if constexpr (std::is_same_v<Arithmetic, float>) {
    if (at_run_time()) return ::min(::max(__float2int_rn(value), Range::kLowest), Range::kMax);
  }
#endif
  using Wide = std::conditional_t<std::is_same_v<Arithmetic, int>, int, double>;
  const auto wide = static_cast<Wide>(value);
  if (wide >= Range::kMax) return Range::kMax;
  if (!(wide > Range::kLowest)) return wide <= Range::kLowest ? Range::kLowest : 0;
  if constexpr (std::is_integral_v<Arithmetic>) {
    return static_cast<int>(wide);
  } else {
    // The last bit of this sum is worth 1, and its low word is the result in two's complement.
    return static_cast<int>(bit_cast<std::uint64_t>(wide + 0x1.8p52));
  }
}

template <typename To, typename From, int N>
SUBTILE_HOST_DEVICE constexpr Array<To, N> convert_by_elements(const Array<From, N>& source) {
  Array<To, N> result{};
  SUBTILE_UNROLL
  for (int i = 0; i < N; ++i) {
    const From value = source[i];
    if constexpr (kIsSmallInteger<To>) {
      result[i] = static_cast<To>(round_and_clamp<SmallInteger<To>>(+value));
    } else {
      result[i] = static_cast<To>(value);
    }
  }
  return result;
}

// Bits 32 * Index and up of an array, with zeros past its end.
template <int Index, typename T, int N>
SUBTILE_HOST_DEVICE std::uint32_t word_at(const Array<T, N>& array) {
  constexpr int kPartBits = 8 * sizeof(typename Array<T, N>::Storage);
  constexpr int kParts = 32 / kPartBits;
  std::uint32_t word = 0;
  SUBTILE_UNROLL
  for (int part = 0; part < kParts; ++part) {
    if (Index * kParts + part >= Array<T, N>::kStorageElements) break;
    word |= std::uint32_t{array.raw_data()[Index * kParts + part]} << part * kPartBits;
  }
  return word;
}

// The word that holds bit `Bit`, shifted until that bit starts a group of `Group` bits. `prmt`
// can pick any group, so elements that lie a multiple of `Group` apart share the shift.
template <int Bit, int Group, typename T, int N>
SUBTILE_HOST_DEVICE std::uint32_t aligned_word(const Array<T, N>& array) {
  if constexpr (Bit % Group == 0) {
    return word_at<Bit / 32>(array);
  } else {
    return ptx::shf_r_wrap(word_at<Bit / 32>(array), word_at<Bit / 32 + 1>(array), Bit % Group);
  }
}

// Elements First and First + 1.
template <typename To, int First, typename From, int N>
SUBTILE_HOST_DEVICE Pair<To> pair_at(const Array<From, N>& source) {
  constexpr int kBits = sizeof_bits_v<From>;
  if constexpr (std::is_same_v<From, float>) {
    return pack_pair<To>(source[First], source[First + 1 < N ? First + 1 : First]);
  } else if constexpr (kIsFloat8<From>) {
    return float8_to_pair<To, From, First / 2 % 2>(word_at<First / 4>(source));
  } else {
    // Put 16 bits from some element on in the low half of a word, and 16 from the next one on in
    // the high half. Then neighbours face each other, and the word serves several pairs.
    constexpr int kPairsInWord = (16 + kBits) / (2 * kBits);
    constexpr int kPosition = First % (2 * kPairsInWord) * kBits;
    constexpr int kLow = First * kBits - kPosition;
    constexpr int kHigh = kLow + kBits;
    constexpr int kGroup = kBits == 8 ? 8 : 16;
    constexpr std::uint32_t kLowByte = kLow % 32 / kGroup * kGroup / 8;
    constexpr std::uint32_t kHighByte = kHigh % 32 / kGroup * kGroup / 8 + 4;
    const std::uint32_t word =
        ptx::prmt(aligned_word<kLow, kGroup>(source), aligned_word<kHigh, kGroup>(source),
                  kLowByte * 0x11 + kHighByte * 0x1100 + (kGroup == 16 ? 0x1010 : 0));
    if constexpr (kIsFloat4Or6<From>) {
      return float_fields_to_pair<To, From, kPosition>(word);
    } else if constexpr (SmallInteger<From>::kSigned) {
      return signed_fields_to_pair<To, kBits, kPosition>(word);
    } else {
      return fields_to_pair<To, kBits, kPosition>(word);
    }
  }
}

// Elements First to First + 3, each extended to a byte.
template <int First, typename From, int N>
SUBTILE_HOST_DEVICE std::uint32_t bytes_at(const Array<From, N>& source) {
  constexpr int kBits = sizeof_bits_v<From>;
  constexpr int kBit = First * kBits;
  constexpr auto kByte = [](int i) {
    return static_cast<std::uint32_t>(kBit + i * kBits) % 32 / 8;
  };
  std::uint32_t bytes =
      ptx::prmt(aligned_word<kBit, 8>(source), aligned_word<kBit + kBits, 8>(source),
                kByte(0) | kByte(1) << 4 | kByte(2) << 8 | kByte(3) << 12 | 0x4040);
  // With 4 bits, the last two elements lie in the same shifted words as the first two.
  if constexpr (kBits != 4) {
    const std::uint32_t last_two =
        ptx::prmt(aligned_word<kBit + 2 * kBits, 8>(source),
                  aligned_word<kBit + 3 * kBits, 8>(source), kByte(2) | kByte(3) << 4 | 0x40);
    bytes = ptx::prmt(bytes, last_two, 0x5410);
  }
  constexpr std::uint32_t kEachByte = 0x01010101;
  bytes &= ((1U << kBits) - 1) * kEachByte;
  if constexpr (SmallInteger<From>::kSigned) {
    // Multiplying a sign bit copies it into the bits above it.
    constexpr std::uint32_t kSign = 1U << (kBits - 1);
    bytes += (bytes & kSign * kEachByte) * (0x100 / kSign - 2);
  }
  return bytes;
}

template <typename To, typename From>
inline constexpr bool kConvertsByWords =
    kIsPairElement<To> ? kIsSmallInteger<From> || kIsFloat8<From> || kIsFloat4Or6<From> ||
                             std::is_same_v<From, float>
                       : SmallInteger<To>::kBits == 8 && kIsSmallInteger<From> && kIsPacked<From> &&
                             SmallInteger<To>::kLowest <= SmallInteger<From>::kLowest;

template <int Index, typename To, typename From, int N>
SUBTILE_HOST_DEVICE void convert_word(const Array<From, N>& source, Array<To, N>& result) {
  std::uint32_t word;
  if constexpr (kIsPairElement<To>) {
    word = pair_bits(pair_at<To, 2 * Index>(source));
  } else {
    word = bytes_at<4 * Index>(source);
  }
  using Part = typename Array<To, N>::Storage;
  constexpr int kParts = 4 / sizeof(Part);
  SUBTILE_UNROLL
  for (int part = 0; part < kParts; ++part) {
    if (Index * kParts + part >= Array<To, N>::kStorageElements) break;
    result.raw_data()[Index * kParts + part] = static_cast<Part>(word >> 8 * sizeof(Part) * part);
  }
}

template <typename To, typename From, int N, int... Indices>
SUBTILE_HOST_DEVICE Array<To, N> convert_words(const Array<From, N>& source,
                                               std::integer_sequence<int, Indices...>) {
  Array<To, N> result;
  (convert_word<Indices>(source, result), ...);
  return result;
}

// The device's route. It also runs on the host, where it is tested but would be the slower one.
template <typename To, typename From, int N>
SUBTILE_HOST_DEVICE Array<To, N> convert_by_words(const Array<From, N>& source) {
  return convert_words<To>(source, std::make_integer_sequence<int, (N * sizeof(To) + 3) / 4>{});
}

}  // namespace detail

/// Each element as a `To`, in order. Floats round to nearest even as their constructors do. An
/// integer of up to 8 bits gets the nearest value in its range, ties to even, and zero for NaN.
/// On a device, widening to `half_t`, `bfloat16_t` or bytes works on whole registers.
template <typename To, typename From, int N>
SUBTILE_HOST_DEVICE constexpr Array<To, N> convert(const Array<From, N>& source) {
#ifdef __CUDA_ARCH__
  if constexpr (detail::kConvertsByWords<To, From> && N != 0) {
    if (detail::at_run_time()) return detail::convert_by_words<To>(source);
  }
#endif
  return detail::convert_by_elements<To>(source);
}

}  // namespace subtile
