#pragma once

// CUDA's runtime with exceptions and owners.

#include <cuda_runtime_api.h>

#include <memory>
#include <stdexcept>
#include <string>
#include <type_traits>

namespace subtile::ggml::cuda {

struct CudaError : std::runtime_error {
  CudaError(cudaError_t cause, const char* action)
      : std::runtime_error(std::string("CUDA could not ") + action + ": " +
                           cudaGetErrorString(cause)),
        status(cause) {}

  cudaError_t status;
};

inline void check(cudaError_t status, const char* action) {
  if (status == cudaSuccess) return;
  cudaGetLastError();  // It is reported here, so the next check must not find it again.
  throw CudaError(status, action);
}

template <auto Destroy>
struct Destroyer {
  template <class Handle>
  void operator()(Handle handle) const {
    Destroy(handle);
  }
};

/// A handle of the runtime's that `Destroy` ends.
template <class Handle, auto Destroy>
using Owned = std::unique_ptr<std::remove_pointer_t<Handle>, Destroyer<Destroy>>;

using DeviceMemory = Owned<std::byte*, cudaFree>;
using PinnedMemory = Owned<std::byte*, cudaFreeHost>;
using Event = Owned<cudaEvent_t, cudaEventDestroy>;

// These three are for the current card.

inline DeviceMemory allocate(std::size_t bytes) {
  void* memory = nullptr;
  check(cudaMalloc(&memory, bytes), ("allocate " + std::to_string(bytes) + " bytes").c_str());
  return DeviceMemory(static_cast<std::byte*>(memory));
}

inline PinnedMemory allocate_pinned(std::size_t bytes) {
  void* memory = nullptr;
  check(cudaHostAlloc(&memory, bytes, cudaHostAllocPortable), "pin the host's memory");
  return PinnedMemory(static_cast<std::byte*>(memory));
}

inline Event make_event() {
  cudaEvent_t event = nullptr;
  check(cudaEventCreateWithFlags(&event, cudaEventDisableTiming), "create an event");
  return Event(event);
}

inline void copy_async(void* target, const void* source, std::size_t bytes, cudaStream_t stream) {
  check(cudaMemcpyAsync(target, source, bytes, cudaMemcpyDefault, stream), "copy memory");
}

inline void wait_for(cudaStream_t stream) {
  check(cudaStreamSynchronize(stream), "finish the queued work");
}

}  // namespace subtile::ggml::cuda
