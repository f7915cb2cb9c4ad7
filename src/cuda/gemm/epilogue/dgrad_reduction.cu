#include "cuda/gemm/epilogue/dgrad_reduction.cuh"

#include <subtile/ptx/griddepcontrol.cuh>

#include "cuda/runtime.hpp"

namespace subtile::cuda {
namespace {

constexpr int kThreads = 256;
constexpr int kSumsOfThread = 4;
/// Loads that are in flight together.
constexpr int kBatch = 8;

__global__ void __launch_bounds__(kThreads) reduce_dgrad(const DgradReduction reduction) {
  // The next product may fetch its weights at once: it waits for this kernel before all else.
  ptx::griddepcontrol_launch_dependents();
  const PartialSums& sums = reduction.sums;
  const int place = (blockIdx.x * kThreads + threadIdx.x) * kSumsOfThread;
  int columns[kSumsOfThread];
#pragma unroll
  for (int i = 0; i < kSumsOfThread; ++i) {
    const int column = PartialSums::column_at(place + i);
    columns[i] = column < reduction.columns ? column : -1;
    if (columns[i] >= 0 && reduction.column_sources != nullptr)
      columns[i] = reduction.column_sources[column];
  }
  ptx::griddepcontrol_wait();
  if (place >= sums.padded_columns) return;

#pragma unroll 1
  for (int token = blockIdx.y; token < sums.tokens; token += gridDim.y) {
    float total[kSumsOfThread] = {};
#pragma unroll 1
    for (int first = 0; first < sums.split_k; first += kBatch) {
      float4 parts[kBatch] = {};
#pragma unroll
      for (int i = 0; i < kBatch; ++i) {
        if (first + i < sums.split_k)
          parts[i] = __ldcg(reinterpret_cast<const float4*>(sums.row(first + i, token) + place));
      }
#pragma unroll
      for (const float4& part : parts) {
        total[0] += part.x;
        total[1] += part.y;
        total[2] += part.z;
        total[3] += part.w;
      }
    }
#pragma unroll
    for (int i = 0; i < kSumsOfThread; ++i) {
      if (columns[i] < 0) continue;
      if (reduction.bias.values != nullptr) total[i] += reduction.bias.at(0, columns[i]);
      total[i] += reduction.residual.at(reduction.first_token + token, columns[i]);
    }
#pragma unroll
    for (int i = 0; i < kSumsOfThread; ++i) {
      if (columns[i] >= 0)
        reduction.store.write(reduction.first_token + token, columns[i], total[i]);
    }
  }
}

}  // namespace

void load_dgrad_reduction() { load_kernel(reduce_dgrad); }

void launch_dgrad_reduction(const DgradReduction& reduction, bool uses_pdl, Stream stream) {
  // About as many blocks as a large card holds at once.
  constexpr int kEnoughBlocks = 512;
  const int across = divide_up(reduction.sums.padded_columns, kThreads * kSumsOfThread);
  const int rounds = divide_up(reduction.sums.tokens, divide_up(kEnoughBlocks, across));
  const dim3 grid(across, divide_up(reduction.sums.tokens, rounds));
  launch(reduce_dgrad, {.grid = grid, .block = kThreads, .uses_pdl = uses_pdl}, stream, reduction);
}

}  // namespace subtile::cuda
