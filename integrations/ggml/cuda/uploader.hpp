#pragma once

#include <array>
#include <cstddef>

#include "ggml/cuda/runtime.hpp"

namespace subtile::ggml::cuda {

/// Copies from pageable memory, such as a mapped model, to the current card.
///
/// CUDA's own copy passes through pinned memory on one thread, at a tenth of PCIe's rate. Here
/// several threads fill one pinned piece while the card reads the other.
class Uploader {
 public:
  /// Whether the copy is large enough for that, and from memory that CUDA does not know.
  static bool suits(const void* source, std::size_t bytes);

  /// Waits for the stream.
  void copy(std::byte* target, const std::byte* source, std::size_t bytes, cudaStream_t stream);

 private:
  static constexpr std::size_t kPieceBytes = 4 << 20;

  PinnedMemory memory_ = allocate_pinned(2 * kPieceBytes);
  std::array<Event, 2> emptied_ = {make_event(), make_event()};
};

}  // namespace subtile::ggml::cuda
