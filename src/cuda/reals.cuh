#pragma once

// Single values of arrays whose type is known only at run time.

#include <cstdint>

#include <subtile/core/narrow_float.hpp>

#include "formats/encoding.hpp"

namespace subtile::cuda {

__device__ inline float load_real(const void* array, Real type, std::int64_t index) {
  if (type == Real::kF32) return static_cast<const float*>(array)[index];
  const std::uint16_t bits = static_cast<const std::uint16_t*>(array)[index];
  return type == Real::kF16 ? static_cast<float>(half_t::from_bits(bits))
                            : static_cast<float>(bfloat16_t::from_bits(bits));
}

__device__ inline void store_real(void* array, Real type, std::int64_t index, float value) {
  if (type == Real::kF32) {
    static_cast<float*>(array)[index] = value;
  } else {
    static_cast<std::uint16_t*>(array)[index] =
        type == Real::kF16 ? half_t(value).bits() : bfloat16_t(value).bits();
  }
}

}  // namespace subtile::cuda
