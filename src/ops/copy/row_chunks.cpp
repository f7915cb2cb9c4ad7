#include "ops/copy/row_chunks.hpp"

#include <algorithm>
#include <bit>
#include <cmath>
#include <numeric>

#include "base/arithmetic.hpp"
#include "base/fail.hpp"
#include "formats/groups.hpp"
#include "formats/quantize/host.hpp"
#include "formats/safetensors/layouts.hpp"
#include "ops/copy/copy_elements.hpp"
#include "ops/copy/transfer.hpp"
#include "runtime/tensor.hpp"
#include "runtime/threads/thread_pool.hpp"

namespace subtile {
namespace {

// As f32, a row block stays in the second-level cache between decoding and encoding.
constexpr std::int64_t kRowBlockValues = 1 << 15;
// Enough that the wait for a device is small beside the work.
constexpr std::int64_t kDeviceChunkValues = 1 << 20;

std::int64_t rows_holding(std::int64_t values, std::int64_t columns, std::int64_t multiple) {
  return round_up(divide_up(values, std::max<std::int64_t>(columns, 1)), multiple);
}

/// Shares out the rows, in runs that start on multiples of `multiple`. There is always a first
/// run, even of no rows, since it also writes what all rows share.
void for_each_run(const PackedMatrix& matrix, std::int64_t multiple, int workers,
                  FunctionRef<void(std::int64_t first, std::int64_t count, int worker)> task) {
  const std::int64_t run = rows_holding(kRowBlockValues, matrix.columns, multiple);
  parallel_for(std::max<std::int64_t>(divide_up(matrix.rows, run), 1), workers,
               [&](std::int64_t index, int worker) {
                 task(index * run, std::min(run, matrix.rows - index * run), worker);
               });
}

/// As `for_each_run`, with each run's rows decoded to f32.
void for_each_row_block(const Tensor& tensor, std::int64_t multiple, int workers,
                        FunctionRef<void(RowBlock block, int worker)> task) {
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
void check_range(const RowBlock& block, std::int64_t first, const Tensor& target) {
  const Format& format = target.format();
  const ValueRange range = format.codec().traits().range;
  if (block.values.empty() || are_within(block.values, std::min(-range.lowest, range.highest)))
    return;

  const std::int64_t columns = target.size() / rows_of(target.shape());
  for (std::int64_t i = 0; i < std::ssize(block.values); ++i) {
    const float value = block.values[i];
    if ((value >= range.lowest && value <= range.highest) ||
        (range.has_infinity && std::isinf(value)) || (range.has_nan && std::isnan(value))) {
      continue;
    }
    fail("{} holds values from {:g} to {:g}, but row {}, column {} is {:g}", format.name(),
         range.lowest, range.highest, (first + i) / columns, (first + i) % columns, value);
  }
}

/// Some rows of a tensor that is taken as a matrix.
struct Chunk {
  std::int64_t first;
  std::int64_t rows;
  std::int64_t columns;
};

/// Chunks that start on multiples of this many rows share no scale and no byte.
std::int64_t row_multiple(const Format& format, std::int64_t columns) {
  const BitsAndBytesLayout* layout = bitsandbytes_layout(format.codec());
  if (layout == nullptr || !layout->is_nested) return format.codec().traits().row_multiple;
  const std::int64_t run = layout->block * BitsAndBytesLayout::kNestedBlock;
  return run / std::gcd(run, columns);
}

struct Chunking {
  /// Whether to take the tensors as one chunk.
  bool is_whole = false;
  /// Whether chunks must have the tensors' own rows, however long those are.
  bool keeps_rows = false;
};

/// There is always a first chunk, even of no rows, since it also writes what all rows share.
void for_each_chunk(const Tensor& target, const Tensor& source, Chunking chunking,
                    FunctionRef<void(Chunk chunk)> task) {
  std::int64_t rows = rows_of(source.shape());
  std::int64_t columns = source.shape().empty() ? 1 : source.shape().back();
  // Blocks do not know where rows end, so a long row of them can be cut as many short ones.
  const auto is_blocks = [](const Tensor& side) { return side.format().block_size() > 1; };
  const auto can_be_cut = [&](const Tensor& side) {
    return is_blocks(side) || !side.format().is_quantized();
  };
  if (!chunking.keeps_rows && columns > kRowBlockValues &&
      (is_blocks(target) || is_blocks(source)) && can_be_cut(target) && can_be_cut(source)) {
    columns = std::gcd(columns, kRowBlockValues);
    rows = source.size() / columns;
  }
  if (chunking.is_whole) return task({0, rows, columns});

  const std::int64_t multiple =
      std::lcm(row_multiple(target.format(), columns), row_multiple(source.format(), columns));
  const std::int64_t step = target.device() == Device() && source.device() == Device()
                                ? threads() * rows_holding(2 * kRowBlockValues, columns, multiple)
                                : rows_holding(kDeviceChunkValues, columns, multiple);
  for (std::int64_t first = 0; first == 0 || first < rows; first += step) {
    task({first, std::min(step, rows - first), columns});
  }
}

/// A chunk of a dense tensor in a row-major format, as a tensor on the same bytes.
Tensor rows_in_place(const Tensor& tensor, Chunk chunk) {
  const Codec& codec = tensor.format().codec();
  const auto shared = codec.part_bytes(0, chunk.columns);
  const auto before = codec.part_bytes(chunk.first, chunk.columns);
  const auto sizes = codec.part_bytes(chunk.rows, chunk.columns);
  std::vector<Region> parts = tensor.state().parts;
  for (std::size_t i = 0; i < parts.size(); ++i) {
    parts[i] = parts[i].subregion(before[i] - shared[i], sizes[i]);
  }
  return make_tensor({{chunk.rows, chunk.columns}, tensor.format(), tensor.device(), parts});
}

/// The parts of GPTQ and AWQ are lines that each run through all the rows.
void gather_transposed(const Tensor& result, const Tensor& tensor, Chunk chunk, Stream stream) {
  const IntegerLayout& layout = *integer_layout(tensor.format().codec());
  const auto before = tensor.format().codec().part_bytes(chunk.first, chunk.columns);
  const std::int64_t groups = Groups(layout.group, chunk.columns).count;
  const std::int64_t code_lines =
      is_gptq(layout.packing) ? divide_up(chunk.columns * layout.bits, 32) : chunk.columns;
  const std::int64_t lines[] = {code_lines, groups, groups, 1};
  for (std::size_t i = 0; i < before.size(); ++i) {
    if (result.state().parts[i].bytes == 0) continue;
    const auto lines_of = [&](const Tensor& side) {
      return as_bytes(side.state().parts[i], side.device()).reshape({lines[i], -1});
    };
    const Tensor to = lines_of(result);
    const std::int64_t start = i < 3 ? before[i] / lines[i] : 0;  // All rows share group indices.
    transfer(to, lines_of(tensor).slice(1, start, start + to.shape().back()), stream);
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

bool has_rows_in_place(const Tensor& tensor) {
  return tensor.is_dense() && tensor.format().codec().traits().is_row_major;
}

/// A chunk of any tensor, as a dense one on the host.
Tensor fetch(const Tensor& tensor, Chunk chunk, Stream stream) {
  if (has_rows_in_place(tensor)) return to(rows_in_place(tensor, chunk), Device(), stream);
  if (tensor.device() == Device() && tensor.is_dense() && chunk.rows == rows_of(tensor.shape())) {
    return tensor;
  }
  Tensor result = empty({chunk.rows, chunk.columns}, tensor.format());
  if (tensor.format().is_quantized()) {
    gather_transposed(result, tensor, chunk, stream);
  } else {
    for_each_box(tensor, chunk.first * chunk.columns, result.reshape({result.size()}),
                 [&](const Tensor& box, const Tensor& run) { transfer(run, box, stream); });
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
  for_each_run(target_matrix, target.format().codec().traits().row_multiple, threads(),
               [&](std::int64_t first, std::int64_t count, int /*worker*/) {
                 repack_rows(from, source_matrix, to, target_matrix, first, count);
               });
}

}  // namespace

void encode_on_host(const Tensor& target, const Tensor& source, const EncodeOptions& options,
                    Stream stream) {
  if (target.bytes() == 0) return;
  const bool is_on_host = target.device() == Device();
  const Codec& codec = target.format().codec();
  const Chunking chunking{
      .is_whole = is_on_host && source.device() == Device() && source.is_dense(),
      .keeps_rows = options.importance != nullptr};

  const IntegerLayout* from = integer_layout(source.format().codec());
  const IntegerLayout* to = integer_layout(codec);
  bool repacks = from != nullptr && to != nullptr;
  for_each_chunk(target, source, chunking, [&](Chunk chunk) {
    repacks = repacks && can_repack(*from, packed_matrix(fetch(source, chunk, stream)), *to);
  });

  const bool checks_first = !repacks && (codec.traits().has_tensor_scale || options.keeps_target);
  std::vector<float> largest(threads());
  for_each_chunk(target, source, chunking, [&](Chunk chunk) {
    if (!checks_first) return;
    for_each_row_block(
        fetch(source, chunk, stream), 1, std::ssize(largest), [&](RowBlock block, int worker) {
          check_range(block, (chunk.first + block.first_row) * chunk.columns, target);
          if (codec.traits().has_tensor_scale)
            largest[worker] = std::max(largest[worker], largest_magnitude(block.values));
        });
  });

  std::vector<std::vector<float>> weights(largest.size());
  for_each_chunk(target, source, chunking, [&](Chunk chunk) {
    const Tensor values = fetch(source, chunk, stream);
    const Tensor place = rows_in_place(target, chunk);
    const Tensor encoded = is_on_host ? place : empty(place.shape(), place.format());
    const PackedMatrix matrix = packed_matrix(encoded);
    const auto encode = [&](RowBlock block, int worker) {
      const std::int64_t row = chunk.first + block.first_row;
      if (options.checks_range && !checks_first) check_range(block, row * chunk.columns, target);
      block.largest = std::ranges::max(largest);
      if (options.importance != nullptr) {
        weights[worker].resize(block.values.size());
        options.importance->weigh(row, block.values, weights[worker]);
        block.weights = weights[worker];
      }
      codec.encode(block, matrix);
    };
    if (repacks) {
      repack(encoded, values);
    } else {
      for_each_row_block(values, codec.traits().row_multiple, std::ssize(weights), encode);
    }
    if (!is_on_host) copy_bytes(place, encoded, stream_of_target(target, source, stream));
  });
}

void copy_in_chunks(const Tensor& target, const Tensor& source, Stream stream,
                    FunctionRef<Tensor(const Tensor& chunk)> decode) {
  for_each_chunk(target, source, {}, [&](Chunk chunk) {
    const Tensor values = decode(has_rows_in_place(source) ? rows_in_place(source, chunk)
                                                           : fetch(source, chunk, stream));
    const Stream its_stream =
        values.device() == source.device() ? stream : stream_of_target(target, source, stream);
    for_each_box(target, chunk.first * chunk.columns, values.reshape({values.size()}),
                 [&](const Tensor& box, const Tensor& run) { transfer(box, run, its_stream); });
    synchronize(target.device(), stream_of_target(target, source, stream));  // Before it is freed.
  });
}

}  // namespace subtile
