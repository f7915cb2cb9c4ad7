#pragma once

#include <cuda_runtime.h>

#include <cstdint>
#include <type_traits>

#include "cuda/runtime.hpp"

namespace subtile::cuda::copying {

inline constexpr int kThreads = 256;

__device__ inline long thread_index() { return long{blockIdx.x} * kThreads + threadIdx.x; }
__device__ inline long thread_count() { return long{gridDim.x} * kThreads; }

/// Launches `blocks` thread blocks of `kThreads` on the current device.
template <class... Parameters>
void start(void (*kernel)(Parameters...), std::int64_t blocks, int shared_bytes, Stream stream,
           const std::type_identity_t<Parameters>&... arguments) {
  launch(kernel, {.grid = dim3(blocks), .block = kThreads, .shared_bytes = shared_bytes}, stream,
         arguments...);
}

}  // namespace subtile::cuda::copying
