#pragma once

#include <array>
#include <cstdint>

#include "cuda/captured_kernels.hpp"
#include "cuda/codebooks.hpp"
#include "cuda/dequant/code_table.hpp"
#include "cuda/layout/device_weights.hpp"
#include "cuda/layout/row_range.hpp"
#include "formats/lowering.hpp"
#include "runtime/region.hpp"

namespace subtile::cuda {

/// A matrix on a card, with what the host knows of it. Its storage is
///
///     the geometry's bytes | any column sources | the exponent of `ranges.whole_range`
struct PreparedMatrix {
  LoweredMatrix lowered;
  Geometry geometry;
  MatrixRanges ranges;
  Region storage;
  DevicePoints points;
  /// The encoding's table in f16, in bf16 and in bf16 parts.
  std::array<CodeTable, 3> tables = {
      make_code_table<half_t>(lowered.encoding, 1, points.f16),
      make_code_table<bfloat16_t>(lowered.encoding, 1, points.bf16),
      make_code_table<bfloat16_t>(lowered.encoding, kBf16Parts, points.bf16)};
  mutable CapturedKernels captured;

  static std::int64_t bytes_for(const LoweredMatrix& matrix, const Geometry& geometry) {
    return geometry.bytes() + std::ssize(matrix.column_sources) * 4 + 1;
  }

  WeightArrays arrays() const { return arrays_at(geometry, storage.address()); }

  /// As in `LoweredMatrix`, or null.
  const std::int32_t* column_sources() const {
    if (lowered.column_sources.empty()) return nullptr;
    return reinterpret_cast<const std::int32_t*>(storage.address() + geometry.bytes());
  }

  const std::int8_t* shared_exponent() const {
    return reinterpret_cast<const std::int8_t*>(storage.address() + storage.bytes - 1);
  }

  /// The table that a product with such an x reads.
  const CodeTable& table(Real input, bool is_bf16x3) const {
    return tables[is_bf16x3 ? 2 : input == Real::kF16 ? 0 : 1];
  }
};

}  // namespace subtile::cuda
