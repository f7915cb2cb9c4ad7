#pragma once

// The conformance suite sees only the layout and work shapes of the devices that are present. With
// this fixture one device takes on those of others.

#include <gtest/gtest.h>

#include "opencl/backend.hpp"
#include "opencl/kernel.hpp"

namespace subtile::opencl {

inline constexpr Properties kLargeGpu{
    .local_bytes = 32768, .compute_units = 100, .most_items = 256};
inline constexpr Properties kSmallGpu{.local_bytes = 20000, .compute_units = 1, .most_items = 64};
inline constexpr Properties kWideCpu{.is_cpu = true, .most_items = 1, .vector_floats = 16};

class PosingTest : public ::testing::Test {
 protected:
  void SetUp() override {
    if (find_backend(0) == nullptr) GTEST_SKIP() << "there is no OpenCL device";
  }

  static Device posing_as(const Properties& properties) {
    cl_device_id device = handles_of(0).device;
    const cl::Context context(clCreateContext(nullptr, 1, &device, nullptr, nullptr, nullptr));
    return {DeviceKind::kOpenCl, adopt_context(context(), device, properties)};
  }
};

}  // namespace subtile::opencl
