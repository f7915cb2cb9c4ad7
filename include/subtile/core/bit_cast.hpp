#pragma once

#include <cstddef>
#include <cstdint>
#include <type_traits>

#include "subtile/core/host_device.hpp"

namespace subtile {

/// The bits of `value` as a `To`: C++20's `std::bit_cast`, for C++17 and for device code.
template <typename To, typename From>
SUBTILE_HOST_DEVICE constexpr To bit_cast(const From& value) {
  static_assert(sizeof(To) == sizeof(From), "bit_cast needs two types of the same size");
  return __builtin_bit_cast(To, value);
}

namespace detail {

template <std::size_t Bytes>
using UnsignedOfSize = std::conditional_t<
    Bytes == 1, std::uint8_t,
    std::conditional_t<Bytes == 2, std::uint16_t,
                       std::conditional_t<Bytes == 4, std::uint32_t, std::uint64_t>>>;

// False while the compiler evaluates a constant, which it cannot do with inline assembly.
SUBTILE_HOST_DEVICE constexpr bool at_run_time() { return !__builtin_is_constant_evaluated(); }

}  // namespace detail
}  // namespace subtile
