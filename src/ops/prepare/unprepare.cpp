// From prepared weights back to the packed tensor: a back end reads its layout back as a lowering,
// and the codec stores that.

#include <algorithm>
#include <cmath>
#include <utility>

#include "formats/safetensors/integer_matrix.hpp"
#include "formats/selection.hpp"
#include "ops/prepare/weights.hpp"
#include "runtime/out_of_memory.hpp"
#include "runtime/tensor.hpp"
#include "runtime/threads/thread_pool.hpp"

namespace subtile {
namespace {

/// A multiple of what `Codec::store` asks of concurrent calls.
constexpr std::int64_t kTaskRows = 64;

/// The size of each part for that shape, or nothing if the format cannot hold it.
std::vector<std::int64_t> sizes_if_held(const Extents& shape, const Format& format) {
  return shape.back() % format.block_size() == 0 ? part_bytes(shape, format)
                                                 : std::vector<std::int64_t>();
}

/// Zeros, but for the side parts that fit.
Tensor blank_tensor(const Extents& shape, const Format& format, const Origin* origin) {
  Tensor tensor = empty(shape, format);
  const PackedMatrix matrix = packed_matrix(tensor);
  for (const std::span<std::byte> part : matrix.parts) std::ranges::fill(part, std::byte{});
  // A slice of columns has lost its group indices, and can only have groups that are in order.
  if (const IntegerLayout* layout = integer_layout(format.codec()))
    IntegerMatrix(*layout, matrix).write_group_indices({});
  if (origin == nullptr || origin->format != format) return tensor;
  for (const auto& [index, bytes] : origin->side_parts) {
    if (bytes.size() == matrix.parts[index].size())
      std::ranges::copy(bytes, matrix.parts[index].begin());
  }
  return tensor;
}

/// Calls `task(lowering, first, count)` for runs of the tensor's rows that cover it. The lowering
/// has those rows under their numbers in the tensor.
void for_each_run(const WeightsState& state, const std::vector<std::unique_ptr<Lowering>>& segments,
                  FunctionRef<void(const Lowering&, std::int64_t, std::int64_t)> task) {
  const std::int64_t rows = state.experts() * state.rows();
  parallel_for(divide_up(rows, kTaskRows), threads(), [&](std::int64_t index, int /*worker*/) {
    const std::int64_t end = std::min((index + 1) * kTaskRows, rows);
    for (std::int64_t first = index * kTaskRows; first < end;) {
      std::int64_t within = first % state.rows();
      std::size_t place = 0;
      for (; within >= state.segments[place].rows; ++place) within -= state.segments[place].rows;
      const std::int64_t own_rows = state.segments[place].rows;
      const std::int64_t shift = first / state.rows() * state.padded(own_rows) + within - first;
      const Lowering* const segment = segments[place].get();
      const std::int64_t count = std::min(own_rows - within, end - first);
      task(*select_rows(segment->matrix(), rows,
                        [=](std::int64_t row) { return RowSource{segment, row + shift}; }),
           first, count);
      first += count;
    }
  });
}

bool have_equal_values(const Lowering& a, const Lowering& b, std::int64_t first,
                       std::int64_t count) {
  struct Side {
    const Lowering& lowering;
    LoweredRow row{lowering.matrix().encoding, lowering.matrix().columns};
    std::vector<std::int64_t> places = lowered_places(lowering.matrix());

    double operator[](std::size_t column) const {
      return weight_value(lowering.matrix().encoding, row, places[column]);
    }
  } one{a}, other{b};
  for (std::int64_t row = first; row < first + count; ++row) {
    a.lower_row(row, one.row);
    b.lower_row(row, other.row);
    for (std::size_t column = 0; column < one.places.size(); ++column) {
      const double value = one[column];
      if (value != other[column] && !(std::isnan(value) && std::isnan(other[column]))) return false;
    }
  }
  return true;
}

}  // namespace

Origin origin_of(const Tensor& tensor, const Extents& shape) {
  Origin origin{.format = tensor.format(), .is_whole = shape == tensor.shape()};
  const std::vector<std::int64_t> sizes = sizes_if_held(shape, tensor.format());
  for (const int index : tensor.format().codec().side_parts(tensor.shape().back())) {
    const Region& part = tensor.state().parts[index];
    if (sizes.empty() || sizes[index] != part.bytes) continue;
    std::vector<std::byte>& bytes = origin.side_parts[index];
    bytes.resize(part.bytes);
    backend_of(tensor.device()).download(bytes.data(), part, {});
  }
  return origin;
}

Tensor unprepare(const Weights& weights) try {
  const WeightsState& state = weights.state();
  const Format& format = state.format;
  if (sizes_if_held(state.shape, format).empty()) fail_to_store(format.codec());
  if (state.segments.empty()) return blank_tensor(state.shape, format, nullptr);
  std::vector<std::unique_ptr<Lowering>> segments;
  segments.reserve(state.segments.size());
  for (const Segment& segment : state.segments) segments.push_back(segment.prepared->read_back());

  // Plain elements that were prepared as f32 are stored as that, and then converted.
  const bool converts =
      !format.is_quantized() && segments.front()->matrix().encoding.values == Values::kF32;
  const Origin& origin = *state.segments.front().origin;
  Tensor result = blank_tensor(state.shape, converts ? Format("f32") : format, &origin);
  const PackedMatrix matrix = packed_matrix(result);
  for_each_run(state, segments, [&](const Lowering& rows, std::int64_t first, std::int64_t count) {
    result.format().codec().store(rows, first, count, matrix);
  });
  if (result.format() != format) {
    const Tensor values = std::exchange(result, blank_tensor(state.shape, format, nullptr));
    copy(result, values);
  }
  if (segments.size() == 1 && origin.is_whole && origin.format == format) return result;

  const std::unique_ptr<Lowering> stored = format.codec().lower(packed_matrix(result));
  for_each_run(state, segments, [&](const Lowering& rows, std::int64_t first, std::int64_t count) {
    if (!have_equal_values(rows, *stored, first, count)) fail_to_store(format.codec());
  });
  return result;
} catch (...) {
  rethrow_as_error();
}

}  // namespace subtile
