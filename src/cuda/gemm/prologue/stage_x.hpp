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
  /// Null, or where `RunSums` go, and the columns of a run.
  std::byte* run_sums;
  int run_columns;
};

void load_stage_x();
void launch_stage_x(const StageX& staging, bool uses_pdl, Stream stream);

/// The same without `token_rows`, into the blocks of `QuantizedX`.
void load_quantize_int8();
void launch_quantize_int8(const StageX& staging, bool uses_pdl, Stream stream);

/// The same without `token_rows`, into rows of E4M3 with their `token_scales`.
void load_quantize_fp8();
void launch_quantize_fp8(const StageX& staging, bool uses_pdl, Stream stream);

}  // namespace subtile::cuda
