#pragma once

#include <cstddef>
#include <cstdint>

#include <subtile/device.hpp>

#include "cuda/layout/weight_at.hpp"

namespace subtile::cuda {

/// Writes the exact values of all the rows of a prepared matrix, or of those that are gathered.
struct Dequantization {
  Geometry geometry;
  WeightArrays weights;
  ExactTable table;
  const std::int32_t* column_sources;  ///< As in `LoweredMatrix`, or null.
  std::int64_t source_columns;
  std::byte* target;
  Real type;
  /// The rows of the target.
  std::int64_t rows;

  /// As in `Gathering`.
  struct Gather {
    const void* indices;  ///< Null for all the rows in order.
    int index_bytes;
    std::int64_t first_row;
    bool zeroes_others;
  } gather;
};

void load_dequantization();
void launch_dequantization(const Dequantization& work, Stream stream);

}  // namespace subtile::cuda
