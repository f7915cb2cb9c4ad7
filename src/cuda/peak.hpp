#pragma once

// Kernels that do nothing but read or multiply, to measure a card's limits.

#include <cstddef>
#include <cstdint>

#include <subtile/device.hpp>

#include "cuda/device_properties.hpp"

namespace subtile::cuda {

/// Reads `bytes`, a multiple of 64 KiB, and may overwrite the first few.
void launch_read(std::byte* data, std::int64_t bytes, Stream stream);

/// Keeps the tensor cores busy with varied f16 values and returns the operations that it queued.
/// It may overwrite the first bytes of `sink`.
double launch_multiply(const DeviceProperties& device, bool uses_wgmma, std::byte* sink,
                       Stream stream);

/// The architecture that the current device's kernels were compiled for, such as 90, and whether
/// that was with `wgmma`. Fails if the library has no code that the device can run.
struct CodeLevel {
  int architecture;
  bool has_wgmma;
};
CodeLevel find_code_level();

}  // namespace subtile::cuda
