#include "cuda/kernels/dequantize.hpp"

#include <algorithm>

#include "cuda/kernels/reals.cuh"
#include "cuda/runtime.hpp"
#include "cuda/weight_at.hpp"

namespace subtile::cuda {
namespace {

constexpr int kThreads = 256;

__global__ void __launch_bounds__(kThreads)
    dequantize(const __grid_constant__ Dequantization work) {
  const Geometry& geometry = work.weights.geometry;
  const int column = blockIdx.x * kThreads + threadIdx.x;
  if (column >= geometry.columns) return;
  const int source = work.column_sources != nullptr ? work.column_sources[column] : column;
  if (source < 0) return;
  for (int row = blockIdx.y; row < geometry.rows; row += gridDim.y) {
    const float weight = weight_at(work.weights, work.table, row, column);
    store_real(work.target, work.type, row * work.source_columns + source, weight);
  }
}

}  // namespace

void launch_dequantization(Dequantization work, Stream stream) {
  const Geometry& geometry = work.weights.geometry;
  const dim3 grid(divide_up(geometry.columns, kThreads),
                  std::min<std::int64_t>(geometry.rows, kLargestGridY));
  void* arguments[] = {&work};
  launch(reinterpret_cast<const void*>(dequantize), {.grid = grid, .block = kThreads}, arguments,
         stream);
}

}  // namespace subtile::cuda
