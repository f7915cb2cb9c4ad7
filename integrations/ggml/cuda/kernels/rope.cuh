#pragma once

#include "ggml/cuda/kernels/row.cuh"
#include "ggml/cuda/pass/step.hpp"

namespace subtile::ggml::cuda {

/// Which of a token's four positions (time, height, width and a spare) turns a pair under M-RoPE.
__device__ inline int axis_of(const Rope& rope, int pair) {
  if ((rope.mode & GGML_ROPE_TYPE_MROPE) == 0) return 0;
  const int* const sections = rope.sections;
  int place = pair % (sections[0] + sections[1] + sections[2] + sections[3]);
  if (rope.mode == GGML_ROPE_TYPE_IMROPE) return place < 3 * sections[place % 3] ? place % 3 : 3;
  int axis = 0;
  for (; axis < 3 && place >= sections[axis]; ++axis) place -= sections[axis];
  return axis;
}

/// A block of one warp in each row writes the cosine of each pair's angle, and then the sines.
__device__ inline void compute_rotations(const Heads& heads, unsigned token, float* rotations) {
  const Rope& rope = heads.rope;
  const int pairs = rope.columns / 2;
  for (int pair = threadIdx.y * kLanes + threadIdx.x; pair < pairs; pair += kLanes * blockDim.y) {
    const unsigned place = axis_of(rope, pair) * heads.x.ne[2] + token;
    float angle = Row(heads.positions, {}).at<std::int32_t>(place);
    angle *= powf(rope.frequency_ratio, pair);
    if (heads.frequency_divisors) angle /= Row(heads.frequency_divisors, {}).at<float>(pair);
    const float ramp = 1 - __saturatef((pair - rope.ramp_start) / rope.ramp_length);
    const float unscaled = ramp * rope.extrapolation;
    angle *= rope.frequency_scale * (1 - unscaled) + unscaled;
    // In half turns, a large angle needs none of `sincosf`'s slow path and its stack.
    constexpr float kInversePi = 0.3183098862F;
    float sine, cosine;
    sincospif(angle * kInversePi, &sine, &cosine);
    rotations[pair] = cosine * rope.magnitude;
    rotations[pairs + pair] = sine * rope.magnitude;
  }
}

}  // namespace subtile::ggml::cuda
