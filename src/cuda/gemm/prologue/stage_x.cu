#include "cuda/gemm/prologue/stage_x.hpp"

#include <algorithm>

#include <subtile/core.hpp>
#include <subtile/ptx/griddepcontrol.cuh>

#include "base/arithmetic.hpp"
#include "cuda/dequant/bf16x3.hpp"
#include "cuda/gemm/prologue/run_sums.hpp"
#include "cuda/runtime.hpp"

namespace subtile::cuda {
namespace {

constexpr int kThreads = 256;
constexpr int kColumnsOfThread = 4;
constexpr int kBlockColumns = kThreads * kColumnsOfThread;

/// The power of two that a token of f32 is multiplied by. The mainloop sums x times unscaled codes,
/// which for a huge x could overflow although the result fits, and the bf16 parts of a tiny x would
/// be subnormal. The whole block calls this together.
__device__ float gain_of_token(const float* row, std::int64_t columns) {
  float largest = 0;
#pragma unroll 16
  for (std::int64_t column = threadIdx.x; column < columns; column += kThreads)
    largest = fmaxf(largest, fabsf(row[column]));
  const bool is_huge = __syncthreads_or(largest > 0x1p90F) != 0;
  const bool is_tiny = __syncthreads_and(largest < 0x1p-90F) != 0;
  return is_huge ? 0x1p-32F : is_tiny ? 0x1p32F : 1;
}

/// The columns of x that a thread's columns of the target come from, or −1 for zeros.
__device__ Array<int, kColumnsOfThread> find_sources(const StageX& staging, int first) {
  Array<int, kColumnsOfThread> sources;
#pragma unroll
  for (int i = 0; i < kColumnsOfThread; ++i) {
    sources[i] = first + i < staging.columns ? first + i : -1;
    if (sources[i] >= 0 && staging.column_sources != nullptr)
      sources[i] = staging.column_sources[first + i];
  }
  return sources;
}

template <class T>
__device__ void write_columns(const StageX& staging, std::int64_t token, int first,
                              const Array<T, kColumnsOfThread>& values, float gain) {
  using Vector = Array<bfloat16_t, kColumnsOfThread>;
  const auto target = [&](int part) {
    const std::int64_t at = (part * staging.tokens + token) * staging.padded_columns + first;
    return reinterpret_cast<Vector*>(staging.target) + at / kColumnsOfThread;
  };
  if (staging.is_bf16x3) {
    Vector parts[kBf16Parts];
#pragma unroll
    for (int i = 0; i < kColumnsOfThread * kBf16Parts; ++i) {
      parts[i % kBf16Parts][i / kBf16Parts] =
          split_bf16x3(values[i / kBf16Parts] * gain)[i % kBf16Parts];
    }
#pragma unroll
    for (int part = 0; part < kBf16Parts; ++part) *target(part) = parts[part];
  } else if constexpr (sizeof(T) == 2) {
    *target(0) = bit_cast<Vector>(values);
  }
}

/// A warp has one tile's columns, and calls this together.
template <class T>
__device__ void write_run_sums(const StageX& staging, std::int64_t token, int first,
                               const Array<T, kColumnsOfThread>& values, float gain) {
  static_assert(kWarpSize * kColumnsOfThread == Tile::kC);
  float sum = 0;
#pragma unroll
  for (int i = 0; i < kColumnsOfThread; ++i) sum += values[i] * gain;
  for (int lanes = 1; lanes * kColumnsOfThread < staging.run_columns; lanes *= 2)
    sum += __shfl_xor_sync(~0U, sum, lanes);
  if (first % staging.run_columns != 0) return;
  std::byte* const block =
      staging.run_sums + RunSums::start(token, first / Tile::kC, staging.padded_columns / Tile::kC);
  reinterpret_cast<float*>(
      block)[RunSums::index(first % Tile::kC / staging.run_columns, token % RunSums::kTokens)] =
      sum;
}

template <class T>
__global__ void __launch_bounds__(kThreads) stage_x(const StageX staging) {
  // The product may start at once: it waits for this kernel before it reads x.
  if (staging.token_rows == nullptr) ptx::griddepcontrol_launch_dependents();
  const int start = (blockIdx.x * kThreads + threadIdx.x) * kColumnsOfThread;
  const auto first_sources = find_sources(staging, start);
  ptx::griddepcontrol_wait();
  // After a sort it starts only now, so that it can read its token ranges and load weights at once.
  ptx::griddepcontrol_launch_dependents();

  for (std::int64_t token = blockIdx.y; token < staging.tokens; token += gridDim.y) {
    const std::int64_t source_row =
        staging.token_rows != nullptr ? staging.token_rows[token] / staging.repeats : token;
    const T* const row =
        reinterpret_cast<const T*>(staging.source) + source_row * staging.source_columns;
    float gain = 1;
    if constexpr (sizeof(T) == 4) {
      gain = gain_of_token(row, staging.source_columns);
      if (start == 0) staging.token_scales[token] = 1 / gain;
    }
    for (int first = start; first < staging.padded_columns; first += gridDim.x * kBlockColumns) {
      const auto sources = first == start ? first_sources : find_sources(staging, first);
      Array<T, kColumnsOfThread> values;
#pragma unroll
      for (int i = 0; i < kColumnsOfThread; ++i) values[i] = sources[i] < 0 ? T{} : row[sources[i]];
      write_columns(staging, token, first, values, gain);
      if (staging.run_sums != nullptr) write_run_sums(staging, token, first, values, gain);
    }
  }
}

}  // namespace

void load_stage_x() {
  for (const auto kernel : {stage_x<float>, stage_x<half_t>}) load_kernel(kernel);
}

void launch_stage_x(const StageX& staging, bool uses_pdl, Stream stream) {
  // Each block of an f32 token reads all of it, which pays only while the card would be idle.
  constexpr int kEnoughBlocks = 256;
  const bool is_f32 = staging.type == Real::kF32;
  std::int64_t across = divide_up(staging.padded_columns, kBlockColumns);
  if (is_f32) across = std::min<std::int64_t>(across, divide_up(kEnoughBlocks, staging.tokens));
  // A bf16 x is never split, and is only moved, so the f16 kernel serves it too.
  launch(is_f32 ? stage_x<float> : stage_x<half_t>,
         {.grid = dim3(across, std::min(staging.tokens, kLargestGridY)),
          .block = kThreads,
          .uses_pdl = uses_pdl},
         stream, staging);
}

}  // namespace subtile::cuda
