#pragma once

// Repeatable inputs that host and device code can both compute.

#include <cstdint>

#include "subtile/core/array.hpp"
#include "subtile/core/integer_subbyte.hpp"

namespace subtile::testing {

template <int Bits>
using Signed = integer_subbyte<Bits, true>;
template <int Bits>
using Unsigned = integer_subbyte<Bits, false>;

/// Well-mixed bits: the finaliser of SplitMix64.
SUBTILE_HOST_DEVICE constexpr std::uint64_t mix(std::uint64_t seed) {
  seed += 0x9E3779B97F4A7C15;
  seed = (seed ^ seed >> 30) * 0xBF58476D1CE4E5B9;
  seed = (seed ^ seed >> 27) * 0x94D049BB133111EB;
  return seed ^ seed >> 31;
}

SUBTILE_HOST_DEVICE constexpr std::uint32_t mix32(std::uint64_t seed) {
  return static_cast<std::uint32_t>(mix(seed));
}

/// An array in which every bit is scrambled, unused ones included.
template <typename T, int N>
SUBTILE_HOST_DEVICE Array<T, N> scrambled_array(std::uint64_t seed) {
  using Storage = typename Array<T, N>::Storage;
  Array<T, N> array;
  for (int i = 0; i < Array<T, N>::kStorageElements; ++i) {
    const auto bits = static_cast<detail::UnsignedOfSize<sizeof(Storage)>>(mix(seed * 256 + i));
    array.raw_data()[i] = bit_cast<Storage>(bits);
  }
  return array;
}

/// The bits of a number as a float, with every NaN made the same.
SUBTILE_HOST_DEVICE constexpr std::uint32_t value_bits(float value) {
  const auto bits = bit_cast<std::uint32_t>(value);
  return (bits & 0x7FFFFFFF) > 0x7F800000 ? 0x7FC00000 : bits;
}

}  // namespace subtile::testing
