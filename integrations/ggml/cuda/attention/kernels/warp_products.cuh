#pragma once

// The two products of attention for one warp's 16 queries, with `mma.sync`.

#include "block.cuh"

namespace subtile::attention {

/// Q K^T. Lanes i and 16 + i pass the row of `queries` that becomes row i of the result.
template <typename T, int Rows, int Cells, int HeadSize>
__device__ Accumulator<float, Cells> multiply_keys(SharedTile<Rows, HeadSize>& queries,
                                                   unsigned query_row,
                                                   SharedTile<Cells, HeadSize>& keys) {
  const unsigned lane = ptx::lane_id();
  // Each `mma` waits for the last one into its columns, so a narrow tile keeps two sums.
  constexpr int kSums = Cells == 16 ? 2 : 1;
  Accumulator<float, Cells> scores[kSums]{};
#pragma unroll
  for (int step = 0; step < HeadSize / 16; ++step) {
    FragmentA<T> a;
    a.registers = ptx::ldmatrix<4>(&queries.at(query_row, 2 * step + lane / 16));
#pragma unroll
    for (int group = 0; group < Cells / 8; group += 2) {
      const Chunk b =
          ptx::ldmatrix<4>(&keys.at(8 * (group + lane / 16) + lane % 8, 2 * step + lane / 8 % 2));
      mma(scores[step % kSums], group, a, FragmentB<T>{b[0], b[1]});
      mma(scores[step % kSums], group + 1, a, FragmentB<T>{b[2], b[3]});
    }
  }
  if constexpr (kSums == 2) {
#pragma unroll
    for (int i = 0; i < Cells / 2; ++i) scores[0][i] += scores[1][i];
  }
  return scores[0];
}

/// sums += weights V.
template <typename T, int Cells, int HeadSize>
__device__ void add_values(Accumulator<float, HeadSize>& sums,
                           const Accumulator<float, Cells>& weights,
                           SharedTile<Cells, HeadSize>& values) {
  const unsigned lane = ptx::lane_id();
#pragma unroll
  for (int step = 0; step < Cells / 16; ++step) {
    const FragmentA<T> a = to_fragment<T>(weights, step);
#pragma unroll
    for (int group = 0; group < HeadSize / 8; group += 2) {
      const Chunk b = ptx::ldmatrix<4, true>(&values.at(16 * step + lane % 16, group + lane / 16));
      mma(sums, group, a, FragmentB<T>{b[0], b[1]});
      mma(sums, group + 1, a, FragmentB<T>{b[2], b[3]});
    }
  }
}

}  // namespace subtile::attention
