#include "ops/matmul/operand.hpp"

#include "base/fail.hpp"
#include "ops/copy/copy_elements.hpp"

namespace subtile {

std::uintptr_t start_of(const Region& region, Device device) {
  if (!has_addresses(device)) return region.offset;
  return reinterpret_cast<std::uintptr_t>(region.address());
}

void check_device(const Tensor& tensor, std::string_view role, Device device) {
  if (tensor.device() != device) {
    fail("{} is on {} but the weights are on {}; move it with `to`", role, tensor.device().name(),
         device.name());
  }
}

void check_array(const Tensor& tensor, std::string_view role, Device device) {
  const Region& region = check_memory(tensor, role, device);
  const int bytes = bits_of(tensor.format()) / 8;
  if (start_of(region, device) % bytes != 0) {
    fail(
        "{} does not start on a multiple of its {}-byte elements; `copy` it into an `empty` tensor",
        role, bytes);
  }
}

int check_indices(const Tensor& indices, std::string_view role, Device device) {
  const std::string_view name = indices.format().name();
  if (name != "i32" && name != "i64") fail("{} must be i32 or i64, not {}", role, name);
  check_array(indices, role, device);
  return bits_of(indices.format()) / 8;
}

const Region& check_memory(const Tensor& tensor, std::string_view role, Device device) {
  const Region& region = dense_parts(tensor, role).front();
  check_device(tensor, role, device);
  return region;
}

void check_writable(const Tensor& written, std::string_view role) {
  if (!written.state().is_writable) fail("{} is a loaded file, which is read-only", role);
}

void check_apart(const Tensor& written, std::string_view role, const Tensor& other,
                 std::string_view other_role) {
  for (const Region& part : other.state().parts) {
    if (share_memory(region_of(written), part, written.device())) {
      fail("{} shares memory with {}", role, other_role);
    }
  }
}

}  // namespace subtile
