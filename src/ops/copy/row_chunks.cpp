#include "ops/copy/row_chunks.hpp"

#include <algorithm>
#include <bit>
#include <cmath>
#include <numeric>

#include <subtile/copy.hpp>
#include <subtile/quantize.hpp>

#include "base/arithmetic.hpp"
#include "base/fail.hpp"
#include "formats/groups.hpp"
#include "formats/quantize/fitting.hpp"
#include "formats/safetensors/layouts.hpp"
#include "ops/copy/copy.hpp"
#include "runtime/tensor.hpp"
#include "runtime/threads/thread_pool.hpp"

namespace subtile {
namespace {

// As f32, a band stays in the second-level cache between decoding and encoding.
constexpr std::int64_t kBandValues = 1 << 15;
// Enough that the wait for a device is small beside the work.
constexpr std::int64_t kDevicePieceValues = 1 << 20;

std::int64_t rows_holding(std::int64_t values, std::int64_t columns, std::int64_t multiple) {
  return round_up(divide_up(values, std::max<std::int64_t>(columns, 1)), multiple);
}

/// Shares out the rows, in runs that start on multiples of `multiple`. There is always a first
/// run, even of no rows, since it also writes what belongs to no row.
void for_each_run(const PackedMatrix& matrix, std::int64_t multiple, int workers,
                  FunctionRef<void(std::int64_t first, std::int64_t count, int worker)> task) {
  const std::int64_t run = rows_holding(kBandValues, matrix.columns, multiple);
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

/// `first` is the place of the first value in the target, in row-major order.
void check_range(const Band& band, std::int64_t first, const Tensor& target) {
  const Format& format = target.format();
  const ValueRange range = format.codec().traits().range;
  if (band.values.empty() || are_within(band.values, std::min(-range.lowest, range.highest)))
    return;

  const std::int64_t columns = target.size() / rows_of(target.shape());
  for (std::int64_t i = 0; i < std::ssize(band.values); ++i) {
    const float value = band.values[i];
    if ((value >= range.lowest && value <= range.highest) ||
        (range.has_infinity && std::isinf(value)) || (range.has_nan && std::isnan(value))) {
      continue;
    }
    fail("{} holds values from {:g} to {:g}, but row {}, column {} is {:g}", format.name(),
         range.lowest, range.highest, (first + i) / columns, (first + i) % columns, value);
  }
}

/// Some rows of a tensor that is taken as a matrix.
struct Piece {
  std::int64_t first;
  std::int64_t rows;
  std::int64_t columns;
};

/// Pieces that start on multiples of this many rows share no scale and no byte.
std::int64_t row_multiple(const Format& format, std::int64_t columns) {
  const BitsAndBytesLayout* layout = bitsandbytes_layout(format.codec());
  if (layout == nullptr || !layout->is_nested) return format.codec().traits().band_rows;
  const std::int64_t run = layout->block * BitsAndBytesLayout::kNestedBlock;
  return run / std::gcd(run, columns);
}

/// There is always a first piece, as there is a first run. `is_whole` asks for no other.
void for_each_piece(const Tensor& target, const Tensor& source, bool is_whole,
                    FunctionRef<void(Piece piece)> task) {
  std::int64_t rows = rows_of(source.shape());
  std::int64_t columns = source.shape().empty() ? 1 : source.shape().back();
  // Blocks do not know where rows end, so a long row of them can be cut as many short ones.
  const auto is_blocks = [](const Tensor& side) { return side.format().block_size() > 1; };
  const auto can_be_cut = [&](const Tensor& side) {
    return is_blocks(side) || !side.format().is_quantized();
  };
  if (columns > kBandValues && (is_blocks(target) || is_blocks(source)) && can_be_cut(target) &&
      can_be_cut(source)) {
    columns = std::gcd(columns, kBandValues);
    rows = source.size() / columns;
  }
  if (is_whole) return task({0, rows, columns});

  const std::int64_t multiple =
      std::lcm(row_multiple(target.format(), columns), row_multiple(source.format(), columns));
  const std::int64_t step = target.device() == Device() && source.device() == Device()
                                ? threads() * rows_holding(2 * kBandValues, columns, multiple)
                                : rows_holding(kDevicePieceValues, columns, multiple);
  for (std::int64_t first = 0; first == 0 || first < rows; first += step) {
    task({first, std::min(step, rows - first), columns});
  }
}

/// A piece of a dense tensor in a row-major format, as a tensor on the same bytes.
Tensor window(const Tensor& tensor, Piece piece) {
  const Codec& codec = tensor.format().codec();
  const auto of_no_row = codec.part_bytes(0, piece.columns);
  const auto before = codec.part_bytes(piece.first, piece.columns);
  const auto sizes = codec.part_bytes(piece.rows, piece.columns);
  std::vector<Region> parts = tensor.state().parts;
  for (std::size_t i = 0; i < parts.size(); ++i) {
    parts[i] = parts[i].subregion(before[i] - of_no_row[i], sizes[i]);
  }
  return make_tensor({{piece.rows, piece.columns}, tensor.format(), tensor.device(), parts});
}

/// The parts of GPTQ and AWQ are lines that each run through all the rows.
void gather_transposed(const Tensor& result, const Tensor& tensor, Piece piece, Stream stream) {
  const IntegerLayout& layout = *integer_layout(tensor.format().codec());
  const auto before = tensor.format().codec().part_bytes(piece.first, piece.columns);
  const std::int64_t groups = Groups(layout.group, piece.columns).count;
  const std::int64_t code_lines =
      is_gptq(layout.packing) ? divide_up(piece.columns * layout.bits, 32) : piece.columns;
  const std::int64_t lines[] = {code_lines, groups, groups, 1};
  for (std::size_t i = 0; i < before.size(); ++i) {
    if (result.state().parts[i].bytes == 0) continue;
    const auto lines_of = [&](const Tensor& side) {
      return as_bytes(side.state().parts[i], side.device()).reshape({lines[i], -1});
    };
    const Tensor to = lines_of(result);
    const std::int64_t start = i < 3 ? before[i] / lines[i] : 0;  // Group indices are of no row.
    copy(to, lines_of(tensor).slice(1, start, start + to.shape().back()), stream);
  }
}

/// Pairs the values of `view` from `first`, in row-major order, with all those of the vector `run`,
/// in views of equal shape.
void for_each_box(const Tensor& view, std::int64_t first, const Tensor& run,
                  FunctionRef<void(const Tensor& box, const Tensor& part_of_run)> task) {
  if (run.size() == 0) return;
  if (run.size() == view.size()) return task(view, run.reshape(view.shape()));
  const std::int64_t inner = view.size() / view.shape().front();
  for (std::int64_t done = 0; done < run.size();) {
    const std::int64_t index = (first + done) / inner;
    const std::int64_t within = (first + done) % inner;
    const std::int64_t whole = within == 0 ? (run.size() - done) / inner : 0;
    const std::int64_t count =
        whole > 0 ? whole * inner : std::min(inner - within, run.size() - done);
    for_each_box(whole > 0 ? view.slice(0, index, index + whole) : view[index], within,
                 run.slice(0, done, done + count), task);
    done += count;
  }
}

bool has_windows(const Tensor& tensor) {
  return tensor.is_dense() && tensor.format().codec().traits().is_row_major;
}

/// A piece of any tensor, as a dense one on the host.
Tensor fetch(const Tensor& tensor, Piece piece, Stream stream) {
  if (has_windows(tensor)) return to(window(tensor, piece), Device(), stream);
  if (tensor.device() == Device() && tensor.is_dense() && piece.rows == rows_of(tensor.shape())) {
    return tensor;
  }
  Tensor result = empty({piece.rows, piece.columns}, tensor.format());
  if (tensor.format().is_quantized()) {
    gather_transposed(result, tensor, piece, stream);
  } else {
    for_each_box(tensor, piece.first * piece.columns, result.reshape({result.size()}),
                 [&](const Tensor& box, const Tensor& run) { copy(run, box, stream); });
  }
  return result;
}

/// A stream belongs to the source's device, unless that is the host.
Stream stream_of_target(const Tensor& target, const Tensor& source, Stream stream) {
  return source.device() == Device() || source.device() == target.device() ? stream : Stream();
}

void repack(const Tensor& target, const Tensor& source) {
  const IntegerLayout& from = *integer_layout(source.format().codec());
  const IntegerLayout& to = *integer_layout(target.format().codec());
  const PackedMatrix source_matrix = packed_matrix(source);
  const PackedMatrix target_matrix = packed_matrix(target);
  for_each_run(target_matrix, target.format().codec().traits().band_rows, threads(),
               [&](std::int64_t first, std::int64_t count, int /*worker*/) {
                 repack_rows(from, source_matrix, to, target_matrix, first, count);
               });
}

}  // namespace

void encode_in_pieces(const Tensor& target, const Tensor& source, Excess excess, Stream stream) {
  if (target.bytes() == 0) return;
  const bool is_on_host = target.device() == Device();
  const bool is_whole = is_on_host && source.device() == Device() && source.is_dense();
  const Codec& codec = target.format().codec();

  const IntegerLayout* from = integer_layout(source.format().codec());
  const IntegerLayout* to = integer_layout(codec);
  bool repacks = from != nullptr && to != nullptr;
  std::vector<float> largest(threads());
  for_each_piece(target, source, is_whole, [&](Piece piece) {
    repacks = repacks && can_repack(*from, packed_matrix(fetch(source, piece, stream)), *to);
    if (!codec.traits().has_tensor_scale) return;
    for_each_band(fetch(source, piece, stream), 1, std::ssize(largest), [&](Band band, int worker) {
      check_range(band, (piece.first + band.first_row) * piece.columns, target);
      largest[worker] = std::max(largest[worker], largest_magnitude(band.values));
    });
  });

  for_each_piece(target, source, is_whole, [&](Piece piece) {
    const Tensor values = fetch(source, piece, stream);
    const Tensor place = window(target, piece);
    const Tensor encoded = is_on_host ? place : empty(place.shape(), place.format());
    if (repacks) {
      repack(encoded, values);
    } else {
      const PackedMatrix matrix = packed_matrix(encoded);
      for_each_band(values, codec.traits().band_rows, threads(), [&](Band band, int /*worker*/) {
        if (excess == Excess::kIsAnError) {
          check_range(band, (piece.first + band.first_row) * piece.columns, target);
        }
        band.largest = *std::ranges::max_element(largest);
        codec.encode(band, matrix);
      });
    }
    if (!is_on_host) copy_bytes(place, encoded, stream_of_target(target, source, stream));
  });
}

void dequantize_in_pieces(const Tensor& target, const Tensor& source, Stream stream) {
  if (source.device() != Device()) synchronize(source.device(), stream);
  for_each_piece(target, source, false, [&](Piece piece) {
    const Tensor values =
        dequantize(has_windows(source) ? window(source, piece) : fetch(source, piece, stream));
    const Stream its_stream =
        values.device() == source.device() ? stream : stream_of_target(target, source, stream);
    for_each_box(target, piece.first * piece.columns, values.reshape({values.size()}),
                 [&](const Tensor& box, const Tensor& run) { copy(box, run, its_stream); });
    synchronize(target.device(), stream_of_target(target, source, stream));  // Before it is freed.
  });
}

}  // namespace subtile
