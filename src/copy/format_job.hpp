#pragma once

// What a device's kernels need to quantise or dequantise. The formats themselves are described in
// formats/, by code that the kernels compile too.

#include <cstddef>
#include <cstdint>
#include <optional>
#include <vector>

#include <subtile/device.hpp>

#include "copy/plan.hpp"
#include "formats/safetensors/stored_arrays.hpp"

namespace subtile {

/// A view of f16, bf16 or f32 values, taken eight at a time in row-major order.
struct ValueView {
  /// Its target side goes from a vec8's index to its first bit.
  portable::Walk walk;
  std::byte* first;
  /// The bytes from one value of a row to the next.
  std::int64_t stride;
  Real type;
  /// Whether each vec8 is contiguous, on a multiple of 16 bytes.
  bool is_aligned;
};

struct FormatJob {
  ValueView values;
  /// ggml's blocks are `stored.places.codes.bytes`, of type `stored.places.block_type`.
  StoredArrays stored;
  std::int64_t rows;
  /// The next two are divisors, with no steps.
  portable::Axis vec8s_in_group;
  portable::Axis groups_in_row;
  /// Only for quantising.
  Quantizer quantizer;
  /// Only for quantising: the largest magnitude that the format holds.
  float limit;
};

enum class Direction { kDequantize, kQuantize };

/// The job for a matrix in a device's memory and a view of the same, non-empty shape. Nothing if no
/// kernel takes that format, shape or alignment.
std::optional<FormatJob> plan_format_job(Direction direction, const Codec& codec,
                                         const PackedMatrix& matrix,
                                         const std::vector<std::int64_t>& shape,
                                         const CopySide& values, Real type);

/// The kernels of a device that has addresses.
class FormatKernels {
 public:
  virtual ~FormatKernels() = default;

  virtual void dequantize(const FormatJob& job, Stream stream) = 0;
  /// First raises `*largest`, which starts as zero, to the bits of the values' largest magnitude.
  /// If that is NaN or over the job's limit, nothing is written.
  virtual void quantize(const FormatJob& job, std::uint32_t* largest, Stream stream) = 0;
};

}  // namespace subtile
