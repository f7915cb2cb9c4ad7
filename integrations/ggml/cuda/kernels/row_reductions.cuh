#pragma once

// Kernels that reduce rows of any length, without holding them in registers.

#include "ggml/cuda/kernels/row.cuh"
#include "ggml/cuda/pass/step.hpp"

namespace subtile::ggml::cuda {

inline constexpr int kMostRowThreads = 512;

/// ALiBi's slope: a geometric series over the first power of two of heads, and the terms between
/// its own for the rest.
__device__ inline float alibi_slope(float max_bias, unsigned head, unsigned heads) {
  const unsigned power = 1U << (31 - __clz(heads));
  const float steps = head < power ? head + 1 : head - power + 0.5F;
  return exp2f(-max_bias * steps / power);
}

/// One block for each row, which it reads three times. It has hardly left L1 by then.
__global__ void __launch_bounds__(kMostRowThreads)
    softmax_rows(const __grid_constant__ Softmax softmax) {
  ptx::griddepcontrol_launch_dependents();
  const auto columns = static_cast<unsigned>(softmax.x.ne[0]);
  const RowIndex index = unravel_row(blockIdx.x, softmax.x);
  const Row y(softmax.y, index), x(softmax.x, index), mask(softmax.mask, index);
  const float slope = alibi_slope(softmax.max_bias, index.i2, softmax.x.ne[2]);
  const auto logit = [&](unsigned column) {
    return x.at<float>(column) * softmax.scale + (softmax.mask ? slope * mask.load(column) : 0);
  };
  ptx::griddepcontrol_wait();

  const float sink = softmax.sinks ? Row(softmax.sinks, {}).at<float>(index.i2) : -INFINITY;
  float largest = sink;
  for (unsigned column = threadIdx.x; column < columns; column += blockDim.x) {
    largest = fmaxf(largest, logit(column));
  }
  largest = reduce_row<Max>(largest);
  float sum = threadIdx.x == 0 ? expf(sink - largest) : 0;
  for (unsigned column = threadIdx.x; column < columns; column += blockDim.x) {
    sum += expf(logit(column) - largest);
  }
  const float inverse = 1 / reduce_row<Sum>(sum);
  for (unsigned column = threadIdx.x; column < columns; column += blockDim.x) {
    y.store(column, expf(logit(column) - largest) * inverse);
  }
}

/// One block for each row.
__global__ void __launch_bounds__(kMostRowThreads) sum_rows(const __grid_constant__ SumRows step) {
  ptx::griddepcontrol_launch_dependents();
  const RowIndex index = unravel_row(blockIdx.x, step.x);
  const Row x(step.x, index);
  ptx::griddepcontrol_wait();
  float sum = 0;
  for (unsigned column = threadIdx.x; column < step.x.ne[0]; column += blockDim.x) {
    sum += x.at<float>(column);
  }
  sum = reduce_row<Sum>(sum);
  if (threadIdx.x == 0) Row(step.y, index).store(0, sum);
}

/// One block for each row.
__global__ void __launch_bounds__(kMostRowThreads)
    scale_rows(const __grid_constant__ ScaleRows step) {
  ptx::griddepcontrol_launch_dependents();
  const auto columns = static_cast<unsigned>(step.x.ne[0]);
  const RowIndex index = unravel_row(blockIdx.x, step.x);
  const Row x(step.x, index), y(step.y, index);
  const auto for_each_value = [&](auto visit) {
    for (unsigned start = threadIdx.x; start < columns; start += 4 * blockDim.x) {
      Vec4 values;  // All four loads are in flight before the first is used.
#pragma unroll
      for (int i = 0; i < 4; ++i) values[i] = x.load(min(start + i * blockDim.x, columns - 1));
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        if (start + i * blockDim.x < columns) visit(start + i * blockDim.x, values[i]);
      }
    }
  };
  ptx::griddepcontrol_wait();

  float largest = 0x1p-100F;
  for_each_value([&](unsigned, float value) { largest = fmaxf(largest, fabsf(value)); });
  // The largest comes to lie between 2^14 and 2^15.
  constexpr std::uint32_t kExponent = 0x7F800000;
  const float scale =
      bit_cast<float>(bit_cast<std::uint32_t>(reduce_row<Max>(largest)) & kExponent) * 0x1p-14F;
  const float inverse = 1 / scale;
  for_each_value(
      [&](unsigned column, float value) { y.at<half_t>(column) = half_t(value * inverse); });
  if (threadIdx.x == 0) Row(step.scales, index).at<float>(0) = scale;
}

}  // namespace subtile::ggml::cuda
