#include <subtile/quantize.hpp>

#include <algorithm>
#include <bit>
#include <cmath>

#include <subtile/copy.hpp>

#include "base/arithmetic.hpp"
#include "base/fail.hpp"
#include "formats/fitting.hpp"
#include "formats/layouts.hpp"
#include "ops/block_plan.hpp"
#include "ops/copy.hpp"
#include "ops/weights.hpp"
#include "runtime/tensor.hpp"
#include "runtime/thread_pool.hpp"

namespace subtile {
namespace {

// As f32, a band stays in the second-level cache between decoding and encoding.
constexpr std::int64_t kBandValues = 1 << 15;
// The most that a copy dequantises at once, where no kernel writes straight to its target.
constexpr std::int64_t kPieceValues = 1 << 22;

/// Shares out the rows, in runs that start on multiples of `multiple`. There is always a first
/// run, even of no rows, since it also writes what belongs to no row.
void for_each_run(const PackedMatrix& matrix, std::int64_t multiple, int workers,
                  FunctionRef<void(std::int64_t first, std::int64_t count, int worker)> task) {
  const std::int64_t run =
      round_up(divide_up(kBandValues, std::max<std::int64_t>(matrix.columns, 1)), multiple);
  parallel_for(std::max<std::int64_t>(divide_up(matrix.rows, run), 1), workers,
               [&](std::int64_t index, int worker) {
                 task(index * run, std::min(run, matrix.rows - index * run), worker);
               });
}

/// The same, with the rows decoded.
void for_each_band(const Tensor& tensor, std::int64_t multiple, int workers,
                   FunctionRef<void(Band band, int worker)> task) {
  const PackedMatrix matrix = packed_matrix(tensor);
  const std::byte* bytes = matrix.parts.front().data();
  const bool is_decoded = tensor.format().codec().traits().real == Real::kF32 &&
                          reinterpret_cast<std::uintptr_t>(bytes) % alignof(float) == 0;
  std::vector<std::vector<float>> scratch(workers);
  for_each_run(matrix, multiple, workers, [&](std::int64_t first, std::int64_t count, int worker) {
    if (is_decoded) {
      const float* start = reinterpret_cast<const float*>(bytes) + first * matrix.columns;
      return task({first, count, std::span(start, count * matrix.columns)}, worker);
    }
    scratch[worker].resize(count * matrix.columns);
    const std::span<float> values = scratch[worker];
    for (std::int64_t row = 0; row < count; ++row) {
      tensor.format().codec().decode_row(matrix, first + row,
                                         values.subspan(row * matrix.columns, matrix.columns));
    }
    task({first, count, values}, worker);
  });
}

// Magnitudes are in the order of their bits, with NaN last, so three integer steps check each.
bool are_within(std::span<const float> values, float limit) {
  const auto magnitude = [](float value) {
    return std::bit_cast<std::int32_t>(value) & 0x7FFFFFFF;
  };
  std::int32_t margins = 0;
#pragma GCC unroll 8
  for (const float value : values) margins |= magnitude(limit) - magnitude(value);
  return margins >= 0;
}

void check_range(const Band& band, const Format& format) {
  const ValueRange range = format.codec().traits().range;
  if (band.values.empty() || are_within(band.values, std::min(-range.lowest, range.highest)))
    return;

  const std::int64_t columns = std::ssize(band.values) / band.rows;
  for (std::int64_t i = 0; i < std::ssize(band.values); ++i) {
    const float value = band.values[i];
    if ((value >= range.lowest && value <= range.highest) ||
        (range.has_infinity && std::isinf(value)) || (range.has_nan && std::isnan(value))) {
      continue;
    }
    fail("{} holds values from {:g} to {:g}, but row {}, column {} is {:g}", format.name(),
         range.lowest, range.highest, band.first_row + i / columns, i % columns, value);
  }
}

float largest_in(const Tensor& tensor, const Format& target) {
  const int workers = threads();
  std::vector<float> largest(workers);
  for_each_band(tensor, 1, workers, [&](Band band, int worker) {
    check_range(band, target);
    largest[worker] = std::max(largest[worker], largest_magnitude(band.values));
  });
  return *std::ranges::max_element(largest);
}

bool try_to_repack(const Tensor& source, const Tensor& target) {
  const IntegerLayout* from = integer_layout(source.format().codec());
  const IntegerLayout* to = integer_layout(target.format().codec());
  const PackedMatrix source_matrix = packed_matrix(source);
  if (from == nullptr || to == nullptr || !can_repack(*from, source_matrix, *to)) return false;
  const PackedMatrix target_matrix = packed_matrix(target);
  for_each_run(target_matrix, target.format().codec().traits().band_rows, threads(),
               [&](std::int64_t first, std::int64_t count, int /*worker*/) {
                 repack_rows(*from, source_matrix, *to, target_matrix, first, count);
               });
  return true;
}

/// What becomes of a value that the target cannot hold.
enum class Excess { kIsAnError, kRounds };

Tensor convert_on_host(const Tensor& tensor, const Format& format, Excess excess) {
  const Tensor target = empty(tensor.shape(), format);
  const Tensor source = dense(to(tensor, Device()));
  if (target.bytes() == 0 || try_to_repack(source, target)) return to(target, tensor.device());

  const Codec& codec = format.codec();
  const float largest = codec.traits().has_tensor_scale ? largest_in(source, format) : 0;
  const PackedMatrix matrix = packed_matrix(target);
  for_each_band(source, codec.traits().band_rows, threads(), [&](Band band, int /*worker*/) {
    if (excess == Excess::kIsAnError) check_range(band, format);
    band.largest = largest;
    codec.encode(band, matrix);
  });
  return to(target, tensor.device());
}

using Direction = BlockPlan::Direction;

/// Throws if a kernel could not write the target while it reads the source.
void check_apart(const Tensor& blocks, const Tensor& values) {
  if (blocks.device() != values.device()) return;
  const Region storage = placement_of(values).storage;
  const bool has_addresses = values.device().kind() != DeviceKind::kOpenCl;
  const auto start_of = [](const Region& region) {
    return reinterpret_cast<std::uintptr_t>(region.base) + region.offset;
  };
  for (const Region& part : blocks.state().parts) {
    if (!has_addresses && part.base != storage.base) continue;
    if (start_of(part) < start_of(storage) + storage.bytes &&
        start_of(storage) < start_of(part) + part.bytes) {
      fail("the source and the target of a copy overlap; go through an `empty` tensor");
    }
  }
}

/// False if the device has no kernel for it, or met a value out of range, which the host can name.
bool try_to_quantize_on_device(const Tensor& target, const Tensor& source, Stream stream) {
  auto plan = plan_blocks(target, source, Direction::kQuantize, Overflow::kSaturates);
  if (!plan) return false;
  check_apart(target, source);
  const Tensor refusal = empty({}, "u8", target.device());
  fill(refusal, 0, stream);
  plan->parts.back() = refusal.state().parts.front();
  copier_of(target.device()).convert_blocks(*plan, stream);
  return *static_cast<const std::uint8_t*>(to(refusal, Device(), stream).data()) == 0;
}

bool try_to_dequantize_on_device(const Tensor& target, const Tensor& source, Overflow overflow,
                                 Stream stream) {
  const auto plan = plan_blocks(source, target, Direction::kDequantize, overflow);
  if (!plan) return false;
  copier_of(target.device()).convert_blocks(*plan, stream);
  return true;
}

/// For a format that has no kernel of its own.
Tensor dequantize_prepared(const Tensor& tensor, const Format& format) {
  const Weights weights = prepare(tensor.reshape({-1, tensor.shape().back()}));
  const Tensor result = dequantize(weights, format);
  synchronize(tensor.device());  // The weights are freed on return.
  return result.reshape(tensor.shape());
}

/// The source is freed on return.
void copy_temporary(const Tensor& target, const Tensor& source, Stream stream) {
  copy(target, source, stream);
  if (target.device() == source.device()) synchronize(target.device(), stream);
}

void dequantize_in_pieces(const Tensor& target, const Tensor& source, Stream stream) {
  const Extents& shape = source.shape();
  if (source.size() <= kPieceValues || !has_separate_slices(shape, source.format())) {
    return copy_temporary(target, dequantize(source), stream);
  }
  if (shape.front() == 1) return dequantize_in_pieces(target[0], source[0], stream);
  const std::int64_t step =
      std::max<std::int64_t>(kPieceValues / (source.size() / shape.front()), 1);
  for (std::int64_t first = 0; first < shape.front(); first += step) {
    const std::int64_t end = std::min(first + step, shape.front());
    dequantize_in_pieces(target.slice(0, first, end), source.slice(0, first, end), stream);
  }
}

void check_is_writable(const Format& format) {
  if (!format.is_writable()) fail("{} can be read but not written", format.name());
}

}  // namespace

Tensor quantize(const Tensor& tensor, const Format& format) {
  if (tensor.format() == format) return tensor;
  check_is_writable(format);
  if (tensor.device() != Device() && format.is_quantized() && tensor.size() > 0) {
    Tensor result = empty(tensor.shape(), format, tensor.device());
    if (try_to_quantize_on_device(result, tensor, {})) return result;
  }
  return convert_on_host(tensor, format, Excess::kIsAnError);
}

Tensor dequantize(const Tensor& tensor, const Format& format) {
  real_type(format, "the result of dequantize");
  const bool is_plain = !tensor.format().is_quantized();
  if (tensor.size() == 0 || (tensor.device() == Device() && !is_plain)) {
    return convert_on_host(tensor, format, Excess::kRounds);
  }
  Tensor result = empty(tensor.shape(), format, tensor.device());
  if (is_plain) {
    copy_elements(result, tensor, Overflow::kIsInfinite, {});
  } else if (!try_to_dequantize_on_device(result, tensor, Overflow::kIsInfinite, {})) {
    result = tensor;  // Frees its memory for the result below.
    return tensor.shape().size() < 2 ? convert_on_host(tensor, format, Excess::kRounds)
                                     : dequantize_prepared(tensor, format);
  }
  synchronize(tensor.device());
  return result;
}

void copy_quantized(const Tensor& target, const Tensor& source, Stream stream) {
  const bool quantizes = target.format().is_quantized();
  if (quantizes) {
    check_is_writable(target.format());
    if (try_to_quantize_on_device(target, source, stream)) return;
  } else {
    check_apart(source, target);
    plan_elements(target, target, Overflow::kSaturates);  // Refuses one whose elements repeat.
    if (try_to_dequantize_on_device(target, source, Overflow::kSaturates, stream)) return;
  }
  if (source.device() != Device()) synchronize(source.device(), stream);
  if (quantizes) {
    copy_temporary(target, quantize(source, target.format()), stream);
  } else {
    dequantize_in_pieces(target, source, stream);
  }
}

bool is_quantized_copy_queued(const Tensor& target, const Tensor& source) {
  return !target.format().is_quantized() &&
         plan_blocks(source, target, Direction::kDequantize, Overflow::kSaturates);
}

std::string explain_quantized(const Tensor& target, const Tensor& source) {
  const bool quantizes = target.format().is_quantized();
  const bool has_kernel =
      quantizes
          ? plan_blocks(target, source, Direction::kQuantize, Overflow::kSaturates).has_value()
          : plan_blocks(source, target, Direction::kDequantize, Overflow::kSaturates).has_value();
  return fmt::format("{}{}", quantizes ? "quantize" : "dequantize",
                     has_kernel ? "" : ", then copy");
}

Tensor random(Extents shape, const Format& format, std::uint64_t seed) {
  Tensor tensor = empty(std::move(shape), format);
  format.codec().randomize(packed_matrix(tensor), seed);
  return tensor;
}

}  // namespace subtile
