#pragma once

// ggml's blocks of 32 values that a KV cache can have. They are rounded as ggml rounds them, so
// that a saved state means the same to every back end.
//
//     f16 scale | f16 minimum (Q4_1, Q5_1) | u32 of fifth bits (Q5_0, Q5_1) | codes
//
// Q8_0 has a byte for each code. In the others, byte i has code i in its low half and code i + 16
// in its high half.

#include <ggml.h>

#include <cstddef>
#include <cstdint>

#include <subtile/core/narrow_float.hpp>

#include "ggml/cuda/kernels/reduce.cuh"

namespace subtile::ggml::cuda {

inline constexpr int kBlockValues = 32;
static_assert(kBlockValues == kLanes, "a warp quantises a block, with one value in each lane");

struct BlockLayout {
  bool has_minimum;
  bool has_fifth_bits;

  __device__ explicit BlockLayout(ggml_type type)
      : has_minimum(type == GGML_TYPE_Q4_1 || type == GGML_TYPE_Q5_1),
        has_fifth_bits(type == GGML_TYPE_Q5_0 || type == GGML_TYPE_Q5_1) {}

  __device__ int fifth_bits_at() const { return has_minimum ? 4 : 2; }
  __device__ int codes_at() const { return fifth_bits_at() + (has_fifth_bits ? 4 : 0); }
  __device__ int levels() const { return has_fifth_bits ? 32 : 16; }
};

/// The levels of IQ4_NL, from -127 to 113, as the signed bytes of two words.
__device__ inline float iq4_level(int code) {
  const std::uint64_t levels = code < 8 ? 0xF6EADDCFBFAD9881 : 0x7159453526190D01;
  return static_cast<std::int8_t>(levels >> (code % 8 * 8));
}

__device__ inline float load_from_block(ggml_type type, const std::byte* block, int index) {
  const auto* const bytes = reinterpret_cast<const std::uint8_t*>(block);
  const auto* const halves = reinterpret_cast<const half_t*>(block);
  const float scale = halves[0];
  if (type == GGML_TYPE_Q8_0) return scale * static_cast<std::int8_t>(bytes[2 + index]);
  const BlockLayout layout(type);
  int code = bytes[layout.codes_at() + index % 16] >> (index / 16 * 4) & 15;
  if (type == GGML_TYPE_IQ4_NL) return scale * iq4_level(code);
  if (layout.has_fifth_bits)
    code |= (bytes[layout.fifth_bits_at() + index / 8] >> index % 8 & 1) << 4;
  const int zero = layout.levels() / 2;
  return layout.has_minimum ? scale * code + halves[1] : scale * (code - zero);
}

__device__ inline float ratio_or_zero(float a, float b) { return b != 0 ? a / b : 0; }
__device__ inline float inverse_or_zero(float scale) { return ratio_or_zero(1, scale); }

/// Not a fused multiply-add, which would break ties otherwise than ggml does.
__device__ inline int truncate_scaled(float value, float factor, float offset) {
  return static_cast<int>(__fmul_rn(value, factor) + offset);
}

/// The first of the warp's values that have the largest magnitude.
__device__ inline float extreme_of_warp(float value) {
  const unsigned holders = __ballot_sync(kAllLanes, fabsf(value) == reduce_warp<Max>(fabsf(value)));
  return __shfl_sync(kAllLanes, value, max(__ffs(holders) - 1, 0));
}

/// All lanes of a warp call this, and lane i gives the block's value i.
__device__ inline void store_block(ggml_type type, std::byte* block, float value) {
  const int lane = threadIdx.x % kLanes;
  auto* const bytes = reinterpret_cast<std::uint8_t*>(block);
  auto* const halves = reinterpret_cast<half_t*>(block);
  if (type == GGML_TYPE_Q8_0) {
    const float largest = reduce_warp<Max>(fabsf(value));
    if (lane == 0) halves[0] = half_t(largest / 127);
    bytes[2 + lane] = static_cast<std::int8_t>(rintf(value * ratio_or_zero(127, largest)));
    return;
  }

  const BlockLayout layout(type);
  const int top = layout.levels() - 1;
  float scale = 0;
  int code = 0;
  if (layout.has_minimum) {
    const float minimum = -reduce_warp<Max>(-value);
    scale = (reduce_warp<Max>(value) - minimum) / top;
    code = min(top, truncate_scaled(value - minimum, inverse_or_zero(scale), 0.5F));
    if (lane == 0) halves[1] = half_t(minimum);
  } else if (type == GGML_TYPE_IQ4_NL) {
    // The nearest levels under a first scale, and then the scale that suits them best.
    const float target = value * inverse_or_zero(extreme_of_warp(value) / iq4_level(0));
#pragma unroll
    for (int below = 0; below < 15; ++below) {
      code += target >= (iq4_level(below) + iq4_level(below + 1)) / 2 ? 1 : 0;
    }
    const float weighted = value * value * iq4_level(code);
    const float squares = reduce_warp<Sum>(weighted * iq4_level(code));
    const float products = reduce_warp<Sum>(weighted * value);
    scale = squares > 0 ? products / squares : 0;
  } else {
    const float zero = layout.levels() * 0.5F;
    scale = extreme_of_warp(value) / -zero;
    code = min(top, truncate_scaled(value, inverse_or_zero(scale), zero + 0.5F));
  }

  const unsigned fifth_bits = __ballot_sync(kAllLanes, code >= 16);
  const int high_code = __shfl_xor_sync(kAllLanes, code, 16);
  if (lane == 0) halves[0] = half_t(scale);
  if (layout.has_fifth_bits && lane < 4)
    bytes[layout.fifth_bits_at() + lane] = fifth_bits >> lane * 8;
  if (lane < 16) bytes[layout.codes_at() + lane] = (code & 15) | (high_code & 15) << 4;
}

}  // namespace subtile::ggml::cuda
