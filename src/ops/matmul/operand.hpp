#pragma once

// The checks that the tensors of `matmul` and `gather_rows` share. `role` names one in an error.

#include <cstdint>
#include <span>
#include <string_view>

#include "runtime/tensor.hpp"

namespace subtile {

/// The bytes of a dense tensor of plain elements.
inline const Region& region_of(const Tensor& tensor) { return tensor.state().parts.front(); }

inline std::span<const std::int64_t> all_but_last(const Extents& shape) {
  return std::span(shape).first(shape.size() - 1);
}

/// Where a region starts: its address, or else its offset into an aligned buffer.
std::uintptr_t start_of(const Region& region, Device device);

/// `device` is that of the weights.
void check_device(const Tensor& tensor, std::string_view role, Device device);

/// For an array that kernels address by its elements: dense, aligned and on `device`.
void check_array(const Tensor& tensor, std::string_view role, Device device);

/// The same for i32 or i64 indices. Returns the bytes of one.
int check_indices(const Tensor& indices, std::string_view role, Device device);

/// The bytes of a dense tensor of any format on `device`, for use as raw memory.
const Region& check_memory(const Tensor& tensor, std::string_view role, Device device);

void check_writable(const Tensor& written, std::string_view role);

/// A view that is not dense passes, since it is copied before anything else is written.
void check_apart(const Tensor& written, std::string_view role, const Tensor& other,
                 std::string_view other_role);

}  // namespace subtile
