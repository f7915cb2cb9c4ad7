#pragma once

// Runs attention on the current card. Only `load_kernels` may wait or allocate, so the rest can be
// captured in a CUDA graph. The same problem and plan give the same bits on every run.

#include <cuda_runtime_api.h>

#include "plan.hpp"
#include "problem.hpp"

namespace subtile::attention {

/// Readies the kernels for the current card, and describes it. Call it once for each card.
cudaError_t load_kernels(DeviceProperties& device);

/// Notes which cells each tile of queries sees, so that prompts skip the others without reading the
/// mask. Call it before `launch` if `mask_summary_bytes` is not 0, even if there is no mask. One
/// summary serves all problems with the same mask and the same counts of tokens, cells, heads and
/// KV heads: a model's layers.
cudaError_t summarize_mask(const Problem& problem, void* summary, cudaStream_t stream);

struct LaunchOptions {
  const void* mask_summary = nullptr;
  void* workspace = nullptr;
  /// Programmatic dependent launch, only if `can_overlap`. The kernel then reads the mask and the
  /// sinks before it waits for the stream's previous kernel, so no kernel that it can overlap may
  /// write them.
  bool overlap = false;
  cudaStream_t stream = nullptr;
};

cudaError_t launch(const Problem& problem, const Plan& plan, const LaunchOptions& options);

}  // namespace subtile::attention
