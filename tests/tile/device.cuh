#pragma once

// What the tests that run kernels share.

#include <gtest/gtest.h>

#include <cstdint>
#include <stdexcept>
#include <vector>

#include "subtile/ptx/target.cuh"

namespace subtile::testing {

inline void check(cudaError_t status) {
  if (status != cudaSuccess) throw std::runtime_error(cudaGetErrorString(status));
}

/// A copy of a vector in device memory, of exactly its size so that memcheck sees any overrun.
template <typename T>
class DeviceVector {
 public:
  explicit DeviceVector(const std::vector<T>& values) : size_(values.size()) {
    check(cudaMalloc(&data_, size_ * sizeof(T)));
    check(cudaMemcpy(data_, values.data(), size_ * sizeof(T), cudaMemcpyDefault));
  }
  DeviceVector(size_t size, T value) : DeviceVector(std::vector<T>(size, value)) {}
  DeviceVector(const DeviceVector&) = delete;
  DeviceVector& operator=(const DeviceVector&) = delete;
  ~DeviceVector() { cudaFree(data_); }

  T* data() const { return data_; }

  /// Waits for the kernels launched so far, and throws if one failed.
  std::vector<T> read() const {
    check(cudaGetLastError());
    std::vector<T> values(size_);
    check(cudaMemcpy(values.data(), data_, size_ * sizeof(T), cudaMemcpyDefault));
    return values;
  }

 private:
  T* data_ = nullptr;
  size_t size_;
};

/// Repeatable values from `low` to `high`, with no short period.
template <typename T>
std::vector<T> scrambled(size_t count, int low, int high, uint32_t seed = 1) {
  std::vector<T> values(count);
  for (T& value : values) {
    seed = seed * 1664525 + 1013904223;
    value = static_cast<T>(low + static_cast<int>((seed >> 12) % (high - low + 1)));
  }
  return values;
}

class Gpu : public ::testing::Test {
 protected:
  void SetUp() override {
    int count = 0;
    if (cudaGetDeviceCount(&count) != cudaSuccess || count == 0) GTEST_SKIP() << "no CUDA device";
  }
};

template <typename Flag>
__global__ void report_sm90a(Flag* flag) {
  *flag = ptx::kHasSm90a;
}

/// Asks the code and not the card, since CUDA_FORCE_PTX_JIT=1 runs the sm_80 code on Hopper.
class Hopper : public Gpu {
 protected:
  void SetUp() override {
    Gpu::SetUp();
    if (IsSkipped()) return;
    const DeviceVector<int> flag(1, 0);
    report_sm90a<<<1, 1>>>(flag.data());
    if (flag.read()[0] == 0) GTEST_SKIP() << "the device does not run sm_90a code";
  }
};

}  // namespace subtile::testing
