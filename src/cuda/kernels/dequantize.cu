#include "cuda/kernels/dequantize.hpp"

#include <algorithm>

#include "cuda/runtime.hpp"
#include "cuda/weight_at.hpp"

namespace subtile::cuda {
namespace {

constexpr int kThreads = 256;
constexpr int kLargestGridY = 65535;

__global__ void __launch_bounds__(kThreads)
    dequantize(const __grid_constant__ Dequantization work) {
  const Geometry& geometry = work.weights.geometry;
  const int column = blockIdx.x * kThreads + threadIdx.x;
  if (column >= geometry.columns) return;
  const int source = work.column_sources != nullptr ? work.column_sources[column] : column;
  if (source < 0) return;
  for (int row = blockIdx.y; row < geometry.rows; row += gridDim.y) {
    const float weight = weight_at(work.weights, work.table, row, column);
    const std::int64_t at = row * work.source_columns + source;
    if (work.type == Real::kF16) {
      reinterpret_cast<half_t*>(work.target)[at] = half_t(weight);
    } else if (work.type == Real::kBF16) {
      reinterpret_cast<bfloat16_t*>(work.target)[at] = bfloat16_t(weight);
    } else {
      reinterpret_cast<float*>(work.target)[at] = weight;
    }
  }
}

}  // namespace

void launch_dequantization(Dequantization work, Stream stream) {
  const Geometry& geometry = work.weights.geometry;
  const dim3 grid(divide_up(geometry.columns, kThreads), std::min(geometry.rows, kLargestGridY));
  void* arguments[] = {&work};
  launch(reinterpret_cast<const void*>(dequantize), {.grid = grid, .block = kThreads}, arguments,
         stream);
}

}  // namespace subtile::cuda
