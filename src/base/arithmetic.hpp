#pragma once

#include <type_traits>

#include <subtile/core/host_device.hpp>

namespace subtile {

template <class A, class B>
SUBTILE_HOST_DEVICE constexpr std::common_type_t<A, B> divide_up(A value, B divisor) {
  return (value + divisor - 1) / divisor;
}

template <class A, class B>
SUBTILE_HOST_DEVICE constexpr std::common_type_t<A, B> round_up(A value, B multiple) {
  return divide_up(value, multiple) * multiple;
}

}  // namespace subtile
