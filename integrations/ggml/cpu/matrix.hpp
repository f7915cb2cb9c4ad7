#pragma once

#include <ggml.h>

#include <cstddef>
#include <mutex>
#include <optional>

#include <subtile/weights.hpp>

namespace subtile::ggml::cpu {

/// The tensor that a view is of, or any other tensor itself.
inline const ggml_tensor& owner_of(const ggml_tensor& tensor) {
  return *(tensor.view_src != nullptr ? tensor.view_src : &tensor);
}

/// Whether `prepare` takes a tensor of this type and shape.
bool is_preparable(const ggml_tensor& tensor);

/// Whether a model's tensor is better kept prepared than as ggml has it.
bool is_worth_preparing(const ggml_tensor& tensor);

/// The memory that holds a preparable tensor in either layout.
std::size_t storage_bytes(const ggml_tensor& tensor);

/// Bytes in ggml's layout as `[N, K]`, or with further dimensions as one stack `[E, N, K]`.
Tensor view_matrix(const ggml_tensor& tensor, const void* data);

/// One tensor of a weight buffer. Its memory holds either ggml's layout or the prepared one, and
/// reads and writes always see ggml's.
class Matrix {
 public:
  explicit Matrix(const ggml_tensor& tensor) : tensor_(tensor) {}

  void write(const void* source, std::size_t offset, std::size_t bytes);
  void read(void* target, std::size_t offset, std::size_t bytes);
  /// For when the memory has been overwritten in ggml's layout.
  void forget_layout();

  /// Any number of contexts may ask at once.
  Weights weights();

 private:
  /// Other buffers' tensors may be operands or results too, so they keep ggml's layout.
  bool is_weight() const;
  void prepare_from(const void* source);
  void prepare_in_place();

  const ggml_tensor tensor_;
  std::mutex mutex_;
  std::optional<Weights> prepared_;
  /// The bytes written in pieces since the memory was last prepared.
  std::size_t written_bytes_ = 0;
};

}  // namespace subtile::ggml::cpu
