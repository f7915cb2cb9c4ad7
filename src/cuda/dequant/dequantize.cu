#include "cuda/dequant/dequantize.hpp"

#include <algorithm>

#include "cuda/layout/weight_at.hpp"
#include "cuda/reals.cuh"
#include "cuda/runtime.hpp"

namespace subtile::cuda {
namespace {

constexpr int kThreads = 256;

/// The matrix's row for a row of the target, or −1 if it has none.
__device__ int source_row(const Dequantization& work, std::int64_t row) {
  const auto& [indices, index_bytes, first_row, zeroes_others] = work.gather;
  if (indices == nullptr) return static_cast<int>(row);
  const std::int64_t index = index_bytes == 4 ? static_cast<const std::int32_t*>(indices)[row]
                                              : static_cast<const std::int64_t*>(indices)[row];
  return index >= first_row && index < first_row + work.geometry.rows
             ? static_cast<int>(index - first_row)
             : -1;
}

__global__ void __launch_bounds__(kThreads)
    dequantize(const __grid_constant__ Dequantization work) {
  const int column = blockIdx.x * kThreads + threadIdx.x;
  if (column >= work.geometry.columns) return;
  const int place = work.column_sources != nullptr ? work.column_sources[column] : column;
  if (place < 0) return;
  for (std::int64_t row = blockIdx.y; row < work.rows; row += gridDim.y) {
    const int source = source_row(work, row);
    if (source < 0 && !work.gather.zeroes_others) continue;
    const float weight =
        source < 0 ? 0 : weight_at(work.geometry, work.weights, work.table, source, column);
    store_real(work.target, work.type, row * work.source_columns + place, weight);
  }
}

}  // namespace

void load_dequantization() { load_kernel(dequantize); }

void launch_dequantization(const Dequantization& work, Stream stream) {
  const dim3 grid(divide_up(work.geometry.columns, kThreads), std::min(work.rows, kLargestGridY));
  launch(dequantize, {.grid = grid, .block = kThreads}, stream, work);
}

}  // namespace subtile::cuda
