#pragma once

#include <cstdint>

namespace subtile::opencl {

/// All that layouts and plans may know about a device. Its name and vendor are left out on purpose.
struct Properties {
  bool is_cpu = false;
  /// Whether local memory is a memory of its own, rather than a part of global memory.
  bool has_local_memory = true;
  std::int64_t local_bytes = 32768;
  int compute_units = 1;
  /// The most work-items in a one-dimensional work-group.
  int most_items = 256;
  /// Floats in a vector register.
  int vector_floats = 1;
};

}  // namespace subtile::opencl
