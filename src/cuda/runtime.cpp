#include "cuda/runtime.hpp"

#include <cuda.h>

#include <array>
#include <exception>
#include <string>

#include "base/fail.hpp"
#include "runtime/out_of_memory.hpp"

namespace subtile::cuda {
namespace {

template <class Function>
Function find_in_driver(const char* name) {
  void* entry = nullptr;
#if CUDART_VERSION >= 12050
  check(cudaGetDriverEntryPointByVersion(name, &entry, 12000, cudaEnableDefault),
        "open the driver");
#else
  check(cudaGetDriverEntryPoint(name, &entry, cudaEnableDefault), "open the driver");
#endif
  if (entry == nullptr) fail("the CUDA driver has no {}", name);
  return reinterpret_cast<Function>(entry);
}

struct ContextCalls {
  decltype(&cuCtxGetCurrent) get = find_in_driver<decltype(get)>("cuCtxGetCurrent");
  decltype(&cuCtxSetCurrent) set = find_in_driver<decltype(set)>("cuCtxSetCurrent");
};

const ContextCalls& context_calls() {
  static const ContextCalls kCalls;
  return kCalls;
}

template <class Release>
void release_on(int device, Release release) noexcept {
  try {
    const DeviceScope scope(device);
    release();
  } catch (const std::exception&) {
    return;  // The context has failed or the process is ending, and the memory goes with it.
  }
}

}  // namespace

void check(cudaError_t status, const char* action) {
  if (status == cudaSuccess) return;
  cudaGetLastError();  // It is reported here, so the caller's own next check must not find it.
  const std::string message =
      fmt::format("CUDA could not {}: {}", action, cudaGetErrorString(status));
  if (status == cudaErrorMemoryAllocation) throw OutOfMemory(message);
  throw Error(message);
}

// A thread that never chose a device is said to be on the first, but has no context. The driver's
// calls need one, and `cudaSetDevice` could give the choice back only by making one there.
DeviceScope::DeviceScope(int device) {
  int current = 0;
  check(cudaGetDevice(&current), "find the current device");
  CUcontext context = nullptr;
  context_calls().get(&context);
  if (context != nullptr && current == device) return;
  check(cudaSetDevice(device), "select the device");
  previous_context_ = context;
  has_switched_ = true;
}

// NOLINTNEXTLINE(bugprone-exception-escape): the constructor has already found the calls
DeviceScope::~DeviceScope() {
  if (has_switched_) context_calls().set(static_cast<CUcontext>(previous_context_));
}

void free_memory(int device, void* memory) noexcept {
  release_on(device, [&] {
    cudaStreamCaptureMode mode = cudaStreamCaptureModeRelaxed;
    cudaThreadExchangeStreamCaptureMode(&mode);
    cudaFree(memory);
    cudaThreadExchangeStreamCaptureMode(&mode);
  });
}

void free_memory(int device, void* memory, Stream stream) noexcept {
  release_on(device, [&] { cudaFreeAsync(memory, native(stream)); });
}

bool is_capturing(Stream stream) {
  if (stream.handle == nullptr) return false;
  cudaStreamCaptureStatus status = cudaStreamCaptureStatusNone;
  check(cudaStreamIsCapturing(native(stream), &status), "examine a stream");
  return status != cudaStreamCaptureStatusNone;
}

void untyped::load_kernel(const void* kernel, int block_shared_bytes, Carveout carveout) {
  cudaFuncAttributes attributes;
  check(cudaFuncGetAttributes(&attributes, kernel), "load a kernel");
  if (carveout == Carveout::kMostShared) {
    check(cudaFuncSetAttribute(kernel, cudaFuncAttributePreferredSharedMemoryCarveout,
                               cudaSharedmemCarveoutMaxShared),
          "reserve shared memory");
  }
  if (block_shared_bytes == 0) return;
  check(cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize,
                             block_shared_bytes - static_cast<int>(attributes.sharedSizeBytes)),
        "reserve shared memory");
}

void untyped::launch(const void* kernel, const Launch& shape, void** arguments, Stream stream) {
  std::array<cudaLaunchAttribute, 2> attributes{};
  unsigned count = 0;
  if (shape.cluster > 1) {
    attributes[count].id = cudaLaunchAttributeClusterDimension;
    attributes[count++].val.clusterDim = {1, static_cast<unsigned>(shape.cluster), 1};
  }
  if (shape.uses_pdl) {
    attributes[count].id = cudaLaunchAttributeProgrammaticStreamSerialization;
    attributes[count++].val.programmaticStreamSerializationAllowed = 1;
  }
  const cudaLaunchConfig_t config{
      shape.grid,     shape.block,       static_cast<std::size_t>(shape.shared_bytes),
      native(stream), attributes.data(), count};
  check(cudaLaunchKernelExC(&config, kernel, arguments), "launch a kernel");
}

}  // namespace subtile::cuda
