#pragma once

// y = W x for a 3-bit format that the library does not know: w = scale * (code - 4), with one scale
// for every 128 weights of a row.

#include <subtile/tile.cuh>

namespace int3_example {
using namespace subtile;

using A = FragmentA<half_t>;
using B = FragmentB<half_t>;
using Run = Array<uint32_t, 3>;

/// 16 rows by 128 columns of W. The tiles of the same rows are adjacent.
struct alignas(16) Tile {
  /// Run c of a row has the pairs of columns 8p + 2c and 8p + 2c + 1, p = 0 ... 15, which is one
  /// lane's share in `FragmentA`. A pair lies in the two halves of a word. Word w has pairs 5w to
  /// 5w + 4 in bits 0-14 of each half, and bit w of pair 15 in bit 15.
  Run runs[16][4];
  half_t scales[16];
};

/// The pair at bit `Position` as two f16 values of code - 4, in two instructions.
template <int Position>
__device__ uint32_t pair_at(uint32_t word) {
  return pair_bits(fields_to_pair<half_t, 3, Position, 4>(word));
}

__device__ inline Array<uint32_t, 16> decode(Run w) {
  const uint32_t spare = (w[0] >> 15 & 0x10001) | (w[1] >> 14 & 0x20002) | (w[2] >> 13 & 0x40004);
  return {pair_at<0>(w[0]),  pair_at<3>(w[0]),  pair_at<6>(w[0]),  pair_at<9>(w[0]),
          pair_at<12>(w[0]), pair_at<0>(w[1]),  pair_at<3>(w[1]),  pair_at<6>(w[1]),
          pair_at<9>(w[1]),  pair_at<12>(w[1]), pair_at<0>(w[2]),  pair_at<3>(w[2]),
          pair_at<6>(w[2]),  pair_at<9>(w[2]),  pair_at<12>(w[2]), pair_at<0>(spare)};
}

/// A block makes 16 outputs. Its warps take tiles in turn, each through its own pipeline.
template <int Warps, int Stages>
__global__ void __launch_bounds__(32 * Warps)
    matvec(const Tile* weights, const half_t* x, float* y, int tiles_in_row) {
  __shared__ Tile w_stages[Warps][Stages];
  __shared__ Array<half_t, 128> x_stages[Warps][Stages];
  __shared__ float partial[Warps][16];
  const int warp = threadIdx.x / 32, lane = threadIdx.x % 32, row = lane / 4, run = lane % 4;
  weights += size_t{blockIdx.x} * tiles_in_row;

  const Pipeline pipeline;
  const auto fetch = [&](int stage, int tile) {
    if (tile <
        tiles_in_row) {  // 16-byte copies bypass L1. x is worth keeping there, so it takes 8.
      memcpy_async(ThisWarp{}, &w_stages[warp][stage], weights + tile,
                   aligned_size_t<16>{sizeof(Tile)}, pipeline);
      memcpy_async(ThisWarp{}, &x_stages[warp][stage], x + 128 * tile,
                   aligned_size_t<8>{128 * sizeof(half_t)}, pipeline);
    }
    pipeline.commit();
  };
  for (int stage = 0; stage < Stages; ++stage) fetch(stage, warp + stage * Warps);

  float upper = 0, lower = 0;  // The outputs of `row` and of `row + 8`.
  RingCursor at;
  for (int tile = warp; tile < tiles_in_row; tile += Warps, at.advance(Stages)) {
    pipeline.wait<Stages - 1>();
    __syncwarp();
    const Tile& w = w_stages[warp][at.stage];
    const auto top = decode(w.runs[row][run]), bottom = decode(w.runs[row + 8][run]);
    Accumulator<float> sum{};
#pragma unroll
    for (int p = 0; p < 16; p += 4) {
      // Every column of B is x: the tensor core has time to spare, and it sums across lanes.
      const auto b = ptx::ldmatrix<4>(&x_stages[warp][at.stage][8 * (p + lane / 8)]);
      mma(sum, A(top[p], bottom[p], top[p + 1], bottom[p + 1]), B(b[0], b[1]));
      mma(sum, A(top[p + 2], bottom[p + 2], top[p + 3], bottom[p + 3]), B(b[2], b[3]));
    }
    upper += w.scales[row] * sum[0];
    lower += w.scales[row + 8] * sum[2];
    __syncwarp();  // Every lane has read the stage.
    fetch(at.stage, tile + Stages * Warps);
  }

  if (run == 0) partial[warp][row] = upper, partial[warp][row + 8] = lower;
  __syncthreads();
  if (threadIdx.x < 16) {
    float total = 0;
    for (int i = 0; i < Warps; ++i) total += partial[i][threadIdx.x];
    y[blockIdx.x * 16 + threadIdx.x] = total;
  }
}

}  // namespace int3_example
