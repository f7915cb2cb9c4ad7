#pragma once

// y = W x for a 3-bit format that the library does not know: w = scale * (code - 4), with one scale
// for every 128 weights of a row.

#include <cuda_fp16.h>

#include <subtile/tile.cuh>

namespace int3_example {
using namespace subtile;

using Run = Array<uint32_t, 3>;

/// 16 rows by 128 columns of W. The tiles of the same rows are adjacent.
struct alignas(16) Tile {
  /// Run c of a row has the pairs of columns 8p + 2c and 8p + 2c + 1, p = 0 ... 15, which is one
  /// lane's share in `FragmentA`. A pair lies in the two halves of a word. Word w has pairs 5w to
  /// 5w + 4 in bits 0-14 of each half, and bit w of pair 15 in bit 15.
  Run runs[16][4];
  half_t scales[16];
};

/// Pair `pair` of a run, as two f16 values of code - 4. A code ORed into the float whose last place
/// at that position is worth 1 adds itself to that float: 1024 at bit 0, 128 at bit 3, 16 at bit 6.
__device__ __forceinline__ uint32_t decode(const Run& run, int pair) {
  const int place = pair % 5 % 3;
  const uint32_t bits =
      pair < 15 ? run[pair / 5] >> (pair % 5 < 3 ? 0 : 9)
                : (run[0] >> 15 & 0x10001) | (run[1] >> 14 & 0x20002) | (run[2] >> 13 & 0x40004);
  const uint32_t base = 0x64006400 - place * 0x0c000c00;
  const auto pair_of = [](uint32_t word) { return half2(bit_cast<__half2_raw>(word)); };
  const uint32_t sum =
      ptx::lop3<(ptx::kLop3A & ptx::kLop3B) | ptx::kLop3C>(bits, 0x70007 << 3 * place, base);
  return bit_cast<uint32_t>(__half2_raw(pair_of(sum) - pair_of(base | 0x40004 << 3 * place)));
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
    const Run top = w.runs[row][run], bottom = w.runs[row + 8][run];
    Accumulator<float> sum{};
#pragma unroll
    for (int pair = 0; pair < 16; pair += 4) {
      // Every column of B is x: the tensor core has time to spare, and it sums across lanes.
      const auto b = ptx::ldmatrix<4>(&x_stages[warp][at.stage][8 * (pair + lane / 8)]);
#pragma unroll
      for (int i = 0; i < 4; i += 2) {
        const FragmentA<half_t> a{decode(top, pair + i), decode(bottom, pair + i),
                                  decode(top, pair + i + 1), decode(bottom, pair + i + 1)};
        mma(sum, a, FragmentB<half_t>{b[i], b[i + 1]});
      }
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
