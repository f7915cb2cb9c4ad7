#pragma once

#include "ggml/cuda/kernels/row.cuh"
#include "ggml/cuda/pass/step.hpp"

namespace subtile::ggml::cuda {

/// An integer that sorts as the float does. Unlike floats, these are all ordered, so the ranks are
/// a permutation even if there is a NaN among the scores.
__device__ inline std::int32_t sort_key(float value) {
  const auto bits = bit_cast<std::int32_t>(value);
  return bits < 0 ? bits ^ INT32_MAX : bits;
}

/// One block for each token and one thread for each expert, which counts the experts ahead of it.
/// For a few hundred that is quicker than the barriers of a sorting network.
__global__ void __launch_bounds__(Route::kMostColumns)
    route_rows(const __grid_constant__ Route route) {
  __shared__ alignas(16) std::int32_t keys[Route::kMostColumns];
  ptx::griddepcontrol_launch_dependents();
  const int columns = route.x.ne[0];
  const int column = threadIdx.x;
  const RowIndex index = unravel_row(blockIdx.x, route.x);
  const Row x(route.x, index), order(route.order, index);
  ptx::griddepcontrol_wait();

  // Both kinds of score rise with the logit, so that decides the order.
  float score = column < columns ? x.at<float>(column) : -INFINITY;
  const std::int32_t key =
      max(route.is_descending ? sort_key(score) : ~sort_key(score), -INT32_MAX);
  keys[column] = column < columns ? key : INT32_MIN;
  __syncthreads();
  // Of equal keys the earlier comes first. Only within its own four does a thread test for that.
  const int own_four = column & ~3;
  int rank = 0;
#pragma unroll 8
  for (int first = 0; first < columns; first += 4) {
    const auto others = *reinterpret_cast<const Array<std::int32_t, 4>*>(keys + first);
    const std::int32_t bar = first < own_four ? key - 1 : key;
#pragma unroll
    for (int i = 0; i < 4; ++i) rank += others[i] > bar;
  }
#pragma unroll
  for (int i = 0; i < 3; ++i) rank += own_four + i < column && keys[own_four + i] == key;
  if (column < columns && rank < route.order.ne[0]) order.at<std::int32_t>(rank) = column;
  if (!route.weights) return;

  const auto softmax = [](float logit) {
    const float power = expf(logit - reduce_row<Max>(logit));
    return power / reduce_row<Sum>(power);
  };
  if (route.score == Route::Score::kSoftmax) score = softmax(score);
  if (route.score == Route::Score::kSigmoid) score = 1 / (1 + expf(-score));
  const bool is_chosen = column < columns && rank < route.top_k;
  if (route.weight == Route::Weight::kSoftmax) score = softmax(is_chosen ? score : -INFINITY);
  if (route.weight == Route::Weight::kShareOfSum) {
    score /= fmaxf(reduce_row<Sum>(is_chosen ? score : 0), route.least_sum);
  }
  auto* const weights = reinterpret_cast<float*>(route.weights.data);
  if (is_chosen) weights[std::int64_t{blockIdx.x} * route.top_k + rank] = score * route.scale;
}

}  // namespace subtile::ggml::cuda
