#pragma once

#include <atomic>
#include <mutex>
#include <unordered_map>

#include <subtile/weights.hpp>

#include "ggml/cuda/card.hpp"
#include "ggml/cuda/deferred_writes.hpp"

namespace subtile::ggml::cuda {

/// Memory on a card, as ggml's tensors see it.
///
/// A matrix in a buffer of weights is prepared in place once all of its bytes have arrived, and its
/// `extra` then points to its `Weights`. Nobody outside can tell: reading it gives the file's
/// bytes, and it gets them back for good if it is changed or if anything but a product needs it.
///
/// The calls that take a stream queue their work on it, and need the card to be selected.
class Buffer {
 public:
  Buffer(Card& card, std::size_t bytes);
  Buffer(const Buffer&) = delete;
  Buffer& operator=(const Buffer&) = delete;
  ~Buffer();

  /// The buffer that holds the tensor, or null if it is not on one of our cards.
  static Buffer* of(const ggml_tensor& tensor);

  /// Changes whenever any buffer is freed or any tensor changes its layout. What was made from
  /// addresses or `Weights` under another epoch is stale.
  static std::uint64_t epoch();

  Card& card() const { return card_; }
  std::byte* data() const { return memory_.get(); }

  void write(ggml_tensor& tensor, const void* source, std::size_t offset, std::size_t bytes,
             cudaStream_t stream);
  /// The same without touching the card, if it is a small write to a graph's input.
  bool defer_write(const ggml_tensor& tensor, const void* source, std::size_t offset,
                   std::size_t bytes);
  void read(const ggml_tensor& tensor, void* target, std::size_t offset, std::size_t bytes,
            cudaStream_t stream);
  void fill(const ggml_tensor& tensor, std::uint8_t value, std::size_t offset, std::size_t bytes,
            cudaStream_t stream);
  void clear(std::uint8_t value, cudaStream_t stream);

  /// Gives the tensor the file's layout again, if it is prepared. Waits for the stream.
  void restore(const ggml_tensor& tensor, cudaStream_t stream);

  /// Queues the deferred writes. Throws if the buffer `has_failed`.
  void make_ready(cudaStream_t stream);

  /// Notes that a call failed of which ggml takes no result, so that the next computation does.
  void set_failed() { has_failed_ = true; }

 private:
  void prepare(ggml_tensor& tensor, cudaStream_t stream);

  Card& card_;
  DeviceMemory memory_;
  std::size_t bytes_;
  std::atomic<bool> has_failed_ = false;
  std::mutex mutex_;
  DeferredWrites deferred_;
  std::unordered_map<ggml_tensor*, Weights> prepared_;
  /// How many of its first bytes each matrix has, while it is loaded in pieces.
  std::unordered_map<const ggml_tensor*, std::size_t> received_;
};

/// Whether the tensor's bytes may be copied on the card as they are.
bool keeps_file_layout(const ggml_tensor& tensor);

/// Fills in the card's two buffer types: its own memory, and pinned memory of the host.
void set_buffer_types(Card& card);

}  // namespace subtile::ggml::cuda
