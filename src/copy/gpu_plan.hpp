#pragma once

// How CUDA and OpenCL share a copy out among threads.

#include <cstdint>
#include <optional>

#include "copy/plan.hpp"

namespace subtile {

struct RowsLaunch {
  portable::RowsJob job;
  /// The bytes of a unit, which both sides are aligned to.
  int alignment;
};

/// For `kRows` that are whole bytes and convert nothing.
std::optional<RowsLaunch> plan_rows(const CopyPlan& plan);

/// For `kRows` of whole, aligned vec8s: from up to 8 bits to 8, 16 or 32, or among f16, bf16 and
/// f32.
std::optional<portable::ConversionJob> plan_conversion(const CopyPlan& plan);

struct TilesLaunch {
  portable::TilesJob job;
  std::int64_t tiles;
  int threads;
  /// Under 48 KiB.
  int local_bytes;
};

/// For `kTiled` that converts nothing, with elements of up to 32 bits and matrices that keep enough
/// of a group busy. `threads` is a power of two, from 32 to 256.
std::optional<TilesLaunch> plan_tiles(const CopyPlan& plan, int threads);

}  // namespace subtile
