#pragma once

#include <ggml.h>

#include <cstddef>
#include <cstdint>

#include <subtile/core/host_device.hpp>

namespace subtile::ggml::cuda {

/// A strided view that a step reads or writes, with ggml's order of dimensions: the fastest first.
/// One without elements stands for an operand that is not there.
struct Operand {
  std::int64_t ne[4] = {};  ///< Extents, in elements.
  std::int64_t nb[4] = {};  ///< Strides, in bytes. `nb[0]` steps over a block of a quantised type.
  ggml_type type = GGML_TYPE_F32;
  int value = -1;                      ///< The entry of `Program::values` that it is a view of.
  std::int64_t offset = 0;             ///< The bytes from that value's start to its own.
  const ggml_tensor* owner = nullptr;  ///< The value's tensor, until the values are numbered.
  std::byte* data = nullptr;           ///< Its address, once the values are placed.
  bool is_constant = false;  ///< Whether no step writes the value, known at that time too.

  SUBTILE_HOST_DEVICE explicit operator bool() const { return ne[0] != 0; }
  SUBTILE_HOST_DEVICE std::int64_t rows() const { return ne[1] * ne[2] * ne[3]; }
  SUBTILE_HOST_DEVICE std::int64_t elements() const { return ne[0] * rows(); }

  friend bool operator==(const Operand&, const Operand&) = default;
};

inline bool is_real(ggml_type type) {
  return type == GGML_TYPE_F32 || type == GGML_TYPE_F16 || type == GGML_TYPE_BF16;
}

/// The types that our own kernels load and store: all that llama.cpp allows for its KV cache.
inline bool is_cache_type(ggml_type type) {
  return is_real(type) || type == GGML_TYPE_F8_E4M3 || type == GGML_TYPE_Q8_0 ||
         type == GGML_TYPE_Q4_0 || type == GGML_TYPE_Q4_1 || type == GGML_TYPE_Q5_0 ||
         type == GGML_TYPE_Q5_1 || type == GGML_TYPE_IQ4_NL;
}

inline bool has_same_shape(const Operand& a, const Operand& b) {
  return a.ne[0] == b.ne[0] && a.ne[1] == b.ne[1] && a.ne[2] == b.ne[2] && a.ne[3] == b.ne[3];
}

inline bool has_dense_rows(const Operand& operand) {
  return operand.nb[0] == static_cast<std::int64_t>(ggml_type_size(operand.type));
}

/// Whether its elements follow each other without gaps.
inline bool is_dense(const Operand& operand) {
  auto stride = static_cast<std::int64_t>(ggml_row_size(operand.type, operand.ne[0]));
  for (int dimension = 1; dimension < 4; stride *= operand.ne[dimension++]) {
    if (operand.ne[dimension] > 1 && operand.nb[dimension] != stride) return false;
  }
  return has_dense_rows(operand);
}

/// Whether both are dense, and the same elements of the same value.
inline bool is_same_array(const Operand& a, const Operand& b) {
  return a.value == b.value && a.offset == b.offset && a.type == b.type &&
         a.elements() == b.elements() && is_dense(a) && is_dense(b);
}

/// A dense view of the given extents that starts where `operand` does.
inline Operand reshaped(Operand operand, std::int64_t ne0, std::int64_t ne1 = 1,
                        std::int64_t ne2 = 1, std::int64_t ne3 = 1) {
  const std::int64_t extents[4] = {ne0, ne1, ne2, ne3};
  auto stride = static_cast<std::int64_t>(ggml_row_size(operand.type, ne0));
  operand.ne[0] = ne0;
  operand.nb[0] = static_cast<std::int64_t>(ggml_type_size(operand.type));
  for (int dimension = 1; dimension < 4; stride *= extents[dimension++]) {
    operand.ne[dimension] = extents[dimension];
    operand.nb[dimension] = stride;
  }
  return operand;
}

inline Operand reshaped_like(const Operand& operand, const Operand& shape) {
  return reshaped(operand, shape.ne[0], shape.ne[1], shape.ne[2], shape.ne[3]);
}

}  // namespace subtile::ggml::cuda
