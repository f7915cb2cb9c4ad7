#pragma once

#include <cstdint>

#include "subtile/ptx/detail/operands.hpp"

// Byte permutes. Bytes 0 to 3 are those of `low`, and 4 to 7 those of `high`. Each of the two has
// any 32-bit type, whose bits are taken as they are, or is an integer that widens to one.

namespace subtile::ptx {
namespace detail {

enum class PrmtMode { kGeneric, kF4e, kB4e, kRc8, kEcl, kEcr, kRc16 };

#ifdef __CUDA_ARCH__
template <PrmtMode Mode>
__device__ std::uint32_t prmt_instruction(std::uint32_t low, std::uint32_t high,
                                          std::uint32_t selector) {
#define SUBTILE_PRMT(mode, instruction) \
  if constexpr (Mode == PrmtMode::mode) \
  asm(instruction " %0, %0, %1, %2;" : "+r"(low) : "r"(high), "r"(selector))
  SUBTILE_PRMT(kGeneric, "prmt.b32");
  SUBTILE_PRMT(kF4e, "prmt.b32.f4e");
  SUBTILE_PRMT(kB4e, "prmt.b32.b4e");
  SUBTILE_PRMT(kRc8, "prmt.b32.rc8");
  SUBTILE_PRMT(kEcl, "prmt.b32.ecl");
  SUBTILE_PRMT(kEcr, "prmt.b32.ecr");
  SUBTILE_PRMT(kRc16, "prmt.b32.rc16");
#undef SUBTILE_PRMT
  return low;
}
#endif

// The generic mode's selector digit that byte `i` of the result has in `mode`.
SUBTILE_HOST_DEVICE constexpr std::uint32_t prmt_digit(PrmtMode mode, std::uint32_t selector,
                                                       std::uint32_t i) {
  const std::uint32_t s = selector % 4;
  switch (mode) {
    case PrmtMode::kF4e: return s + i;
    case PrmtMode::kB4e: return (s - i) % 8;
    case PrmtMode::kRc8: return s;
    case PrmtMode::kEcl: return i > s ? i : s;
    case PrmtMode::kEcr: return i < s ? i : s;
    case PrmtMode::kRc16: return s % 2 * 2 + i % 2;
    default: return (selector >> 4 * i) % 16;
  }
}

template <PrmtMode Mode>
SUBTILE_HOST_DEVICE constexpr std::uint32_t prmt(B32 low, B32 high, std::uint32_t selector) {
#ifdef __CUDA_ARCH__
  if (at_run_time()) return prmt_instruction<Mode>(low.bits, high.bits, selector);
#endif
  const std::uint64_t bytes = std::uint64_t{high.bits} << 32 | low.bits;
  std::uint32_t result = 0;
  for (std::uint32_t i = 0; i < 4; ++i) {
    const std::uint32_t digit = prmt_digit(Mode, selector, i);
    const auto byte = static_cast<std::uint32_t>(bytes >> 8 * (digit % 8)) & 0xFF;
    result |= (digit < 8 ? byte : (byte >> 7) * 0xFF) << 8 * i;
  }
  return result;
}

}  // namespace detail

/// Hex digit i of `selector` names the byte that becomes byte i of the result. Adding 8 to a
/// digit gives that byte's sign, repeated eight times.
template <typename Low, typename High>
SUBTILE_HOST_DEVICE constexpr std::uint32_t prmt(Low low, High high, std::uint32_t selector) {
  return detail::prmt<detail::PrmtMode::kGeneric>(low, high, selector);
}

/// Bytes s, s + 1, s + 2 and s + 3. Here and below, s is `selector % 4`.
template <typename Low, typename High>
SUBTILE_HOST_DEVICE constexpr std::uint32_t prmt_f4e(Low low, High high, std::uint32_t selector) {
  return detail::prmt<detail::PrmtMode::kF4e>(low, high, selector);
}

/// Bytes s, s - 1, s - 2 and s - 3, modulo 8.
template <typename Low, typename High>
SUBTILE_HOST_DEVICE constexpr std::uint32_t prmt_b4e(Low low, High high, std::uint32_t selector) {
  return detail::prmt<detail::PrmtMode::kB4e>(low, high, selector);
}

/// Byte s, four times.
template <typename Low, typename High>
SUBTILE_HOST_DEVICE constexpr std::uint32_t prmt_rc8(Low low, High high, std::uint32_t selector) {
  return detail::prmt<detail::PrmtMode::kRc8>(low, high, selector);
}

/// `low`, with byte s repeated over the bytes below it.
template <typename Low, typename High>
SUBTILE_HOST_DEVICE constexpr std::uint32_t prmt_ecl(Low low, High high, std::uint32_t selector) {
  return detail::prmt<detail::PrmtMode::kEcl>(low, high, selector);
}

/// `low`, with byte s repeated over the bytes above it.
template <typename Low, typename High>
SUBTILE_HOST_DEVICE constexpr std::uint32_t prmt_ecr(Low low, High high, std::uint32_t selector) {
  return detail::prmt<detail::PrmtMode::kEcr>(low, high, selector);
}

/// Half `s % 2` of `low`, twice.
template <typename Low, typename High>
SUBTILE_HOST_DEVICE constexpr std::uint32_t prmt_rc16(Low low, High high, std::uint32_t selector) {
  return detail::prmt<detail::PrmtMode::kRc16>(low, high, selector);
}

}  // namespace subtile::ptx
