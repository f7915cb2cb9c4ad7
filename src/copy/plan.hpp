#pragma once

// From two views to what a kernel needs to know. Pure functions, with no device in sight.

#include <cstdint>
#include <optional>
#include <vector>

#include "copy/portable.hpp"

namespace subtile {

enum class CopyKernel {
  kContiguous,  ///< One run of whole bytes, for the back end's plain copy.
  kRectangle,   ///< The OpenCL driver's own copy of rows.
  kRows,        ///< Runs that are contiguous on both sides.
  kTiled,       ///< Each side is contiguous, but along different axes.
  kGeneral,
};

/// One side of a copy.
struct CopySide {
  /// A `cl_mem`, or an address that is a multiple of 16.
  void* base = nullptr;
  /// The element whose indices are all zero.
  std::int64_t first_bit = 0;
  std::vector<std::int64_t> strides;
  portable::Element element;
};

struct CopyPlan {
  portable::CopyJob job;
  void* target = nullptr;
  void* source = nullptr;
  /// The best that the views allow. A back end may run a more general one.
  CopyKernel kernel = CopyKernel::kGeneral;
  /// For rows: the power of two up to 16 that divides each one's first byte and its bytes, on each
  /// side. Zero if some row starts or ends inside a byte.
  int source_alignment = 0;
  int target_alignment = 0;
  /// For `kTiled`.
  portable::Transposition transposition;
};

/// Orders and merges the dimensions of a copy of at least one element. With a `fill_code` the
/// source is ignored. Throws if two of the target's elements might be the same.
CopyPlan plan_copy(const std::vector<std::int64_t>& shape, const CopySide& target,
                   const CopySide& source, std::optional<std::uint64_t> fill_code = {});

/// For a plan of one axis: the same for `count` elements from `first`.
CopyPlan part_of(const CopyPlan& plan, std::int64_t first, std::int64_t count);

/// Whether the target may share a bit with the source, if the target's base is `distance` bits
/// after the source's. Exact, unless the strides are so tangled that it gives up and says yes.
bool may_overlap(const portable::CopyJob& job, std::int64_t distance);

/// The byte after the last that a side touches.
std::int64_t source_end(const portable::CopyJob& job);
std::int64_t target_end(const portable::CopyJob& job);

/// The alignment, as in `CopyPlan`, of whatever starts at sums of these numbers of bits.
int alignment_of(std::int64_t bits_or_together);

portable::Walk make_walk(const std::vector<portable::Axis>& axes);
std::vector<portable::Axis> axes_of(const portable::Walk& walk);

/// Every step of a walk on one side, or-ed together.
std::int64_t steps_of(const portable::Walk& walk, long portable::Axis::* step, int first_axis = 0);

}  // namespace subtile
