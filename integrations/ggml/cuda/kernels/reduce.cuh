#pragma once

// Reductions whose result every thread gets. The order of their terms is fixed.

namespace subtile::ggml::cuda {

inline constexpr int kLanes = 32;
inline constexpr unsigned kAllLanes = ~0U;

struct Sum {
  static constexpr float kIdentity = 0;
  __device__ float operator()(float a, float b) const { return a + b; }
};

struct Max {
  static constexpr float kIdentity = -INFINITY;
  __device__ float operator()(float a, float b) const { return fmaxf(a, b); }
};

template <class Combine>
__device__ float reduce_warp(float value) {
#pragma unroll
  for (int distance = kLanes / 2; distance > 0; distance /= 2) {
    value = Combine()(value, __shfl_xor_sync(kAllLanes, value, distance));
  }
  return value;
}

/// Over the threads that differ only in x: one warp of each of the block's rows, or a block of
/// whole warps in a single row.
template <class Combine>
__device__ float reduce_row(float value) {
  __shared__ float partial[kLanes];
  value = reduce_warp<Combine>(value);
  if (blockDim.x == kLanes) return value;
  const unsigned lane = threadIdx.x % kLanes;
  if (lane == 0) partial[threadIdx.x / kLanes] = value;
  __syncthreads();
  value = lane < blockDim.x / kLanes ? partial[lane] : Combine::kIdentity;
  __syncthreads();  // The next reduction may write `partial` again.
  return reduce_warp<Combine>(value);
}

}  // namespace subtile::ggml::cuda
