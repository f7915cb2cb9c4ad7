#pragma once

#include <cuda_runtime.h>

#include <cstdint>

#include "cuda/runtime.hpp"

namespace subtile::cuda::copying {

inline constexpr int kThreads = 256;

__device__ inline long thread_index() { return long{blockIdx.x} * kThreads + threadIdx.x; }
__device__ inline long thread_count() { return long{gridDim.x} * kThreads; }

/// Launches `blocks` thread blocks of `kThreads` on the current device.
template <class... Parameters, class... Arguments>
void start(void (*kernel)(Parameters...), std::int64_t blocks, int shared_bytes, Stream stream,
           const Arguments&... arguments) {
  const cudaLaunchConfig_t config{dim3(blocks), dim3(kThreads),
                                  static_cast<std::size_t>(shared_bytes), native(stream)};
  check(cudaLaunchKernelEx(&config, kernel, arguments...), "launch a kernel");
}

}  // namespace subtile::cuda::copying
