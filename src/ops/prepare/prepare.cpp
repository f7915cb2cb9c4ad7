// The calls that make prepared weights: from a tensor, or from parts of other weights.

#include <algorithm>
#include <array>
#include <optional>
#include <utility>

#include <subtile/quantize.hpp>

#include "base/fail.hpp"
#include "formats/selection.hpp"
#include "ops/matmul/operand.hpp"
#include "ops/prepare/source.hpp"
#include "ops/prepare/weights.hpp"
#include "runtime/mapped_file.hpp"
#include "runtime/out_of_memory.hpp"
#include "runtime/tensor.hpp"

namespace subtile {
namespace {

constexpr int kStorageAlignment = 256;

/// Some rows of each expert in a lowering.
struct RowChunk {
  const Lowering* lowering;
  std::int64_t expert_stride;
  std::int64_t first_expert;
  Range rows;
  /// The weights that the lowering reads back, if it does.
  const Prepared* prepared = nullptr;
};

/// Shrinks the state's shape to the slice, and says where that lay.
Box cut(WeightsState& state, int dimension, Range range) {
  const int rank = static_cast<int>(state.shape.size());
  if (dimension < 0 || dimension >= rank) {
    fail("weights of {} have no dimension {}", describe(state.shape), dimension);
  }
  if (range.start < 0 || range.start > range.stop || range.stop > state.shape[dimension]) {
    fail("the slice from {} to {} is outside dimension {} of weights of {}", range.start,
         range.stop, dimension, describe(state.shape));
  }
  Box box = whole_box(state.shape);
  *std::array{&box.experts, &box.rows, &box.columns}[dimension + 3 - rank] = range;
  state.shape[dimension] = range.size();
  return box;
}

/// The memory for a matrix: the start of `storage`, or new memory if that is null.
Region find_storage(const LoweredMatrix& matrix, Device device, const Region* storage) {
  Backend& backend = backend_of(device);
  const std::int64_t bytes = backend.prepared_bytes(matrix);
  if (storage == nullptr) return backend.allocate(bytes);
  if (storage->bytes < bytes) {
    fail("the storage has {} bytes, but these weights need {}; see `prepared_bytes`",
         storage->bytes, bytes);
  }
  return storage->subregion(0, bytes);
}

/// Appends the chunks, which differ only in their rows, as one segment.
void add_segment(WeightsState& state, const std::vector<RowChunk>& chunks, Range columns,
                 const Region* storage = nullptr) {
  std::int64_t rows = 0;
  for (const RowChunk& chunk : chunks) rows += chunk.rows.size();
  const std::int64_t padded = state.padded(rows);
  const auto locate = [&](std::int64_t index) {
    std::int64_t row = std::min(index % padded, rows - 1);  // Padding repeats the last row.
    const RowChunk* chunk = chunks.data();
    for (; row >= chunk->rows.size(); ++chunk) row -= chunk->rows.size();
    const std::int64_t expert = chunk->first_expert + index / padded;
    return std::pair(chunk, expert * chunk->expert_stride + chunk->rows.start + row);
  };
  const auto all_columns = select_rows(chunks.front().lowering->matrix(), state.experts() * padded,
                                       [&](std::int64_t index) {
                                         const auto [chunk, row] = locate(index);
                                         return RowSource{chunk->lowering, row};
                                       });
  const bool is_cut = columns.size() < all_columns->matrix().source_columns;

  DevicePacker* const packer = find_packer(state.device);
  if (packer != nullptr && chunks.front().prepared != nullptr) {
    std::optional<ColumnSelection> selection;
    if (is_cut) selection = select_columns(all_columns->matrix(), columns.start, columns.stop);
    const LoweredMatrix& matrix = selection ? selection->matrix : all_columns->matrix();
    const auto source = [&](std::int64_t index) {
      const auto [chunk, row] = locate(index);
      return RowOfPrepared{chunk->prepared, row};
    };
    state.segments.push_back({rows, matrix,
                              packer->select(matrix, source, selection ? &*selection : nullptr,
                                             find_storage(matrix, state.device, storage))});
    return;
  }
  const auto some_columns =
      is_cut ? select_columns(*all_columns, columns.start, columns.stop) : nullptr;
  const Lowering& lowering = is_cut ? *some_columns : *all_columns;
  Region memory = find_storage(lowering.matrix(), state.device, storage);
  state.segments.push_back(
      {rows, lowering.matrix(), backend_of(state.device).prepare(lowering, std::move(memory))});
  if (state.is_stack()) state.segments.back().prepared->expect_stack();
}

WeightsState describe_weights(const Tensor& tensor, Device device) {
  if (tensor.shape().size() != 3) check_is_matrix(tensor);
  return {tensor.shape(), tensor.format(), device};
}

/// What the weights take on their device, given some rows of them on the host.
std::int64_t bytes_like(const WeightsState& state, const Tensor& rows) {
  LoweredMatrix matrix = state.format.codec().lower(packed_matrix(rows))->matrix();
  matrix.rows = state.experts() * state.padded(state.rows());
  return backend_of(state.device).prepared_bytes(matrix);
}

/// The parts side by side, in their own storage. `verb` says what is being done with them.
WeightsState line_up(const std::vector<Weights>& parts, std::string_view verb) {
  if (parts.empty()) fail("there are no weights to {}", verb);
  WeightsState state{parts.front().shape(), parts.front().format(), parts.front().device()};
  std::int64_t rows = 0;
  for (const Weights& part : parts) {
    const WeightsState& own = part.state();
    if (own.device != state.device || own.is_stack() != state.is_stack() ||
        own.experts() != state.experts() || own.columns() != state.columns()) {
      fail("weights of {} on {} cannot be {}ed with {} on {}: they may differ only in N",
           describe(own.shape), own.device.name(), verb, describe(state.shape),
           state.device.name());
    }
    rows += own.rows();
    state.segments.insert(state.segments.end(), own.segments.begin(), own.segments.end());
  }
  state.shape[state.shape.size() - 2] = rows;
  return state;
}

Weights prepare_box(const Tensor& tensor, WeightsState state, const Box& box,
                    const Region* storage = nullptr) {
  if (size_of(state.shape) == 0) return make_weights(std::move(state));
  const FileGuard guard(tensor);
  const Source source(tensor, state, box);
  if (const std::optional<DeviceSource> staged = source.stage()) {
    Region memory = find_storage(staged->form.matrix, state.device, storage);
    state.segments.push_back({box.rows.size(), staged->form.matrix,
                              staged->packer->pack(staged->form, staged->rows, std::move(memory))});
  } else {
    const Tensor on_host = to(source.tensor(), Device());
    const auto lowering = tensor.format().codec().lower(packed_matrix(on_host));
    const Box& part = source.box();
    add_segment(state, {{lowering.get(), source.expert_stride(), part.experts.start, part.rows}},
                part.columns, storage);
  }
  state.segments.front().origin = std::make_shared<Origin>(origin_of(tensor, state.shape));
  return make_weights(std::move(state));
}

/// The origin of a segment that is sliced or joined from one of that origin.
std::shared_ptr<Origin> part_of(Origin origin) {
  origin.is_whole = false;
  return std::make_shared<Origin>(std::move(origin));
}

bool can_merge(const LoweredMatrix& a, const LoweredMatrix& b) {
  return a.encoding == b.encoding && a.columns == b.columns && a.column_sources == b.column_sources;
}

}  // namespace

Weights prepare(const Tensor& tensor, Device device) try {
  WeightsState state = describe_weights(tensor, device);
  const Box box = whole_box(state.shape);
  return prepare_box(tensor, std::move(state), box);
} catch (...) {
  rethrow_as_error();
}

Weights prepare(const Tensor& tensor) { return prepare(tensor, tensor.device()); }

Weights prepare(const Tensor& tensor, const Tensor& storage) try {
  const Device device = storage.device();
  WeightsState state = describe_weights(tensor, device);
  const Region& memory = check_memory(storage, "the storage", device);
  check_writable(storage, "the storage");
  if (start_of(memory, device) % kStorageAlignment != 0) {
    fail("the storage does not start on a multiple of {} bytes", kStorageAlignment);
  }
  if (tensor.device() == device) check_apart(storage, "the storage", tensor, "the tensor");
  const Box box = whole_box(state.shape);
  return prepare_box(tensor, std::move(state), box, &memory);
} catch (...) {
  rethrow_as_error();
}

Weights prepare(const Tensor& tensor, Device device, const Shard& shard) try {
  WeightsState state = describe_weights(tensor, device);
  const Box box = cut(state, shard.dimension, {shard.start, shard.stop});
  return prepare_box(tensor, std::move(state), box);
} catch (...) {
  rethrow_as_error();
}

std::int64_t prepared_bytes(const Tensor& tensor, Device device) try {
  const FileGuard guard(tensor);
  const WeightsState state = describe_weights(tensor, device);
  return tensor.size() == 0 ? 0 : bytes_like(state, dense(to(tensor, Device())));
} catch (...) {
  rethrow_as_error();
}

std::int64_t prepared_bytes(const Extents& shape, const Format& format, Device device) try {
  if (shape.size() != 2 && shape.size() != 3) {
    fail("weights must be [N, K] or [E, N, K], but the shape is {}", describe(shape));
  }
  part_bytes(shape, format);  // Throws if the format cannot hold the shape.
  if (size_of(shape) == 0) return 0;
  // A lowering may read a table or a tensor's scale, so it needs a row with valid bytes.
  return bytes_like({shape, format, device}, random({1, shape.back()}, format));
} catch (...) {
  rethrow_as_error();
}

Weights Weights::slice(int dimension, std::int64_t start, std::int64_t stop) const try {
  WeightsState state{shape(), format(), device()};
  const Box box = cut(state, dimension, {start, stop});
  std::int64_t first = 0;
  for (const Segment& segment : state_->segments) {
    const Range rows{std::max<std::int64_t>(box.rows.start - first, 0),
                     std::min(box.rows.stop - first, segment.rows)};
    first += segment.rows;
    if (rows.size() <= 0 || size_of(state.shape) == 0) continue;
    const auto lowering = segment.prepared->read_back();
    add_segment(state,
                {{lowering.get(), state_->padded(segment.rows), box.experts.start, rows,
                  segment.prepared.get()}},
                box.columns);
    state.segments.back().origin = part_of(*segment.origin);
  }
  return make_weights(std::move(state));
} catch (...) {
  rethrow_as_error();
}

Weights join(const std::vector<Weights>& parts) try {
  WeightsState state = line_up(parts, "join");
  // Neighbours that are laid out alike become one matrix.
  std::vector<std::unique_ptr<Lowering>> lowerings;
  std::vector<RowChunk> chunks;
  std::shared_ptr<Origin> origin;
  const auto add_chunks = [&] {
    if (chunks.empty()) return;
    add_segment(state, chunks, {0, state.columns()});
    state.segments.back().origin = origin;
    chunks.clear();
    lowerings.clear();
  };
  const std::vector<Segment> segments = std::exchange(state.segments, {});
  for (const Segment& segment : segments) {
    std::unique_ptr<Lowering> lowering = segment.prepared->read_back();
    if (!chunks.empty() && !can_merge(lowerings.front()->matrix(), lowering->matrix()))
      add_chunks();
    if (chunks.empty()) origin = part_of(*segment.origin);
    chunks.push_back(
        {lowering.get(), state.padded(segment.rows), 0, {0, segment.rows}, segment.prepared.get()});
    lowerings.push_back(std::move(lowering));
  }
  add_chunks();
  return make_weights(std::move(state));
} catch (...) {
  rethrow_as_error();
}

Weights group(const std::vector<Weights>& parts) try {
  return make_weights(line_up(parts, "group"));
} catch (...) {
  rethrow_as_error();
}

}  // namespace subtile
