#pragma once

#include <cstdint>

#include <subtile/core/array.hpp>
#include <subtile/core/bit_cast.hpp>
#include <subtile/core/narrow_float.hpp>

namespace subtile::cuda {

/// A float's 24 significant bits fill three bf16 of 8.
inline constexpr int kBf16Parts = 3;

/// Parts that add up to `value`, the largest first. They are cut off and not rounded, so none
/// overflows; an infinity or a NaN leaves the first part not finite and the others zero.
SUBTILE_HOST_DEVICE inline Array<bfloat16_t, kBf16Parts> split_bf16x3(float value) {
  Array<bfloat16_t, kBf16Parts> parts;
  SUBTILE_UNROLL
  for (int i = 0; i < kBf16Parts; ++i) {
    const std::uint32_t top = bit_cast<std::uint32_t>(value) & 0xffff0000;
    parts[i] = bfloat16_t::from_bits(top >> 16);
    value -= bit_cast<float>(top);
    if (i == 0 && value != value) value = 0;  // NOLINT(misc-redundant-expression): NaN, anywhere
  }
  return parts;
}

}  // namespace subtile::cuda
