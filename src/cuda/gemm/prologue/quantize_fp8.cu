// Quantises x to E4M3 with one scale for each token, in `fp8_column_at`'s order of columns.

#include <algorithm>
#include <cfloat>

#include <subtile/core.hpp>
#include <subtile/ptx/griddepcontrol.cuh>

#include "cuda/dequant/fp8_decoder.hpp"
#include "cuda/gemm/prologue/load_step.cuh"
#include "cuda/runtime.hpp"

namespace subtile::cuda {
namespace {

constexpr int kThreads = 256;
constexpr int kWarps = kThreads / kWarpSize;

/// A block takes a token, and reads it a second time from L1.
template <class T>
__global__ void __launch_bounds__(kThreads) quantize_fp8(const StageX staging) {
  __shared__ std::uint32_t of_warp[kWarps];
  // The product may start at once: it waits for this kernel before it reads x.
  ptx::griddepcontrol_launch_dependents();
  ptx::griddepcontrol_wait();
  const std::int64_t token = blockIdx.x;
  const int start = threadIdx.x * Step::kC;
  constexpr int kStride = kThreads * Step::kC;

  std::uint32_t largest = 0;
#pragma unroll 2
  for (int first = start; first < staging.columns; first += kStride)
    largest = max(largest, largest_magnitude(load_step<T>(staging, token, first)));
  largest = __reduce_max_sync(~0U, largest);
  if (threadIdx.x % kWarpSize == 0) of_warp[threadIdx.x / kWarpSize] = largest;
  __syncthreads();
  const float scale = scale_for(__reduce_max_sync(~0U, of_warp[threadIdx.x % kWarps]), 448);
  if (threadIdx.x == 0) staging.token_scales[token] = scale;

  const float inverse = 1 / scale;
#pragma unroll 2
  for (int first = start; first < staging.padded_columns; first += kStride) {
    const Array<T, Step::kC> stored = load_step<T>(staging, token, first);
    Array<float, Step::kC> values;
#pragma unroll
    for (int i = 0; i < Step::kC; ++i)
      values[i] = static_cast<float>(stored[fp8_column_at(i)]) * inverse;
    *reinterpret_cast<uint4*>(staging.target + token * staging.padded_columns + first) =
        bit_cast<uint4>(convert<float_e4m3_t>(values));
  }
}

auto find_kernel(Real type) {
  if (type == Real::kF32) return quantize_fp8<float>;
  return type == Real::kF16 ? quantize_fp8<half_t> : quantize_fp8<bfloat16_t>;
}

}  // namespace

void load_quantize_fp8() {
  for (const Real type : {Real::kF16, Real::kBF16, Real::kF32}) load_kernel(find_kernel(type));
}

void launch_quantize_fp8(const StageX& staging, bool uses_pdl, Stream stream) {
  launch(find_kernel(staging.type),
         {.grid = dim3(staging.tokens), .block = kThreads, .uses_pdl = uses_pdl}, stream, staging);
}

}  // namespace subtile::cuda
