// Quantises x to int8, into the blocks of `quantized_x.hpp`.

#include <algorithm>

#include <subtile/core.hpp>
#include <subtile/ptx/griddepcontrol.cuh>

#include "cuda/gemm/prologue/load_step.cuh"
#include "cuda/gemm/prologue/quantized_x.hpp"
#include "cuda/runtime.hpp"

namespace subtile::cuda {
namespace {

/// A thread has one step of one token, so eight neighbours have a tile's worth and share a scale.
using Threads = Shape<1, 1, 32, kStepsInSlice>;
constexpr int kThreads = ShapeCount<Threads>::kCount;

template <class T>
__global__ void __launch_bounds__(kThreads) quantize_int8(const StageX staging) {
  // The product may start at once: it waits for this kernel before it reads x.
  ptx::griddepcontrol_launch_dependents();
  ptx::griddepcontrol_wait();
  const std::int64_t token = std::int64_t{blockIdx.x} * Threads::kW + threadIdx.x / Threads::kC;
  const int token_in_block = token % QuantizedX::kTokens;
  const int step = threadIdx.x % Threads::kC;
  const std::int64_t tiles = staging.padded_columns / Tile::kC;

  for (std::int64_t tile = blockIdx.y; tile < tiles; tile += gridDim.y) {
    const Array<T, Step::kC> stored =
        load_step<T>(staging, token, tile * Tile::kC + step * Step::kC);
    std::uint32_t largest = largest_magnitude(stored);
#pragma unroll
    for (int distance = 1; distance < Threads::kC; distance *= 2) {
      largest = max(largest, __shfl_xor_sync(~0U, largest, distance));
    }
    const float scale = scale_for(largest, 127);
    const float inverse = 1 / scale;
    Array<float, Step::kC> values;
#pragma unroll
    for (int i = 0; i < Step::kC; ++i)
      values[i] = static_cast<float>(stored[QuantizedX::column_at(i)]) * inverse;

    std::byte* const block =
        staging.target + (token / QuantizedX::kTokens * tiles + tile) * QuantizedX::kBytes;
    *reinterpret_cast<uint4*>(block + QuantizedX::step_start(token_in_block, step)) =
        bit_cast<uint4>(convert<std::int8_t>(values));
    if (step == 0) {
      reinterpret_cast<float*>(
          block + QuantizedX::kScalesStart)[QuantizedX::scale_index(token_in_block)] = scale;
    }
  }
}

auto find_kernel(Real type) {
  if (type == Real::kF32) return quantize_int8<float>;
  return type == Real::kF16 ? quantize_int8<half_t> : quantize_int8<bfloat16_t>;
}

}  // namespace

void load_quantize_int8() {
  for (const Real type : {Real::kF16, Real::kBF16, Real::kF32}) load_kernel(find_kernel(type));
}

void launch_quantize_int8(const StageX& staging, bool uses_pdl, Stream stream) {
  const dim3 grid(round_up(staging.tokens, QuantizedX::kTokens) / Threads::kW,
                  std::min(staging.padded_columns / Tile::kC, kLargestGridY));
  launch(find_kernel(staging.type), {.grid = grid, .block = kThreads, .uses_pdl = uses_pdl}, stream,
         staging);
}

}  // namespace subtile::cuda
