#pragma once

#include "ggml/cuda/runtime.hpp"

namespace subtile::ggml::cuda {

/// Memory on a card that grows to the largest size asked of it.
class Scratch {
 public:
  std::byte* data() const { return memory_.get(); }
  std::int64_t bytes() const { return bytes_; }

  /// Returns whether it had to move. It then waits for `user`, and loses its contents.
  bool reserve(std::int64_t bytes, cudaStream_t user) {
    if (bytes <= bytes_) return false;
    wait_for(user);
    release();
    // The driver hands out pages of 2 MiB, and small needs that creep up then move it only once.
    constexpr std::int64_t kPage = 2 << 20;
    const std::int64_t rounded = (bytes + kPage - 1) / kPage * kPage;
    memory_ = allocate(rounded);
    bytes_ = rounded;
    return true;
  }

  void release() {
    memory_.reset();
    bytes_ = 0;
  }

 private:
  DeviceMemory memory_;
  std::int64_t bytes_ = 0;
};

}  // namespace subtile::ggml::cuda
