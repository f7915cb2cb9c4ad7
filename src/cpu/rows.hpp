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

/// One of an array of integers of 4 or 8 bytes.
std::int64_t read_index(const Region& indices, int index_bytes, std::int64_t place);

/// Adds the expert's bias, if the product has one.
void add_bias(const Kernel& kernel, const Operands& operands, std::int64_t expert,
              const Columns& columns, float* sums);

/// Multiplies each value by the gate function of its counterpart in `gates`.
void apply_gate(Gate gate, const float* gates, int count, float* values);

/// Adds the residual, if the product has one, and rounds the sums into that row of y.
void store_sums(const Kernel& kernel, const Operands& operands, std::int64_t row,
                const Columns& columns, float* sums);

/// Applies the gate, routing weights and residual to finished f32 sums, as a pass of its own.
void finish_apart(const Finishing& step);

}  // namespace subtile::cpu
