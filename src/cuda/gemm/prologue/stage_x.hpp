#pragma once

#include <cstddef>
#include <cstdint>

#include <subtile/device.hpp>

#include "formats/encoding.hpp"

namespace subtile::cuda {

/// Rewrites an x that the mainloops cannot read as it is: aligned, padded with zeros, in the
/// weights' order of columns and, if asked, as bf16 parts.
struct StageX {
  const std::byte* source;
  Real type;
  std::int64_t source_columns;
  const std::int32_t* column_sources;  ///< As in `LoweredMatrix`, or null.
  /// If not null, token i is row `token_rows[i] / repeats` of x.
  const int* token_rows;
  int repeats;
  std::byte* target;  ///< `[parts, tokens, padded_columns]`, of 16 bits each.
  std::int64_t tokens;
  std::int64_t columns;
  std::int64_t padded_columns;
  bool is_bf16x3;
  /// Written for an f32 x: what the sums of each token must be multiplied by.
  float* token_scales;
};

void load_stage_x();
void launch_stage_x(const StageX& staging, bool uses_pdl, Stream stream);

void load_quantize_x();
/// The same, but into the int8 or E4M3 blocks of `QuantizedX`, and without `token_rows`.
void launch_quantize_x(const StageX& staging, bool is_fp8, bool uses_pdl, Stream stream);

}  // namespace subtile::cuda
