#pragma once

#include <gtest/gtest.h>

#include <cstddef>
#include <cstdio>
#include <numeric>
#include <vector>

#include "cl/status_of.hpp"

namespace subtile::cl_test {

using Ints = std::vector<int>;

inline Ints count_up(std::size_t count, int first = 0) {
  Ints values(count);
  std::iota(values.begin(), values.end(), first);
  return values;
}

constexpr char kKernels[] = R"(
kernel void foo(global int* values, int step) { values[get_global_id(0)] += step; }

kernel __attribute__((reqd_work_group_size(4, 1, 1)))
void mirror(global int* values, local int* staged) {
  staged[get_local_id(0)] = values[get_global_id(0)];
  barrier(CLK_LOCAL_MEM_FENCE);
  values[get_global_id(0)] = staged[3 - get_local_id(0)];
}

kernel void locate(global int* values) {
  size_t x = get_global_id(0), y = get_global_id(1), z = get_global_id(2);
  values[(z * get_global_size(1) + y) * get_global_size(0) + x] = 100 * z + 10 * y + x;
})";

/// A test on the default device, which is skipped if no driver is installed.
class OnDriver : public testing::Test {
 protected:
  void SetUp() override {
    cl_uint platforms = 0;
    if (clGetPlatformIDs(0, nullptr, &platforms) != CL_SUCCESS || platforms == 0) {
      GTEST_SKIP() << "no OpenCL driver is installed";
    }
    context = cl::Context::getDefault();
    device = cl::Device::getDefault();
    ASSERT_NE(device(), nullptr);
    queue = cl::CommandQueue(context, device);
    [[maybe_unused]] static const int announced =
        std::printf("On %s\n", device.getInfo<CL_DEVICE_NAME>().c_str());
  }

  void TearDown() override {
    if (queue()) queue.finish();
  }

  /// Built once, and like the defaults never released.
  static const cl::Program& program() {
    static const auto* const built = new cl::Program(kKernels, true);
    return *built;
  }

  cl::Buffer upload(const Ints& values) const {
    return {queue, values.begin(), values.end(), false};
  }

  Ints download(const cl::Buffer& buffer) const {
    Ints values(buffer.getInfo<CL_MEM_SIZE>() / sizeof(int), -1);
    queue.enqueueReadBuffer(buffer, CL_TRUE, 0, values.size() * sizeof(int), values.data());
    return values;
  }

  cl::Context context;
  cl::Device device;
  cl::CommandQueue queue;
};

}  // namespace subtile::cl_test
