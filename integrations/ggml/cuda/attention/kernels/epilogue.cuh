#pragma once

// Merges the results of warps and blocks that shared a query's cells, always in the same order,
// and writes the output. `partial_vectors` describes such a partial result.

#include <cmath>
#include <cstdint>

#include "block.cuh"
#include "rotation.cuh"
#include "softmax.cuh"

namespace subtile::attention {

using Vec4 = Array<float, 4>;

/// Four columns of a partial result.
struct Partial {
  float max = kNoScore;
  float sum = 0;
  Vec4 values{};

  __device__ Vec4 header() const { return {max, sum, 0, 0}; }
};

/// `row` has `vectors` vectors of values.
__device__ inline Partial read_partial(const Vec4* row, int vectors, int vector) {
  const auto header = *reinterpret_cast<const Array<float, 2>*>(row + vectors);
  return {header[0], header[1], row[vector]};
}

template <int Count>
__device__ Partial merge(const Partial (&parts)[Count]) {
  Partial total{.max = parts[0].max};
#pragma unroll
  for (int i = 1; i < Count; ++i) total.max = fmaxf(total.max, parts[i].max);
#pragma unroll
  for (const Partial& part : parts) {
    const float weight = ptx::ex2_approx(part.max - total.max);
    total.sum += weight * part.sum;
#pragma unroll
    for (int i = 0; i < 4; ++i) total.values[i] += weight * part.values[i];
  }
  return total;
}

/// Merges vector `vector` of the values of `Count` partial results that lie `stride` vectors apart.
template <int Count>
__device__ Partial merge(const Vec4* rows, int stride, int vectors, int vector) {
  Partial parts[Count];
#pragma unroll
  for (int i = 0; i < Count; ++i) parts[i] = read_partial(rows + i * stride, vectors, vector);
  return merge(parts);
}

/// A head's sink, which is a score whose value is zero.
__device__ inline float sink_of(const Problem& problem, int head) {
  return problem.sinks == nullptr ? -INFINITY : problem.sinks[head] * kLog2E;
}

/// What turns a query's whole sums, rotated if the problem asks for it, into its output.
__device__ inline float normalizer(const Problem& problem, float sink, float max, float sum) {
  const float factor = problem.rotates_output ? kRotationFactor : 1;
  return sum == 0 ? 0 : __fdividef(factor, sum + ptx::ex2_approx(sink - max));
}

/// Stores `N` elements of the output from element `at` on, a multiple of `N`.
template <int N>
__device__ void store_output(const Problem& problem, std::int64_t at, Array<float, N> values,
                             float factor) {
#pragma unroll
  for (float& value : values) value *= factor;
  if (problem.out_type == Type::kF32) {
    *reinterpret_cast<Array<float, N>*>(static_cast<float*>(problem.out) + at) = values;
  } else {
    using Bits = Array<std::uint32_t, N / 2>;
    *reinterpret_cast<Bits*>(static_cast<std::uint16_t*>(problem.out) + at) =
        problem.out_type == Type::kF16 ? bit_cast<Bits>(convert<half_t>(values))
                                       : bit_cast<Bits>(convert<bfloat16_t>(values));
  }
}

/// Stores vector `vector` of a row of the output, from the result over all the cells. The lanes in
/// `mask` call together, with a padded row's vectors in order.
__device__ inline void store_total(const Problem& problem, std::int64_t row, float sink, int vector,
                                   Partial total, unsigned mask) {
  if (problem.rotates_output) rotate_vector(total.values, mask);
  if (4 * vector >= problem.value_size) return;
  store_output(problem, row * problem.value_size + 4 * vector, total.values,
               normalizer(problem, sink, total.max, total.sum));
}

/// The workspace holds partial results as [row of the output][split].
__device__ inline Vec4* workspace_row(const Arguments& arguments, std::int64_t row, int split) {
  return static_cast<Vec4*>(arguments.workspace) +
         (row * arguments.plan.splits + split) * partial_vectors(arguments.padded_head_size);
}

/// Stores a thread's share of one of its two rows as a partial result.
template <int HeadSize>
__device__ void store_partial(Vec4* row, const Accumulator<float, HeadSize>& sums, int half,
                              float max, float sum) {
  const int lane_in_row = ptx::lane_id() % 4;
  if (lane_in_row < 2) row[HeadSize / 4 + lane_in_row] = Partial{max, sum}.header();
  auto* const pairs = reinterpret_cast<Array<float, 2>*>(row) + lane_in_row;
#pragma unroll
  for (int group = 0; group < HeadSize / 8; ++group) {
    pairs[4 * group] = {sums[4 * group + 2 * half], sums[4 * group + 2 * half + 1]};
  }
}

/// The end of a prompt's warp, which has all that its block knows of its queries.
template <int HeadSize>
__device__ void finish_warp(const QueryTile& queries, const Softmax<>& softmax,
                            const Accumulator<float, HeadSize>& sums) {
  const Arguments& arguments = queries.arguments;
  const Problem& problem = arguments.problem;
  const RowPair totals{softmax.sum(0), softmax.sum(1)};
#pragma unroll
  for (int half = 0; half < 2; ++half) {
    const unsigned lanes = __ballot_sync(kAllLanes, softmax.row(half) < queries.count());
    if (softmax.row(half) >= queries.count()) continue;
    const Query query = queries.query(softmax.row(half));
    const std::int64_t row = queries.output_row(query);
    if (arguments.plan.splits > 1) {
      store_partial(workspace_row(arguments, row, blockIdx.x), sums, half, softmax.max(half),
                    totals[half]);
      continue;
    }
    const float factor =
        normalizer(problem, sink_of(problem, query.head), softmax.max(half), totals[half]);
    const std::int64_t first = row * problem.value_size + ptx::lane_id() % 4 * 2;
#pragma unroll
    for (int start = 0; start < HeadSize; start += kRotationSize) {
      Array<float, kRotationSize / 4> run;
#pragma unroll
      for (int i = 0; i < run.size(); ++i) run[i] = sums[start / 2 + i / 2 * 4 + 2 * half + i % 2];
      if (problem.rotates_output) rotate_pairs(run, lanes);
#pragma unroll
      for (int i = 0; i < run.size(); i += 2) {
        if (start + 4 * i >= problem.value_size) break;
        store_output(problem, first + start + 4 * i, Array<float, 2>{run[i], run[i + 1]}, factor);
      }
    }
  }
}

}  // namespace subtile::attention
