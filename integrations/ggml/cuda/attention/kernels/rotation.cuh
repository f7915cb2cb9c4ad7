#pragma once

// The Walsh-Hadamard transform of each `kRotationSize` columns of the output, in the registers that
// hold them. Each bit of a column's number is one stage, within a lane or between two.

#include "block.cuh"

namespace subtile::attention {

/// What makes the transform orthonormal. The callers fold it into the softmax's normaliser.
inline constexpr float kRotationFactor = 0.125F;
static_assert(kRotationFactor * kRotationFactor * kRotationSize == 1);

template <int N>
__device__ void butterflies_in_lane(Array<float, N>& values, int distance) {
#pragma unroll
  for (int i = 0; i < N; ++i) {
    if ((i & distance) != 0) continue;
    const float difference = values[i] - values[i + distance];
    values[i] += values[i + distance];
    values[i + distance] = difference;
  }
}

/// The stages among each `Lanes` neighbouring lanes. Those in `mask` call together.
template <int Lanes, int N>
__device__ void butterflies_across_lanes(Array<float, N>& values, unsigned mask) {
#pragma unroll
  for (int distance = 1; distance < Lanes; distance *= 2) {
    const float sign = (ptx::lane_id() & distance) != 0 ? -1 : 1;
#pragma unroll
    for (float& value : values) value = sign * value + __shfl_xor_sync(mask, value, distance);
  }
}

/// For lanes that each have the next four columns of a row.
__device__ inline void rotate_vector(Array<float, 4>& values, unsigned mask) {
  butterflies_in_lane(values, 1);
  butterflies_in_lane(values, 2);
  butterflies_across_lanes<kRotationSize / 4>(values, mask);
}

/// For the four lanes that have a row of accumulators, with two columns in every eight each.
///
///     bit of the column    0   1   2   3   4   5
///     bit of the element   0           1   2   3
///     bit of the lane          0   1
__device__ inline void rotate_pairs(Array<float, kRotationSize / 4>& values, unsigned mask) {
#pragma unroll
  for (const int distance : {1, 2, 4, 8}) butterflies_in_lane(values, distance);
  butterflies_across_lanes<4>(values, mask);
}

}  // namespace subtile::attention
