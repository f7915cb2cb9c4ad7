#include "cuda/runtime.hpp"

#include <array>

#include "base/fail.hpp"

namespace subtile::cuda {

void check(cudaError_t status, const char* action) {
  if (status == cudaSuccess) return;
  cudaGetLastError();  // It is reported here, so the caller's own next check must not find it.
  fail("CUDA could not {}: {}", action, cudaGetErrorString(status));
}

DeviceScope::DeviceScope(int device) : device_(device) {
  check(cudaGetDevice(&previous_), "find the current device");
  if (previous_ != device_) check(cudaSetDevice(device_), "select the device");
}

DeviceScope::~DeviceScope() {
  if (previous_ != device_) cudaSetDevice(previous_);
}

void launch(const void* kernel, const Launch& shape, void** arguments, Stream stream) {
  std::array<cudaLaunchAttribute, 2> attributes{};
  unsigned count = 0;
  if (shape.cluster > 1) {
    attributes[count].id = cudaLaunchAttributeClusterDimension;
    attributes[count++].val.clusterDim = {1, static_cast<unsigned>(shape.cluster), 1};
  }
  if (shape.is_overlapped) {
    attributes[count].id = cudaLaunchAttributeProgrammaticStreamSerialization;
    attributes[count++].val.programmaticStreamSerializationAllowed = 1;
  }
  const cudaLaunchConfig_t config{
      shape.grid,     shape.block,       static_cast<std::size_t>(shape.shared_bytes),
      native(stream), attributes.data(), count};
  check(cudaLaunchKernelExC(&config, kernel, arguments), "launch a kernel");
}

}  // namespace subtile::cuda
