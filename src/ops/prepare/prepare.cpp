// The calls that make prepared weights: from a tensor, or from parts of other weights.

#include <algorithm>
#include <array>
#include <optional>
#include <utility>

#include "base/fail.hpp"
#include "formats/selection.hpp"
#include "ops/prepare/source.hpp"
#include "ops/prepare/weights.hpp"
#include "runtime/out_of_memory.hpp"
#include "runtime/tensor.hpp"

namespace subtile {
namespace {

/// Some rows of each expert in a lowering.
struct Piece {
  const Lowering* lowering;
  std::int64_t expert_stride;
  std::int64_t first_expert;
  Range rows;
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

/// Appends the pieces, which differ only in their rows, as one segment.
void add_segment(WeightsState& state, const std::vector<Piece>& pieces, Range columns) {
  std::int64_t rows = 0;
  for (const Piece& piece : pieces) rows += piece.rows.size();
  const std::int64_t padded = state.padded(rows);
  const auto source = [&](std::int64_t index) {
    std::int64_t row = std::min(index % padded, rows - 1);  // Padding repeats the last row.
    const Piece* piece = pieces.data();
    for (; row >= piece->rows.size(); ++piece) row -= piece->rows.size();
    const std::int64_t expert = piece->first_expert + index / padded;
    return RowSource{piece->lowering, expert * piece->expert_stride + piece->rows.start + row};
  };
  const auto all_columns =
      select_rows(pieces.front().lowering->matrix(), state.experts() * padded, source);
  const bool is_cut = columns.size() < all_columns->matrix().source_columns;
  const auto some_columns =
      is_cut ? select_columns(*all_columns, columns.start, columns.stop) : nullptr;
  const Lowering& lowering = is_cut ? *some_columns : *all_columns;
  state.segments.push_back({rows, lowering.matrix(), backend_of(state.device).prepare(lowering)});
}

Weights finish(WeightsState state) {
  return Weights(std::make_shared<const WeightsState>(std::move(state)));
}

WeightsState describe_weights(const Tensor& tensor, Device device) {
  if (tensor.shape().size() != 3) check_is_matrix(tensor);
  return {tensor.shape(), tensor.format(), device};
}

Weights prepare_box(const Tensor& tensor, WeightsState state, const Box& box) {
  if (size_of(state.shape) == 0) return finish(std::move(state));
  const Source source(tensor, state, box);
  if (const std::optional<DeviceSource> staged = source.stage()) {
    state.segments.push_back(
        {box.rows.size(), staged->form.matrix, staged->packer->pack(staged->form, staged->rows)});
  } else {
    const Tensor on_host = to(source.tensor(), Device());
    const auto lowering = tensor.format().codec().lower(packed_matrix(on_host));
    const Box& part = source.box();
    add_segment(state, {{lowering.get(), source.expert_stride(), part.experts.start, part.rows}},
                part.columns);
  }
  return finish(std::move(state));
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

Weights prepare(const Tensor& tensor, Device device, const Shard& shard) try {
  WeightsState state = describe_weights(tensor, device);
  const Box box = cut(state, shard.dimension, {shard.start, shard.stop});
  return prepare_box(tensor, std::move(state), box);
} catch (...) {
  rethrow_as_error();
}

std::int64_t prepared_bytes(const Tensor& tensor, Device device) try {
  const WeightsState state = describe_weights(tensor, device);
  if (tensor.size() == 0) return 0;
  const Tensor on_host = dense(to(tensor, Device()));
  LoweredMatrix matrix = tensor.format().codec().lower(packed_matrix(on_host))->matrix();
  matrix.rows = state.experts() * state.padded(state.rows());
  return backend_of(device).prepared_bytes(matrix);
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
    add_segment(state, {{lowering.get(), state_->padded(segment.rows), box.experts.start, rows}},
                box.columns);
  }
  return finish(std::move(state));
} catch (...) {
  rethrow_as_error();
}

Weights join(const std::vector<Weights>& parts) try {
  if (parts.empty()) fail("there are no weights to join");
  WeightsState state{parts.front().shape(), parts.front().format(), parts.front().device()};
  std::int64_t rows = 0;
  std::vector<const Segment*> segments;
  for (const Weights& part : parts) {
    const WeightsState& own = part.state();
    if (own.device != state.device || own.is_stack() != state.is_stack() ||
        own.experts() != state.experts() || own.columns() != state.columns()) {
      fail("weights of {} on {} cannot be joined to {} on {}: they may differ only in N",
           describe(own.shape), own.device.name(), describe(state.shape), state.device.name());
    }
    rows += own.rows();
    for (const Segment& segment : own.segments) segments.push_back(&segment);
  }
  state.shape[state.shape.size() - 2] = rows;

  // Neighbours that are laid out alike become one matrix, and so take one launch.
  for (std::size_t next = 0; next < segments.size();) {
    const LoweredMatrix& like = segments[next]->matrix;
    std::vector<std::unique_ptr<Lowering>> lowerings;
    std::vector<Piece> pieces;
    for (; next < segments.size() && can_merge(segments[next]->matrix, like); ++next) {
      const Segment& segment = *segments[next];
      lowerings.push_back(segment.prepared->read_back());
      pieces.push_back({lowerings.back().get(), state.padded(segment.rows), 0, {0, segment.rows}});
    }
    add_segment(state, pieces, {0, state.columns()});
  }
  return finish(std::move(state));
} catch (...) {
  rethrow_as_error();
}

}  // namespace subtile
