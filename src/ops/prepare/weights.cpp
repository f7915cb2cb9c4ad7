#include "ops/prepare/weights.hpp"

#include <algorithm>
#include <span>
#include <utility>

#include "base/fail.hpp"
#include "ops/prepare/source.hpp"
#include "runtime/mapped_file.hpp"
#include "runtime/out_of_memory.hpp"
#include "runtime/tensor.hpp"

namespace subtile {
namespace {

bool is_laid_out_alike(const LoweredMatrix& a, const LoweredMatrix& b) {
  return a.encoding == b.encoding && a.columns == b.columns &&
         a.column_sources.size() == b.column_sources.size();
}

/// Has the device pack the tensor straight into the weights' memory, if it can.
bool try_repack(const WeightsState& state, const Tensor& tensor) {
  if (find_packer(state.device) == nullptr) return false;
  if (tensor.shape() != state.shape || state.segments.size() != 1) return false;
  const Segment& target = state.segments.front();
  const std::optional<DeviceSource> staged = Source(tensor, state, whole_box(state.shape)).stage();
  if (!staged || !is_laid_out_alike(target.matrix, staged->form.matrix)) return false;
  if (!staged->packer->repack(*target.prepared, staged->form, staged->rows)) return false;
  *target.origin = origin_of(tensor, state.shape);
  return true;
}

/// The tensor, prepared in the same runs of rows as the weights.
Weights prepare_alike(const WeightsState& state, const Tensor& tensor) {
  if (state.segments.size() < 2 || tensor.shape() != state.shape) {
    return prepare(tensor, state.device);
  }
  std::vector<Weights> parts;
  std::int64_t first = 0;
  for (const Segment& segment : state.segments) {
    const Shard rows{state.is_stack() ? 1 : 0, first, first + segment.rows};
    parts.push_back(prepare(tensor, state.device, rows));
    first = rows.stop;
  }
  return group(parts);
}

/// Whether reloading in order would overwrite a segment of `source` before it is read.
bool crosses(const WeightsState& target, const WeightsState& source) {
  for (auto read = source.segments.begin(); read != source.segments.end(); ++read) {
    const auto written = std::span(target.segments).first(read - source.segments.begin());
    if (std::ranges::count(written, read->prepared, &Segment::prepared) > 0) return true;
  }
  return false;
}

}  // namespace

Weights make_weights(WeightsState state) {
  std::vector<GroupPart> parts;
  parts.reserve(state.segments.size());
  for (const Segment& segment : state.segments) parts.push_back({segment.prepared, segment.rows});
  // Each product takes the longest run of segments that the back end can multiply by at once.
  for (std::span<const GroupPart> left = parts; !left.empty();) {
    std::shared_ptr<const Multiplicand> grouped;
    std::size_t count = left.size();
    for (; count > 1; --count) {
      grouped =
          backend_of(state.device).group(left.first(count), state.is_stack() ? state.experts() : 0);
      if (grouped != nullptr) break;
    }
    SegmentGroup& product =
        state.products.emplace_back(SegmentGroup{count > 1 ? grouped : left.front().prepared, 0});
    for (const GroupPart& part : left.first(count)) product.rows += part.rows;
    left = left.subspan(count);
  }
  return Weights(std::make_shared<const WeightsState>(std::move(state)));
}

void check_is_matrix(const Tensor& tensor) {
  if (tensor.shape().size() != 2) {
    fail("weights must be a matrix [N, K], but this tensor is {}", describe(tensor.shape()));
  }
}

Extents product_shape(const Extents& x, const Extents& weights) {
  check_depth(x, weights, weights[1]);
  Extents shape = x;
  shape.back() = weights[0];
  return shape;
}

void check_depth(const Extents& x, const Extents& weights, std::int64_t depth) {
  if (x.empty() || x.back() != depth) {
    fail("x is {} but the weights are {}: x's last extent must be {}", describe(x),
         describe(weights), depth);
  }
}

Real real_type(const Format& format, std::string_view role) {
  const std::optional<Real> type = format.codec().traits().real;
  if (!type) fail("{} must be f16, bf16 or f32, not {}", role, format.name());
  return *type;
}

const Extents& Weights::shape() const { return state_->shape; }
const Format& Weights::format() const { return state_->format; }
Device Weights::device() const { return state_->device; }

std::int64_t Weights::bytes() const {
  std::int64_t total = 0;
  for (const Segment& segment : state_->segments) total += segment.prepared->bytes();
  return total;
}

Weights Weights::clone() const try {
  WeightsState state{shape(), format(), device()};
  for (const Segment& segment : state_->segments) {
    state.segments.push_back({segment.rows, segment.matrix, segment.prepared->clone(),
                              std::make_shared<Origin>(*segment.origin)});
  }
  return make_weights(std::move(state));
} catch (...) {
  rethrow_as_error();
}

void Weights::reload(const Weights& other, Stream stream) const try {
  const auto is_alike = [](const Segment& a, const Segment& b) {
    return a.rows == b.rows && is_laid_out_alike(a.matrix, b.matrix);
  };
  if (other.shape() != shape() || other.device() != device() ||
      !std::ranges::equal(state_->segments, other.state_->segments, is_alike)) {
    fail(
        "{} weights of {} on {} cannot be reloaded from {} ones of {} on {}, which are laid out "
        "differently",
        format().name(), describe(shape()), device().name(), other.format().name(),
        describe(other.shape()), other.device().name());
  }
  if (other.state_ == state_) return;
  backend_of(device()).synchronize(stream);
  for (std::size_t index = 0; index < state_->segments.size(); ++index)
    state_->segments[index].prepared->check_overwrite(*other.state_->segments[index].prepared);
  const Weights values = crosses(*state_, *other.state_) ? other.clone() : other;
  for (std::size_t index = 0; index < state_->segments.size(); ++index) {
    const Prepared& source = *values.state_->segments[index].prepared;
    Prepared& target = *state_->segments[index].prepared;
    if (&target != &source) target.overwrite(source);
    *state_->segments[index].origin = *values.state_->segments[index].origin;
  }
} catch (...) {
  rethrow_as_error();
}

void Weights::reload(const Tensor& tensor, Stream stream) const try {
  const FileGuard guard(tensor);
  backend_of(device()).synchronize(stream);  // Its work may also be what writes the tensor.
  if (!try_repack(*state_, tensor)) reload(prepare_alike(*state_, tensor), stream);
} catch (...) {
  rethrow_as_error();
}

Tensor dequantize(const Weights& weights, const Format& format, Stream stream) try {
  const Real type = real_type(format, "the result of dequantize");
  const WeightsState& state = weights.state();
  Tensor result = empty(state.shape, format, state.device);
  const int dimension = state.is_stack() ? 1 : 0;
  std::int64_t first = 0;
  for (const Segment& segment : state.segments) {
    const Tensor part = result.slice(dimension, first, first + segment.rows);
    first += segment.rows;
    if (part.is_dense() && state.padded(segment.rows) == segment.rows) {
      segment.prepared->dequantize(part.state().parts.front(), type, stream);
      continue;
    }
    const Extents shape{state.experts(), state.padded(segment.rows), state.columns()};
    const Region room = backend_of(state.device).scratch(size_of(shape) * bytes_of(type), stream);
    segment.prepared->dequantize(room, type, stream);
    copy(part, make_tensor({shape, format, state.device, {room}}).slice(1, 0, segment.rows),
         stream);
  }
  return result;
} catch (...) {
  rethrow_as_error();
}

}  // namespace subtile
