// The views of a tensor. None touches a value.

#include <algorithm>
#include <numeric>
#include <utility>

#include <subtile/copy.hpp>

#include "base/arithmetic.hpp"
#include "base/fail.hpp"
#include "runtime/out_of_memory.hpp"
#include "runtime/tensor.hpp"

namespace subtile {
namespace {

bool is_row_major(const Extents& shape, const Extents& strides) {
  const Extents wanted = dense_strides(shape);
  for (std::size_t i = 0; i < shape.size(); ++i) {
    if (shape[i] > 1 && strides[i] != wanted[i]) return false;
  }
  return true;
}

Tensor make_view(const Tensor& base, Extents shape, Placement placement) {
  check_shape(shape);
  const std::int64_t size = size_of(shape);
  if (size == 0) placement.offset = 0;
  // Strides that lead nowhere are made plain, so that none is large enough to overflow.
  const Extents plain = dense_strides(shape);
  for (std::size_t i = 0; i < shape.size(); ++i) {
    if (size == 0 || shape[i] == 1) placement.strides[i] = plain[i];
  }
  const int bits = bits_of(base.format());
  std::vector<Region> parts;
  if (is_row_major(shape, placement.strides) && placement.offset * bits % 8 == 0 &&
      (size * bits % 8 == 0 || size == placement.storage_size)) {
    parts = {placement.storage.subregion(placement.offset * bits / 8, divide_up(size * bits, 8))};
  }
  return Tensor(std::make_shared<const TensorState>(
      TensorState{std::move(shape), base.format(), base.device(), std::move(parts),
                  base.state().is_writable, std::move(placement)}));
}

Placement plain_placement(const Tensor& tensor, std::string_view action) {
  if (tensor.format().is_quantized()) {
    fail("the values of {} share scales, so they cannot be {}; dequantize it first",
         tensor.format().name(), action);
  }
  return placement_of(tensor);
}

Tensor quantized_slice(const Tensor& tensor, std::int64_t first, std::int64_t count) {
  if (!has_separate_slices(tensor.shape(), tensor.format())) {
    fail("{} of shape {} interleaves its first dimension; dequantize it first",
         tensor.format().name(), describe(tensor.shape()));
  }
  TensorState state = tensor.state();
  state.shape.front() = count;
  for (Region& part : state.parts) {
    const std::int64_t step = part.bytes / tensor.shape().front();
    part = part.subregion(first * step, count * step);
  }
  return make_tensor(std::move(state));
}

/// Replaces a -1 by what the other extents leave.
void complete_shape(Extents& shape, const Extents& old_shape) {
  const Extents asked = shape;
  const auto open = std::ranges::find(shape, -1);
  if (open != shape.end()) *open = 1;
  check_shape(shape);
  if (open != shape.end() && size_of(shape) > 0) *open = size_of(old_shape) / size_of(shape);
  if (size_of(shape) != size_of(old_shape)) {
    fail("cannot reshape the {} values of {} to {}", size_of(old_shape), describe(old_shape),
         describe(asked));
  }
}

// From the last dimension up, each new extent is cut from a run of evenly spaced elements, which
// grows by old dimensions for as long as they continue it.
std::optional<Extents> strides_after_reshape(const Extents& old_shape, const Extents& old_strides,
                                             const Extents& shape) {
  Extents strides(shape.size());
  if (size_of(shape) == 0) return strides;
  std::int64_t run = 1;
  std::int64_t stride = 0;
  std::size_t old = old_shape.size();
  for (std::size_t i = shape.size(); i-- > 0;) {
    while (run % shape[i] != 0) {
      if (old_shape[--old] == 1) continue;
      if (run == 1) stride = old_strides[old];
      if (old_strides[old] != run * stride) return std::nullopt;
      run *= old_shape[old];
    }
    strides[i] = stride;
    stride *= shape[i];
    run /= shape[i];
  }
  return strides;
}

}  // namespace

bool has_separate_slices(const Extents& shape, const Format& format) {
  const CodecTraits& traits = format.codec().traits();
  const Extents slice(shape.begin() + 1, shape.end());
  if (slice.empty() || !traits.is_row_major || rows_of(slice) % traits.row_multiple != 0)
    return false;
  std::vector<std::int64_t> sizes = part_bytes(slice, format);
  for (std::int64_t& size : sizes) size *= shape.front();
  return sizes == part_bytes(shape, format);
}

Tensor Tensor::operator[](std::int64_t index) const try {
  if (shape().empty() || index < 0 || index >= shape().front()) {
    fail("index {} is outside shape {}", index, describe(shape()));
  }
  const Tensor one =
      format().is_quantized() ? quantized_slice(*this, index, 1) : slice(0, index, index + 1);
  return one.reshape({shape().begin() + 1, shape().end()});
} catch (...) {
  rethrow_as_error();
}

Tensor Tensor::slice(int dimension, std::int64_t start, std::int64_t stop, std::int64_t step) const
    try {
  if (dimension < 0 || dimension >= std::ssize(shape())) {
    fail("shape {} has no dimension {}", describe(shape()), dimension);
  }
  if (step == 0) fail("a slice cannot have a step of 0");
  const std::int64_t extent = shape()[dimension];
  if (step > 0 ? start < 0 || start > stop || stop > extent
               : stop < -1 || stop > start || start >= extent) {
    fail("the slice from {} to {} by {} is out of range for dimension {} of {}", start, stop, step,
         dimension, describe(shape()));
  }
  const std::int64_t count = start == stop ? 0 : (stop - start + (step > 0 ? -1 : 1)) / step + 1;
  if (step == 1 && count == extent) return *this;
  if (format().is_quantized() && dimension == 0 && step == 1) {
    return quantized_slice(*this, start, count);
  }
  Placement placement = plain_placement(*this, "sliced within rows or with a step");
  placement.offset += start * placement.strides[dimension];
  if (count > 1) placement.strides[dimension] *= step;
  Extents sliced = shape();
  sliced[dimension] = count;
  return make_view(*this, std::move(sliced), std::move(placement));
} catch (...) {
  rethrow_as_error();
}

Tensor Tensor::permute(const std::vector<int>& order) const try {
  std::vector<int> identity(shape().size());
  std::iota(identity.begin(), identity.end(), 0);
  if (!std::ranges::is_permutation(order, identity)) {
    fail("the order {} does not name each dimension of {} once",
         describe({order.begin(), order.end()}), describe(shape()));
  }
  if (order == identity) return *this;
  Placement placement = plain_placement(*this, "permuted");
  const Extents old_strides = placement.strides;
  Extents permuted(order.size());
  for (std::size_t i = 0; i < order.size(); ++i) {
    permuted[i] = shape()[order[i]];
    placement.strides[i] = old_strides[order[i]];
  }
  return make_view(*this, std::move(permuted), std::move(placement));
} catch (...) {
  rethrow_as_error();
}

Tensor Tensor::reshape(Extents shape) const try {
  complete_shape(shape, state_->shape);
  if (format().is_quantized() && rows_of(shape) == rows_of(state_->shape)) {
    TensorState state = *state_;
    state.shape = std::move(shape);
    return make_tensor(std::move(state));
  }
  Placement placement = plain_placement(*this, "reshaped to other rows");
  const auto strides = strides_after_reshape(state_->shape, placement.strides, shape);
  if (!strides) {
    fail("reshaping {} with strides {} to {} needs a copy; `dense` makes one",
         describe(state_->shape), describe(placement.strides), describe(shape));
  }
  placement.strides = *strides;
  return make_view(*this, std::move(shape), std::move(placement));
} catch (...) {
  rethrow_as_error();
}

Tensor Tensor::broadcast(Extents shape) const try {
  const Extents& old = state_->shape;
  if (shape == old) return *this;
  const auto fits = [](std::int64_t from, std::int64_t to) { return from == to || from == 1; };
  if (shape.size() < old.size() || !std::equal(old.rbegin(), old.rend(), shape.rbegin(), fits)) {
    fail("cannot broadcast {} to {}", describe(old), describe(shape));
  }
  Placement placement = plain_placement(*this, "broadcast");
  for (std::size_t i = 0; i < old.size(); ++i) {
    if (old[i] == 1) placement.strides[i] = 0;
  }
  placement.strides.insert(placement.strides.begin(), shape.size() - old.size(), 0);
  return make_view(*this, std::move(shape), std::move(placement));
} catch (...) {
  rethrow_as_error();
}

Tensor Tensor::strided(Extents shape, Extents strides, std::int64_t offset) const try {
  Placement placement = plain_placement(*this, "given strides");
  dense_parts(*this, "the tensor under new strides");
  check_shape(shape);
  if (strides.size() != shape.size()) {
    fail("strides {} do not match shape {}", describe(strides), describe(shape));
  }
  __int128 lowest = offset;
  __int128 highest = offset;
  for (std::size_t i = 0; i < shape.size(); ++i) {
    (strides[i] < 0 ? lowest : highest) += static_cast<__int128>(shape[i] - 1) * strides[i];
  }
  if (size_of(shape) > 0) {
    if (lowest < 0 || highest >= size()) {
      fail("shape {} with strides {} and offset {} reaches outside a tensor of {} elements",
           describe(shape), describe(strides), offset, size());
    }
    placement.offset += offset;
  }
  placement.strides = std::move(strides);
  return make_view(*this, std::move(shape), std::move(placement));
} catch (...) {
  rethrow_as_error();
}

Tensor view(const Tensor& buffer, const Rectangle& rectangle) try {
  const auto [columns, rows, slices] = rectangle.region;
  const auto [column, row, slice] = rectangle.origin;
  if (std::min({columns, rows, slices, column, row, slice, rectangle.row_pitch,
                rectangle.slice_pitch}) < 0) {
    fail("a rectangle cannot have a negative origin, region or pitch");
  }
  const auto times = [&](std::int64_t count, std::int64_t pitch) {
    // Anything beyond the buffer is as good as any larger number, and cannot overflow.
    return static_cast<std::int64_t>(
        std::min<__int128>(static_cast<__int128>(count) * pitch, buffer.size() + 1));
  };
  const std::int64_t row_pitch = rectangle.row_pitch != 0 ? rectangle.row_pitch : columns;
  const std::int64_t least_slice_pitch = times(rows, row_pitch);
  const std::int64_t slice_pitch =
      rectangle.slice_pitch != 0 ? rectangle.slice_pitch : least_slice_pitch;
  if (row_pitch < columns || slice_pitch < least_slice_pitch) {
    fail("a row pitch of {} and a slice pitch of {} are too small for {} rows of {} elements",
         row_pitch, slice_pitch, rows, columns);
  }
  return buffer.strided({slices, rows, columns}, {slice_pitch, row_pitch, 1},
                        times(slice, slice_pitch) + times(row, row_pitch) + times(column, 1));
} catch (...) {
  rethrow_as_error();
}

}  // namespace subtile
