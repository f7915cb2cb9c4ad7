// Quantises x to 8 bits, into the blocks of `quantized_x.hpp`.

#include <algorithm>
#include <cfloat>

#include <subtile/core.hpp>
#include <subtile/ptx/griddepcontrol.cuh>

#include "cuda/gemm/prologue/quantized_x.hpp"
#include "cuda/gemm/prologue/stage_x.hpp"
#include "cuda/runtime.hpp"

namespace subtile::cuda {
namespace {

/// A thread has one step of one token, so eight neighbours have a tile's worth and share a scale.
using Threads = Shape<1, 1, 32, kStepsInSlice>;
constexpr int kThreads = ShapeCount<Threads>::kCount;

template <class T>
__device__ Array<T, Step::kC> load_step(const StageX& staging, std::int64_t token,
                                        std::int64_t first) {
  Array<T, Step::kC> values{};
  if (token >= staging.tokens) return values;
  const T* const row = reinterpret_cast<const T*>(staging.source) + token * staging.source_columns;
  if (staging.column_sources == nullptr && first + Step::kC <= staging.columns &&
      reinterpret_cast<std::uintptr_t>(row) % sizeof(uint4) == 0) {
    using Vectors = Array<Array<std::uint32_t, 4>, sizeof values / sizeof(uint4)>;
    Vectors vectors;
#pragma unroll
    for (int i = 0; i < Vectors::kElements; ++i) {
      vectors[i] =
          bit_cast<Array<std::uint32_t, 4>>(reinterpret_cast<const uint4*>(row + first)[i]);
    }
    return bit_cast<Array<T, Step::kC>>(vectors);
  }
#pragma unroll
  for (int i = 0; i < Step::kC; ++i) {
    if (first + i >= staging.columns) break;
    const std::int64_t source =
        staging.column_sources != nullptr ? staging.column_sources[first + i] : first + i;
    if (source >= 0) values[i] = row[source];
  }
  return values;
}

template <class T, class Code>
__global__ void __launch_bounds__(kThreads) quantize_x(const StageX staging) {
  constexpr float kTop = std::is_same_v<Code, std::int8_t> ? 127 : 448;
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
    Array<float, Step::kC> values;
    // Magnitudes are compared as integers, among which a NaN is the largest and so is not lost.
    std::uint32_t largest = 0;
#pragma unroll
    for (int i = 0; i < Step::kC; ++i) {
      values[i] = static_cast<float>(stored[QuantizedX::column_at(i)]);
      largest = max(largest, bit_cast<std::uint32_t>(values[i]) & 0x7fffffff);
    }
#pragma unroll
    for (int distance = 1; distance < Threads::kC; distance *= 2) {
      largest = max(largest, __shfl_xor_sync(~0U, largest, distance));
    }
    float scale = bit_cast<float>(largest) / kTop;
    if (scale < FLT_MIN) scale = FLT_MIN;  // So that its inverse is finite.
    const float inverse = 1 / scale;
#pragma unroll
    for (int i = 0; i < Step::kC; ++i) values[i] *= inverse;

    std::byte* const block =
        staging.target + (token / QuantizedX::kTokens * tiles + tile) * QuantizedX::kBytes;
    *reinterpret_cast<uint4*>(block + QuantizedX::step_start(token_in_block, step)) =
        bit_cast<uint4>(convert<Code>(values));
    if (step == 0) {
      reinterpret_cast<float*>(
          block + QuantizedX::kScalesStart)[QuantizedX::scale_index(token_in_block)] = scale;
    }
  }
}

template <class Code>
auto find_kernel(Real type) {
  if (type == Real::kF32) return quantize_x<float, Code>;
  return type == Real::kF16 ? quantize_x<half_t, Code> : quantize_x<bfloat16_t, Code>;
}

}  // namespace

void load_quantize_x() {
  for (const Real type : {Real::kF16, Real::kBF16, Real::kF32}) {
    load_kernel(find_kernel<float_e4m3_t>(type));
    load_kernel(find_kernel<std::int8_t>(type));
  }
}

void launch_quantize_x(const StageX& staging, bool is_fp8, bool uses_pdl, Stream stream) {
  const auto kernel =
      is_fp8 ? find_kernel<float_e4m3_t>(staging.type) : find_kernel<std::int8_t>(staging.type);
  const dim3 grid(round_up(staging.tokens, QuantizedX::kTokens) / Threads::kW,
                  std::min(staging.padded_columns / Tile::kC, kLargestGridY));
  launch(kernel, {.grid = grid, .block = kThreads, .uses_pdl = uses_pdl}, stream, staging);
}

}  // namespace subtile::cuda
