#include "ggml/cpu/matrix.hpp"

#include <ggml-backend.h>

#include <algorithm>
#include <cstring>

#include "ggml/file_pages.hpp"
#include "ggml/types.hpp"

namespace subtile::ggml::cpu {
namespace {

/// Small tensors of plain numbers are routers and the like. They take no time, and many
/// models reshape them or use them in other operators.
constexpr std::int64_t kLeastPlainExtent = 256;

Extents shape_of(const ggml_tensor& tensor) {
  const std::int64_t matrices = tensor.ne[2] * tensor.ne[3];
  if (matrices == 1) return {tensor.ne[1], tensor.ne[0]};
  return {matrices, tensor.ne[1], tensor.ne[0]};
}

}  // namespace

bool is_preparable(const ggml_tensor& tensor) {
  const bool is_real = ggml_is_quantized(tensor.type) || tensor.type == GGML_TYPE_F32 ||
                       tensor.type == GGML_TYPE_F16 || tensor.type == GGML_TYPE_BF16 ||
                       tensor.type == GGML_TYPE_F8_E4M3;
  return is_real && format_of(tensor.type) && ggml_is_contiguous(&tensor) &&
         !ggml_is_empty(&tensor);
}

bool is_worth_preparing(const ggml_tensor& tensor) {
  return is_preparable(tensor) && (ggml_is_quantized(tensor.type) ||
                                   std::min(tensor.ne[0], tensor.ne[1]) >= kLeastPlainExtent);
}

std::size_t storage_bytes(const ggml_tensor& tensor) {
  return std::max<std::size_t>(ggml_nbytes(&tensor),
                               prepared_bytes(shape_of(tensor), known_format(tensor.type), {}));
}

Tensor view_matrix(const ggml_tensor& tensor, const void* data) {
  return view(const_cast<void*>(data), shape_of(tensor), known_format(tensor.type));
}

bool Matrix::is_weight() const {
  return ggml_backend_buffer_get_usage(tensor_.buffer) == GGML_BACKEND_BUFFER_USAGE_WEIGHTS;
}

void Matrix::prepare_from(const void* source) {
  const auto bytes = static_cast<std::int64_t>(storage_bytes(tensor_));
  prepared_ = prepare(view_matrix(tensor_, source), view(tensor_.data, {bytes}, "u8"));
  written_bytes_ = 0;
}

void Matrix::prepare_in_place() {
  const Tensor held = empty(shape_of(tensor_), known_format(tensor_.type));
  std::memcpy(held.data(), tensor_.data, ggml_nbytes(&tensor_));
  prepare_from(held.data());
}

void Matrix::write(const void* source, std::size_t offset, std::size_t bytes) {
  const std::scoped_lock lock(mutex_);
  const std::size_t all_bytes = ggml_nbytes(&tensor_);
  if (is_weight() && bytes == all_bytes) {
    const FilePages file(source);
    file.release();
    prepare_from(source);
    file.release();
    return;
  }
  if (prepared_) {
    std::memcpy(tensor_.data, unprepare(*prepared_).data(), all_bytes);
    prepared_.reset();
  }
  std::memcpy(static_cast<std::byte*>(tensor_.data) + offset, source, bytes);
  written_bytes_ += bytes;
  if (is_weight() && written_bytes_ >= all_bytes) prepare_in_place();
}

void Matrix::read(void* target, std::size_t offset, std::size_t bytes) {
  const std::scoped_lock lock(mutex_);
  if (!prepared_) {
    std::memcpy(target, static_cast<const std::byte*>(tensor_.data) + offset, bytes);
    return;
  }
  // Only the rows, or the matrices of a stack, that the range touches.
  const std::int64_t count = prepared_->shape().front();
  const std::size_t stride = ggml_nbytes(&tensor_) / count;
  const auto first = static_cast<std::int64_t>(offset / stride);
  const auto last = static_cast<std::int64_t>((offset + bytes + stride - 1) / stride);
  const Tensor part =
      unprepare(last - first == count ? *prepared_ : prepared_->slice(0, first, last));
  std::memcpy(target, static_cast<const std::byte*>(part.data()) + offset % stride, bytes);
}

void Matrix::forget_layout() {
  const std::scoped_lock lock(mutex_);
  prepared_.reset();
  written_bytes_ = 0;
}

Weights Matrix::weights() {
  const std::scoped_lock lock(mutex_);
  // Some programs say that a buffer holds weights only after they have filled it.
  if (!prepared_ && is_weight()) prepare_in_place();
  return prepared_ ? *prepared_ : prepare(view_matrix(tensor_, tensor_.data));
}

}  // namespace subtile::ggml::cpu
