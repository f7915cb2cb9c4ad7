#pragma once

// The online softmax of a warp's 16 queries, on accumulators as `mma` and `wgmma` both lay them
// out: a thread has two columns in every eight of rows `lane / 4` and `lane / 4 + 8`. Scores are
// logarithms to base 2, so that a weight costs one FMA and one `ex2`.

#include <cmath>
#include <cstdint>

#include "block.cuh"
#include "cell_tiles.cuh"

namespace subtile::attention {

/// The largest score of a query that has seen no cell. It is finite, so that it can be subtracted
/// from minus infinity and from itself.
inline constexpr float kNoScore = -0x1p126F;

/// A value for each of a thread's two rows.
using RowPair = Array<float, 2>;

/// Which of a thread's two rows an element of an accumulator is in, and how far from its first
/// column.
__device__ constexpr int half_of(int element) {
  return Accumulator<float>::position(0, element).row / 8;
}
__device__ constexpr int column_of(int element) {
  return Accumulator<float>::position(0, element).column;
}

/// ALiBi's slope. Heads up to the last power of two take a geometric series, and the rest fall
/// between its first terms.
__device__ inline float alibi_slope(const Problem& problem, int head) {
  if (problem.max_bias <= 0) return 1;
  const int series = 1 << (31 - __clz(problem.heads));
  const float term = head < series ? head + 1.0F : head - series + 0.5F;
  return ptx::ex2_approx(__fdividef(-problem.max_bias * term, series));
}

/// With one of `Halves`, it leaves rows 8 to 15 alone.
template <int Halves = 2>
class Softmax {
 public:
  /// For the warp whose queries start at `first_row` of the tile.
  __device__ Softmax(const QueryTile& queries, int first_row)
      : queries_(queries), row_(first_row + ptx::lane_id() / 4) {}

  /// Takes a row's factor from `SharedQueries`. One of zero would turn a hidden score into NaN.
  __device__ void set_factor(int half, float factor) { factors_[half] = fmaxf(factor, 0x1p-100F); }

  /// The same for both rows, from those of a whole tile.
  __device__ void set_factors(const float* factors) {
#pragma unroll
    for (int half = 0; half < Halves; ++half) set_factor(half, factors[row(half)]);
  }

  /// The thread's row of the tile.
  __device__ int row(int half) const { return row_ + 8 * half; }

  /// Starts to read which of a tile's cells are hidden, for the next `weigh`.
  template <int Cells>
  __device__ void prepare(const CellTile<Cells>& tile) {
#pragma unroll
    for (int half = 0; half < Halves; ++half)
      visible_[half] = visible_cells(queries_, row(half), tile);
  }

  /// Turns a tile's products of Q and K into weights. `rescale` must follow, before those weights'
  /// values are added to the sums.
  template <int Cells>
  __device__ void weigh(Accumulator<float, Cells>& scores, const CellTile<Cells>& tile) {
    RowPair factors = factors_;
    if (queries_.arguments.problem.softcap != 0) cap(scores, factors);
    if (tile.is_biased) add_mask(scores, factors, tile.first);
    if (!tile.kIsSummarized || !tile.is_whole) hide(scores);

    RowPair largest{scores[0], scores[2]};
#pragma unroll
    for (int i = 0; i < Cells / 2; ++i) largest[half_of(i)] = fmaxf(largest[half_of(i)], scores[i]);
#pragma unroll
    for (int half = 0; half < Halves; ++half) {
      largest[half] = fmaxf(largest[half], __shfl_xor_sync(kAllLanes, largest[half], 1));
      largest[half] = fmaxf(largest[half], __shfl_xor_sync(kAllLanes, largest[half], 2));
      largest[half] = fmaxf(largest[half] * factors[half], max_[half]);
      decay_[half] = ptx::ex2_approx(max_[half] - largest[half]);
      sum_[half] *= decay_[half];
    }
    max_ = largest;
#pragma unroll
    for (int i = 0; i < Cells / 2; ++i) {
      scores[i] = ptx::ex2_approx(fmaf(scores[i], factors[half_of(i)], -max_[half_of(i)]));
      sum_[half_of(i)] += scores[i];
    }
  }

  /// Brings the sums of earlier tiles to the scale of the latest weights. Deep in a cache, the
  /// largest scores seldom change.
  template <int HeadSize>
  __device__ void rescale(Accumulator<float, HeadSize>& sums) const {
    if (__all_sync(kAllLanes, decay_[0] == 1 && decay_[1] == 1)) return;
#pragma unroll
    for (int i = 0; i < HeadSize / 2; ++i) sums[i] *= decay_[half_of(i)];
  }

  __device__ float decay(int half) const { return decay_[half]; }
  __device__ float max(int half) const { return max_[half]; }

  /// The sum of a row's weights. The whole warp calls together.
  __device__ float sum(int half) const {
    const float pair = sum_[half] + __shfl_xor_sync(kAllLanes, sum_[half], 1);
    return pair + __shfl_xor_sync(kAllLanes, pair, 2);
  }

 private:
  // `cap` and `add_mask` leave whole scores, and so factors of 1.

  /// tanh x = 1 - 2 / (1 + e^2x). `tanh.approx` has 11 bits, which under a cap of 50 would move a
  /// weight by 2%.
  template <int Cells>
  __device__ void cap(Accumulator<float, Cells>& scores, RowPair& factors) const {
    const float softcap = queries_.arguments.problem.softcap;
    const float to_exponent = __fdividef(2, softcap);
    const float limit = softcap * kLog2E;
#pragma unroll
    for (int i = 0; i < Cells / 2; ++i) {
      const float power = ptx::ex2_approx(scores[i] * (factors[half_of(i)] * to_exponent));
      scores[i] = limit - __fdividef(2 * limit, 1 + power);
    }
    factors = {1, 1};
  }

  template <int Cells>
  __device__ void add_mask(Accumulator<float, Cells>& scores, RowPair& factors, int first) const {
    const std::uint16_t* masks[2];
    RowPair slopes;
#pragma unroll
    for (int half = 0; half < Halves; ++half) {
      const Query query = queries_.query(row(half));
      masks[half] = queries_.mask_of(query) + first + first_column();
      slopes[half] = alibi_slope(queries_.arguments.problem, query.head) * kLog2E;
    }
    // The branch for each 16 cells keeps ptxas from starting more loads than it has registers for.
#pragma unroll
    for (int start = 0; start < Cells; start += 16) {
      if (first + start >= queries_.arguments.problem.cells) break;
#pragma unroll
      for (int i = start / 2; i < start / 2 + 8; ++i) {
        const int half = half_of(i);
        if (half >= Halves) continue;
        const auto bias = half_t::from_bits(is_visible(i) ? masks[half][column_of(i)] : 0);
        scores[i] = fmaf(bias, slopes[half], scores[i] * factors[half]);
      }
    }
    factors = {1, 1};
  }

  template <int Cells>
  __device__ void hide(Accumulator<float, Cells>& scores) const {
#pragma unroll
    for (int i = 0; i < Cells / 2; ++i) scores[i] = is_visible(i) ? scores[i] : -INFINITY;
  }

  __device__ bool is_visible(int element) const {
    return visible_[half_of(element)] & visible_bit(column_of(element));
  }

  const QueryTile& queries_;
  int row_;
  RowPair factors_{};
  RowPair max_{kNoScore, kNoScore};
  RowPair sum_{};  // Of the thread's own columns.
  RowPair decay_;
  std::uint32_t visible_[2] = {};
};

}  // namespace subtile::attention
