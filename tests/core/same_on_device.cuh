#pragma once

#include <gtest/gtest.h>

#include <cstdint>
#include <vector>

#include "tile/device.cuh"

namespace subtile::testing {

template <typename Case>
__global__ void run_cases(std::uint64_t* results) {
  const std::uint32_t index = blockIdx.x * blockDim.x + threadIdx.x;
  results[index] = Case::run(index);
}

inline void expect_host_gives(const std::vector<std::uint64_t>& results,
                              std::uint64_t (*run)(std::uint32_t), const char* name) {
  for (std::uint32_t index = 0; index < results.size(); ++index) {
    const std::uint64_t expected = run(index);
    if (results[index] != expected) {
      FAIL() << name << ", case " << index << std::hex << ": the device gives " << results[index]
             << " and the host " << expected;
    }
  }
}

/// Runs `Case::run` on both sides, on each index below `count`, which is a multiple of 256.
template <typename Case>
void expect_same_on_device(std::uint32_t count) {
  constexpr int kThreads = 256;
  const DeviceVector<std::uint64_t> results(count, 0);
  run_cases<Case><<<count / kThreads, kThreads>>>(results.data());
  expect_host_gives(results.read(), Case::run, __PRETTY_FUNCTION__);
}

}  // namespace subtile::testing
