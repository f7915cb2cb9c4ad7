#pragma once

// What the kernels that quantise x share.

#include <cfloat>
#include <cstdint>

#include <subtile/core.hpp>

#include "cuda/gemm/prologue/stage_x.hpp"
#include "cuda/layout/layout.hpp"

namespace subtile::cuda {

/// A token's 16 columns from `first` on, in the weights' order and padded with zeros.
template <class T>
__device__ Array<T, Step::kC> load_step(const StageX& staging, std::int64_t token,
                                        std::int64_t first) {
  Array<T, Step::kC> values{};
  if (token >= staging.tokens) return values;
  const T* const row = reinterpret_cast<const T*>(staging.source) + token * staging.source_columns;
  if (staging.column_sources == nullptr && first + Step::kC <= staging.columns &&
      reinterpret_cast<std::uintptr_t>(row) % sizeof(uint4) == 0) {
    using Vectors = Array<Array<std::uint32_t, 4>, sizeof values / sizeof(uint4)>;
    Vectors vectors;
#pragma unroll
    for (int i = 0; i < Vectors::kElements; ++i) {
      vectors[i] =
          bit_cast<Array<std::uint32_t, 4>>(reinterpret_cast<const uint4*>(row + first)[i]);
    }
    return bit_cast<Array<T, Step::kC>>(vectors);
  }
#pragma unroll
  for (int i = 0; i < Step::kC; ++i) {
    if (first + i >= staging.columns) break;
    const std::int64_t source =
        staging.column_sources != nullptr ? staging.column_sources[first + i] : first + i;
    if (source >= 0) values[i] = row[source];
  }
  return values;
}

/// As the bits of an f32. Among those a NaN is the largest, and so is not lost.
template <class T>
__device__ std::uint32_t largest_magnitude(const Array<T, Step::kC>& values) {
  std::uint32_t largest = 0;
#pragma unroll
  for (int i = 0; i < Step::kC; ++i)
    largest = max(largest, bit_cast<std::uint32_t>(static_cast<float>(values[i])) & 0x7fffffff);
  return largest;
}

/// The scale under which such a magnitude is `top`. Its inverse is finite.
__device__ inline float scale_for(std::uint32_t largest, float top) {
  const float scale = bit_cast<float>(largest) / top;
  return scale < FLT_MIN ? FLT_MIN : scale;
}

}  // namespace subtile::cuda
