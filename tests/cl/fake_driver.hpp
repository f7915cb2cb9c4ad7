// Stands in for loader and driver, for what PoCL cannot do. It has three platforms:
//   0: OpenCL 1.2 and no device.
//   1: OpenCL 1.2, a CPU device, sharing with GL and Direct3D 10.
//   2: OpenCL 1.1, a GPU device, cl_ext_device_fission.
#pragma once

#include <cstddef>
#include <cstdint>
#include <string_view>
#include <vector>

namespace subtile::cl_test::fake {

struct Driver {
  /// The entry points called so far. It has room for a test's calls, so the driver never allocates.
  std::vector<std::string_view> calls;
  /// The numeric arguments of the latest call that shares an object or makes an image.
  std::vector<std::uint64_t> numbers;
  /// The entry point that fails, with CL_OUT_OF_RESOURCES.
  std::string_view failing;
  /// References given out, less those taken back.
  int references = 0;
  /// How often this process has called `operator new`.
  std::size_t allocations = 0;
};

extern Driver driver;

}  // namespace subtile::cl_test::fake
