#include "cuda/gemm/epilogue/finish.hpp"

#include <algorithm>

#include <subtile/ptx/griddepcontrol.cuh>

#include "cuda/gemm/epilogue/glu.cuh"
#include "cuda/gemm/epilogue/residual.cuh"
#include "cuda/gemm/epilogue/store.cuh"
#include "cuda/runtime.hpp"

namespace subtile::cuda {
namespace {

constexpr int kThreads = 256;
/// Rows of sums whose loads a thread has in flight together.
constexpr int kBatch = 4;

/// As in `Finishing`.
struct FinishArguments {
  const float* sums;
  std::int64_t rows;
  std::int64_t width;
  Glu glu;
  const float* routing_weights;
  int top_k;
  AddResidual residual;
  Store store;
};

__global__ void __launch_bounds__(kThreads) finish(const FinishArguments arguments) {
  ptx::griddepcontrol_wait();
  ptx::griddepcontrol_launch_dependents();
  const std::int64_t column = std::int64_t{blockIdx.x} * kThreads + threadIdx.x;
  if (column >= arguments.width) return;
  const auto result = [&](std::int64_t row) {
    const float* const sums =
        arguments.sums + (row << arguments.glu.is_on) * arguments.width + column;
    const float first = __ldcs(sums);
    return arguments.glu.is_on ? arguments.glu.activation(first) * __ldcs(sums + arguments.width)
                               : first;
  };
  const auto write = [&](std::int64_t row, float value) {
    arguments.store.write(row, column, value + arguments.residual.at(row, column));
  };

  if (arguments.routing_weights == nullptr) {
#pragma unroll kBatch
    for (std::int64_t row = blockIdx.y; row < arguments.rows; row += gridDim.y)
      write(row, result(row));
    return;
  }
  for (std::int64_t row = blockIdx.y; row < arguments.rows; row += gridDim.y) {
    const std::int64_t first = row * arguments.top_k;
    float total = 0;
#pragma unroll kBatch
    for (int i = 0; i < arguments.top_k; ++i)
      total += arguments.routing_weights[first + i] * result(first + i);
    write(row, total);
  }
}

}  // namespace

GateCurve curve_of(Gate gate) {
  return gate == Gate::kGelu ? kGeluCurve : gate == Gate::kGeluTanh ? kGeluTanhCurve : kSiluCurve;
}

void load_finish() { load_kernel(finish); }

void launch_finish(const Finishing& finishing, bool uses_pdl) {
  const Region* const weights = finishing.routing_weights;
  const std::int64_t row_blocks =
      weights != nullptr ? finishing.rows : divide_up(finishing.rows, kBatch);
  const dim3 grid(divide_up(finishing.width, kThreads), std::min(row_blocks, kLargestGridY));
  launch(
      finish, {.grid = grid, .block = kThreads, .uses_pdl = uses_pdl}, finishing.stream,
      {.sums = reinterpret_cast<const float*>(finishing.sums.address()),
       .rows = finishing.rows,
       .width = finishing.width,
       .glu = {finishing.gate != Gate::kNone, curve_of(finishing.gate)},
       .routing_weights =
           weights != nullptr ? reinterpret_cast<const float*>(weights->address()) : nullptr,
       .top_k = static_cast<int>(finishing.top_k),
       .residual = AddResidual::of(finishing.residual, finishing.width),
       .store = {.y = finishing.y.address(), .type = finishing.output, .stride = finishing.width}});
}

}  // namespace subtile::cuda
