#pragma once

#include <cstdint>
#include <span>

#include "formats/stored_form.hpp"

namespace subtile {

/// A row's groups, for a size that may be `kWholeRow` or `kWholeTensor`.
struct Groups {
  Groups(std::int64_t group, std::int64_t columns);

  std::int64_t size;
  std::int64_t count;
};

/// The form of a matrix of any groups. Kernels want each group in one run of a multiple of
/// `kSmallestGroup`, so scattered groups are gathered and odd ones padded; a row's only scale
/// becomes its factor. `indices` has each column's group, or is empty if they are in order.
StoredForm grouped_form(Encoding encoding, const PackedMatrix& matrix, Groups groups,
                        std::span<const std::int32_t> indices, StoredPlaces places);

/// Whether column k is in group k / `size` throughout.
bool are_in_order(std::span<const std::int32_t> indices, std::int64_t size);

}  // namespace subtile
