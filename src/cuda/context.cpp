#include "cuda/context.hpp"

#include "cuda/dequant/dequantize.hpp"
#include "cuda/launcher.hpp"
#include "cuda/peak.hpp"
#include "cuda/runtime.hpp"

namespace subtile::cuda {
namespace {

/// No call reports this. Among the cards with less shared memory, GeForce ones have half as many.
int tensor_fmas_per_clock(int major, int minor) {
  if (major == 9) return 2048;
  return major == 10 || (major == 8 && minor == 0) ? 1024 : 512;
}

DeviceProperties query_properties(int index) {
  const auto attribute = [&](cudaDeviceAttr name) {
    int value = 0;
    check(cudaDeviceGetAttribute(&value, name, index), "describe a device");
    return value;
  };
  const CodeLevel code = find_code_level();
  // Clock rates come in kHz, and memory moves its bus's width twice in each of its clocks.
  return {
      .multiprocessors = attribute(cudaDevAttrMultiProcessorCount),
      .shared_bytes = attribute(cudaDevAttrMaxSharedMemoryPerMultiprocessor),
      .block_shared_bytes = attribute(cudaDevAttrMaxSharedMemoryPerBlockOptin),
      .most_threads = attribute(cudaDevAttrMaxThreadsPerMultiProcessor),
      .cache_bytes = attribute(cudaDevAttrL2CacheSize),
      .clocks_per_microsecond = attribute(cudaDevAttrClockRate) / 1e3,
      .bytes_per_microsecond = attribute(cudaDevAttrMemoryClockRate) / 1e3 * 2 *
                               attribute(cudaDevAttrGlobalMemoryBusWidth) / 8,
      .tensor_fmas_per_clock = tensor_fmas_per_clock(attribute(cudaDevAttrComputeCapabilityMajor),
                                                     attribute(cudaDevAttrComputeCapabilityMinor)),
      .has_clusters = code.architecture >= 90,
      .has_wgmma = code.has_wgmma};
}

}  // namespace

Context::Context(Backend& backend, int index) : backend_(backend), index_(index) {
  const DeviceScope scope(index);
  properties_ = query_properties(index);
  load_shared_kernels(properties_);
  load_dequantization();
}

void Context::load_kernels(int decoder, bool is_transposed) {
  std::call_once(loaded_[decoder][is_transposed ? 1 : 0], [&] {
    const DeviceScope scope(index_);
    load_decoder_kernels(decoder, is_transposed, properties_);
  });
}

}  // namespace subtile::cuda
