#pragma once

// Products by matrices that are read where they lie. In ggml both operands have k as their fastest
// dimension, so lanes load their fragments straight from memory, four values of k at a time.

#include <type_traits>

#include <subtile/ptx/prefetch.cuh>

#include "ggml/cuda/kernels/row.cuh"
#include "ggml/cuda/kernels/tf32.cuh"
#include "ggml/cuda/pass/step.hpp"

namespace subtile::ggml::cuda {

/// In place of an element type: any cache type, at any alignment.
struct AnyElement {};

/// The columns from `k` to `k + 3`, or zeros beyond `depth`.
template <class Element>
__device__ Vec4 load_depth(const CacheRow& row, unsigned k, unsigned depth) {
  Vec4 values{};
  if constexpr (std::is_same_v<Element, AnyElement>) {
#pragma unroll 1
    for (unsigned column = k; column < k + 4; ++column) {
      // Shifting the values in keeps them in registers without unrolling every type's decoder.
      values = {values[1], values[2], values[3], column < depth ? row.load(column) : 0.F};
    }
  } else if (k < depth) {
    const auto stored = reinterpret_cast<const Array<Element, 4>*>(row.data)[k / 4];
#pragma unroll
    for (int i = 0; i < 4; ++i) values[i] = stored[i];
  }
  return values;
}

/// x's elements, where w's are `Element`.
template <class Element>
using InputElement = std::conditional_t<std::is_same_v<Element, AnyElement>, AnyElement, float>;

/// The matrix of w that a matrix of y is made with. Neighbours share one, as grouped queries do.
__device__ inline RowIndex matrix_for(const StridedProduct& product, RowIndex index) {
  const auto share = [&](int dimension) {
    return static_cast<unsigned>(product.y.ne[dimension]) /
           static_cast<unsigned>(product.w.ne[dimension]);
  };
  return {0, index.i2 / share(2), index.i3 / share(3)};
}

inline constexpr int kDotThreads = 256;

/// For few results, experts or exact x: each row of the block's threads computes one result, in
/// f32.
template <class Element>
__global__ void __launch_bounds__(kDotThreads)
    multiply_dots(const __grid_constant__ StridedProduct product, unsigned blocks_in_row) {
  ptx::griddepcontrol_launch_dependents();
  const auto depth = static_cast<unsigned>(product.w.ne[0]);
  const RowIndex index = unravel_row(blockIdx.x / blocks_in_row, product.y);
  const unsigned column = blockIdx.x % blocks_in_row * blockDim.y + threadIdx.y;
  const unsigned first = 4 * threadIdx.x;
  const unsigned stride = 4 * blockDim.x;
  RowIndex source{column};
  if (!product.experts) {
    source = matrix_for(product, index);
    source.i1 = column;
    if constexpr (!std::is_same_v<Element, AnyElement>) {
      // A router's weights have left L2 since the last token.
      const CacheRow w(product.w, source);
      for (unsigned k = first; k < depth; k += stride) ptx::prefetch_l2(&w.at<Element>(k));
    }
  }
  ptx::griddepcontrol_wait();
  if (column >= product.y.ne[0]) return;

  const std::int64_t expert = product.experts ? load_index(product.experts, index) : source.i2;
  source.i2 = static_cast<unsigned>(expert);
  const CacheRow w(product.w, source), x(product.x, index);
  float sum = 0;
  if (is_within(expert, product.w.ne[2])) {
#pragma unroll 2
    for (unsigned k = first; k < depth; k += stride) {
      const Vec4 ws = load_depth<Element>(w, k, depth);
      const Vec4 xs = load_depth<InputElement<Element>>(x, k, depth);
#pragma unroll
      for (int i = 0; i < 4; ++i) sum += ws[i] * xs[i];
    }
  }
  sum = reduce_row<Sum>(sum);
  if (threadIdx.x == 0) Row(product.y, index).at<float>(column) = sum;
}

struct TileConfig {
  static constexpr int kSide = 32;      ///< A block's tile is this many rows of w by tokens of x.
  static constexpr int kDepth = 16;     ///< The four lanes of a row hold four values of k each.
  static constexpr int kMostWarps = 8;  ///< They split k, where there are few tiles.
  static constexpr int kRowsInLane = kSide / 8;
};

/// For many results, on tf32 tensor cores: f16 weights stay exact, and no x overflows.
template <class Element>
__global__ void __launch_bounds__(kLanes* TileConfig::kMostWarps)
    multiply_tiles(const __grid_constant__ StridedProduct product, unsigned row_tiles,
                   unsigned token_tiles) {
  constexpr int kSide = TileConfig::kSide;
  constexpr int kRows = TileConfig::kRowsInLane;
  __shared__ float totals[kSide][kSide + 1];
  ptx::griddepcontrol_launch_dependents();
  const auto depth = static_cast<unsigned>(product.w.ne[0]);
  const auto matrices = static_cast<unsigned>(product.y.ne[2]);
  const unsigned first_row = blockIdx.x % row_tiles * kSide;
  const unsigned first_token = blockIdx.x / row_tiles % token_tiles * kSide;
  const unsigned matrix = blockIdx.x / row_tiles / token_tiles;
  const RowIndex batch{0, matrix % matrices, matrix / matrices};
  const unsigned group = threadIdx.x / 4;
  const unsigned member = threadIdx.x % 4;
  const CacheRow w(product.w, matrix_for(product, batch)), x(product.x, batch);
  // A row beyond the end repeats the last, and its results are not stored.
  const auto row_of = [&](CacheRow row, const Operand& operand, unsigned index) {
    row.data += min(index, static_cast<unsigned>(operand.ne[1] - 1)) * operand.nb[1];
    return row;
  };
  ptx::griddepcontrol_wait();

  float sums[kRows / 2][kRows][4] = {};
  for (unsigned start = threadIdx.y * TileConfig::kDepth; start < depth;
       start += blockDim.y * TileConfig::kDepth) {
    const unsigned k = start + 4 * member;
    Vec4 ws[kRows], xs[kRows];
#pragma unroll
    for (int i = 0; i < kRows; ++i) {
      ws[i] = load_depth<Element>(row_of(w, product.w, first_row + 8 * i + group), k, depth);
      xs[i] = load_depth<InputElement<Element>>(row_of(x, product.x, first_token + 8 * i + group),
                                                k, depth);
    }
    // Any order of k serves if both operands have the same, so each `mma` takes two neighbours.
#pragma unroll
    for (int j = 0; j < 4; j += 2) {
#pragma unroll
      for (int m = 0; m < kRows / 2; ++m) {
        const std::uint32_t a[] = {to_tf32(ws[2 * m][j]), to_tf32(ws[2 * m + 1][j]),
                                   to_tf32(ws[2 * m][j + 1]), to_tf32(ws[2 * m + 1][j + 1])};
#pragma unroll
        for (int n = 0; n < kRows; ++n) {
          const std::uint32_t b[] = {to_tf32(xs[n][j]), to_tf32(xs[n][j + 1])};
          mma_tf32(sums[m][n], a, b);
        }
      }
    }
  }

  for (unsigned warp = 0; warp < blockDim.y; ++warp) {
    if (warp == threadIdx.y) {
#pragma unroll
      for (int i = 0; i < kRows / 2 * kRows * 4; ++i) {
        const int m = i / (4 * kRows), n = i / 4 % kRows, element = i % 4;
        float& total = totals[8 * n + 2 * member + element % 2][16 * m + 8 * (element / 2) + group];
        total = (warp == 0 ? 0 : total) + sums[m][n][element];
      }
    }
    __syncthreads();
  }
  const unsigned column = first_row + threadIdx.x;
  const Row y(product.y, batch);
  for (unsigned token = threadIdx.y; token < kSide; token += blockDim.y) {
    if (column >= product.y.ne[0] || first_token + token >= product.y.ne[1]) return;
    reinterpret_cast<float*>(y.data + (first_token + token) * product.y.nb[1])[column] =
        totals[token][threadIdx.x];
  }
}

}  // namespace subtile::ggml::cuda
