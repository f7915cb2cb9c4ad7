#pragma once

#include <algorithm>
#include <cstring>

#include "ggml/cuda/kernels/launch.hpp"
#include "ggml/cuda/runtime.hpp"

namespace subtile::ggml::cuda {

/// Small writes to a card that wait in pinned memory until something needs them.
///
/// Before each token ggml sets half a dozen inputs, one at a time, and expects each copy to be
/// complete on return. That would be as many round trips to the card. Here they become one kernel,
/// which is queued in front of the graph.
class DeferredWrites {
 public:
  /// Returns false if the write is too large, or is not one that can wait with the others.
  bool add(std::byte* target, const void* source, std::size_t bytes) {
    const auto overlaps = [&](const Transfers::Transfer& other) {
      return target < other.target + other.bytes && other.target < target + bytes;
    };
    if (used_ + bytes > kCapacity || pending_.count == Transfers::kMost ||
        reinterpret_cast<std::uintptr_t>(target) % kAlignment != 0 ||
        std::any_of(pending_.each, pending_.each + pending_.count, overlaps)) {
      return false;
    }
    if (!memory_) {
      flushed_ = make_event();
      memory_ = allocate_pinned(kCapacity);
    }
    if (used_ == 0) check(cudaEventSynchronize(flushed_.get()), "finish a copy");
    std::memcpy(memory_.get() + used_, source, bytes);
    pending_.each[pending_.count++] = {target, memory_.get() + used_, static_cast<unsigned>(bytes)};
    used_ += (bytes + kAlignment - 1) / kAlignment * kAlignment;
    return true;
  }

  void flush(cudaStream_t stream) {
    if (pending_.count == 0) return;
    launch(pending_, stream);
    check(cudaEventRecord(flushed_.get(), stream), "record an event");
    pending_.count = 0;
    used_ = 0;
  }

 private:
  /// Enough for the embeddings and masks of 16 sequences. For more, the DMA engine is faster.
  static constexpr std::size_t kCapacity = 512 << 10;
  static constexpr std::size_t kAlignment = 16;

  PinnedMemory memory_;
  Event flushed_;
  Transfers pending_;
  std::size_t used_ = 0;
};

}  // namespace subtile::ggml::cuda
