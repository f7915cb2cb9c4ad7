#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <span>

#include "formats/codec.hpp"

namespace subtile {

/// A row's groups, for a size that may be `kWholeRow` or `kWholeTensor`.
struct Groups {
  Groups(std::int64_t group, std::int64_t columns);

  std::int64_t size;
  std::int64_t count;
};

/// One row in its format's own order: a code a column, and a scale and a zero point a group.
struct RowTerms {
  std::span<std::uint8_t> codes;
  std::span<float> scales;
  /// Empty if the format has none.
  std::span<float> zero_points;
};

using RowReader = std::function<void(std::int64_t row, const RowTerms& terms)>;

/// Lowers a matrix of any groups. Kernels want each group in one run of a multiple of
/// `kSmallestGroup`, so scattered groups are gathered and odd ones padded; a row's only scale
/// becomes its factor. `indices` has each column's group, or is empty if they are in order.
std::unique_ptr<Lowering> lower_groups(Encoding encoding, const PackedMatrix& matrix, Groups groups,
                                       std::span<const std::int32_t> indices, RowReader read_row);

/// Whether column k is in group k / `size` throughout.
bool are_in_order(std::span<const std::int32_t> indices, std::int64_t size);

}  // namespace subtile
