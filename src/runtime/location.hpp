#pragma once

#include <cstdint>

#include <subtile/device.hpp>

namespace subtile {

/// Where a `Region`'s base lies, in a form that tells whether two regions overlap. Two `cl_mem`
/// handles can be sub-buffers of one buffer.
struct Location {
  /// The whole OpenCL buffer. Null on devices that have addresses.
  const void* buffer = nullptr;
  /// Bytes from the start of that buffer, or the address.
  std::uintptr_t start = 0;
};

/// Defined with the table of back ends, in `ops/devices.cpp`.
Location locate(void* base, Device device);

}  // namespace subtile
