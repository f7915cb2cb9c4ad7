#pragma once

// The CUDA runtime's calls, with errors as exceptions.

#include <cuda_runtime_api.h>

#include <cstdint>
#include <type_traits>

#include <subtile/device.hpp>

namespace subtile::cuda {

/// Throws unless `status` is success. `action` completes "CUDA could not ...".
void check(cudaError_t status, const char* action);

inline cudaStream_t native(Stream stream) { return static_cast<cudaStream_t>(stream.handle); }

/// Whether work on the stream is being recorded in a graph.
bool is_capturing(Stream stream);

/// Makes a device's context current, and gives the caller's back at the end, even if that is none.
class DeviceScope {
 public:
  explicit DeviceScope(int device);
  ~DeviceScope();
  DeviceScope(const DeviceScope&) = delete;
  DeviceScope& operator=(const DeviceScope&) = delete;

 private:
  void* previous_context_ = nullptr;
  bool has_switched_ = false;
};

/// Frees memory from `cudaMalloc`. That may happen at any time, so it is made safe while a graph is
/// being captured, and it never throws.
void free_memory(int device, void* memory) noexcept;
/// The same for memory from `cudaMallocAsync`.
void free_memory(int device, void* memory, Stream stream) noexcept;

inline constexpr std::int64_t kLargestGridY = 65535;

struct Launch {
  dim3 grid;
  dim3 block;
  int shared_bytes = 0;
  /// Blocks of a cluster, along the grid's y.
  int cluster = 1;
  /// Programmatic dependent launch. Only for a kernel that waits for its predecessor itself.
  bool uses_pdl = false;
};

/// How a multiprocessor divides its memory between L1 and shared memory while a kernel runs. It can
/// change that only when it is idle, so kernels that are to overlap must agree.
enum class Carveout { kMostShared, kDriversChoice };

namespace untyped {
void load_kernel(const void* kernel, int block_shared_bytes, Carveout carveout);
void launch(const void* kernel, const Launch& shape, void** arguments, Stream stream);
}  // namespace untyped

/// Loads a kernel on the current device. Its first launch would otherwise do so, and may wait.
/// Unless `block_shared_bytes` is zero, its blocks may then have that much shared memory in all.
template <class... Parameters>
void load_kernel(void (*kernel)(Parameters...), int block_shared_bytes = 0,
                 Carveout carveout = Carveout::kDriversChoice) {
  untyped::load_kernel(reinterpret_cast<const void*>(kernel), block_shared_bytes, carveout);
}

/// Queues a kernel on the current device. The compiler checks the arguments against its parameters.
template <class... Parameters>
void launch(void (*kernel)(Parameters...), const Launch& shape, Stream stream,
            const std::type_identity_t<Parameters>&... arguments) {
  void* pointers[] = {const_cast<void*>(static_cast<const void*>(&arguments))...};
  untyped::launch(reinterpret_cast<const void*>(kernel), shape, pointers, stream);
}

}  // namespace subtile::cuda
