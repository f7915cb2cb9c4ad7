#pragma once

// What lies between a block's projections and its attention, for q, k and v in one launch, for
// any head size and cache type. `vec_heads.cuh` has a shorter kernel for the usual ones.
//
// A warp takes one head of one token through all stages in shared memory, where the pairs of RoPE
// and the butterflies of a Hadamard transform may lie at any distance. Lane i has the columns i,
// i + 32 and so on, which is how `store_block` wants them. All that does not depend on the
// projections is fetched or computed while they still run: the angles, biases and weights.

#include "ggml/cuda/kernels/rope.cuh"
#include "ggml/cuda/kernels/row.cuh"
#include "ggml/cuda/pass/step.hpp"

namespace subtile::ggml::cuda {

/// The steps that share a launch. Each has a range of blocks, and a block's heads belong to one
/// token, so that they share their angles.
struct HeadsLaunch {
  Heads parts[Heads::kMostInLaunch];
  unsigned first_blocks[Heads::kMostInLaunch];
  unsigned blocks_in_token[Heads::kMostInLaunch];

  struct Block {
    const Heads& heads;
    unsigned token;
    unsigned index_in_token;
  };

  __device__ Block own_block() const {
    int part = 0;
    while (part + 1 < Heads::kMostInLaunch && blockIdx.x >= first_blocks[part + 1]) ++part;
    const unsigned block = blockIdx.x - first_blocks[part];
    return {parts[part], block / blocks_in_token[part], block % blocks_in_token[part]};
  }
};

struct HeadsConfig {
  static constexpr int kWarps = 8;

  /// The cosines and sines, the norm's weight, and a head for each warp.
  static int shared_bytes(const Heads& heads) {
    return (2 + kWarps) * heads.x.ne[0] * sizeof(float);
  }
};

__device__ inline void rotate(const Rope& rope, const float* rotations, float* head) {
  const int pairs = rope.columns / 2;
  const bool is_interleaved = rope.mode == GGML_ROPE_TYPE_NORMAL;
  for (int pair = threadIdx.x; pair < pairs; pair += kLanes) {
    float* const first = head + rope.first_column + (is_interleaved ? 2 * pair : pair);
    float* const second = first + (is_interleaved ? 1 : pairs);
    const float a = *first, b = *second;
    const float cosine = rotations[pair], sine = rotations[pairs + pair];
    *first = a * cosine - b * sine;
    *second = a * sine + b * cosine;
  }
  __syncwarp();
}

/// Without the factor that makes it orthonormal.
__device__ inline void walsh_hadamard(int size, int columns, float* head) {
  for (int distance = 1; distance < size; distance *= 2) {
    for (int pair = threadIdx.x; pair < columns / 2; pair += kLanes) {
      float* const first = head + 2 * pair - (pair & (distance - 1));
      const float a = first[0], b = first[distance];
      first[0] = a + b;
      first[distance] = a - b;
    }
    __syncwarp();
  }
}

__global__ void __launch_bounds__(kLanes* HeadsConfig::kWarps)
    transform_heads(const __grid_constant__ HeadsLaunch launch) {
  extern __shared__ float memory[];
  ptx::griddepcontrol_launch_dependents();
  const auto [heads, token, block] = launch.own_block();
  const auto tokens = static_cast<unsigned>(heads.x.ne[2]);
  const RowIndex index{block * HeadsConfig::kWarps + threadIdx.y, wrap(token, tokens),
                       token < tokens ? 0 : token / tokens};
  const int columns = heads.x.ne[0];
  const int lane = threadIdx.x;
  float* const rotations = memory;
  float* const weights = memory + columns;
  float* const head = memory + (2 + threadIdx.y) * columns;

  const std::int64_t cell = heads.cells ? load_index(heads.cells, {token}) : 0;
  const bool has_work = index.i1 < heads.x.ne[1] && is_within(cell, heads.y.ne[1]);
  const bool has_bias = has_work && heads.bias;
  for (int column = lane; has_bias && column < columns; column += kLanes) {
    head[column] = Row(heads.bias, {}).at<float>(index.i1 * columns + column);
  }
  if (heads.has_norm) {
    for (int column = threadIdx.y * kLanes + lane; column < columns;
         column += kLanes * blockDim.y) {
      weights[column] = heads.weight ? Row(heads.weight, {}).at<float>(column) : 1;
    }
  }
  if (heads.positions) compute_rotations(heads, index.i2, rotations);
  const Row x(heads.x, index);
  const CacheRow y(heads.y, heads.cells ? RowIndex{static_cast<unsigned>(cell)} : index);
  const unsigned first_column = heads.cells ? index.i1 * columns : 0;
  const float scale = heads.scale * rsqrtf(max(heads.hadamard, 1));
  __syncthreads();
  ptx::griddepcontrol_wait();
  if (!has_work) return;

  float squares = 0;
  for (int start = lane; start < columns; start += 4 * kLanes) {
    Vec4 values{};  // All four loads are in flight before the first is used.
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      if (start + i * kLanes < columns) values[i] = x.load(start + i * kLanes);
    }
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      const int column = start + i * kLanes;
      if (column >= columns) break;
      if (has_bias) values[i] += head[column];
      head[column] = values[i];
      squares += values[i] * values[i];
    }
  }
  if (heads.has_norm) {
    const float factor = rsqrtf(reduce_warp<Sum>(squares) / columns + heads.epsilon);
    for (int column = lane; column < columns; column += kLanes) {
      head[column] *= factor * weights[column];
    }
  }
  __syncwarp();
  if (heads.positions) rotate(heads.rope, rotations, head);
  walsh_hadamard(heads.hadamard, columns, head);
  const bool is_scaled = heads.scale != 1 || heads.hadamard != 0;
#pragma unroll 1
  for (int column = lane; column < columns; column += kLanes) {
    y.store(first_column + column, is_scaled ? head[column] * scale : head[column]);
  }
}

}  // namespace subtile::ggml::cuda
