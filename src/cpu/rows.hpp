#pragma once

#include <cstddef>
#include <cstdint>

#include "cpu/kernel.hpp"
#include "runtime/backend.hpp"

// Between the floats that kernels work on and the caller's rows of x, y and bias.

namespace subtile::cpu {

/// Up to `kChunkColumns` places in a row.
struct Columns {
  std::int64_t first;
  int count;
  /// Null for neighbours from `first` on. Otherwise the place of each, or -1 for a hole.
  const std::int32_t* sources = nullptr;
};

/// Where one chunk's lowered columns came from.
Columns columns_of_chunk(const LoweredMatrix& matrix, std::int64_t chunk);

/// A hole reads as zero.
void read_columns(const Kernel& kernel, Real type, const std::byte* row, const Columns& columns,
                  float* values);
void write_columns(const Kernel& kernel, Real type, const float* values, const Columns& columns,
                   std::byte* row);

/// Adds to `sums` the expert's bias and y's old values, where asked, and rounds them into y.
void finish_sums(const Kernel& kernel, const Operands& operands, std::int64_t row,
                 std::int64_t expert, const Columns& columns, float* sums);

/// `Backend::gate`.
void apply_gate(const Gating& gating);

}  // namespace subtile::cpu
