#include "runtime/tensor.hpp"

#include <functional>
#include <numeric>
#include <utility>

#include "base/arithmetic.hpp"
#include "base/fail.hpp"
#include "runtime/backend.hpp"
#include "runtime/mapped_file.hpp"
#include "runtime/out_of_memory.hpp"

namespace subtile {
namespace {

constexpr std::size_t kMostDimensions = 8;
// Far beyond any memory, and small enough that a count of bits fits in 64.
constexpr std::int64_t kMostElements = std::int64_t{1} << 54;

std::int64_t columns_of(const Extents& shape) { return shape.empty() ? 1 : shape.back(); }

}  // namespace

void check_shape(const Extents& shape) {
  if (shape.size() > kMostDimensions) {
    fail("a shape has {} dimensions, but the limit is {}", shape.size(), kMostDimensions);
  }
  std::int64_t room = kMostElements;
  for (const std::int64_t extent : shape) {
    if (extent < 0) fail("shape {} has a negative extent", describe(shape));
    if (extent > room) fail("shape {} has too many elements", describe(shape));
    if (extent > 0) room /= extent;
  }
}

std::int64_t size_of(const Extents& shape) { return rows_of(shape) * columns_of(shape); }

Extents dense_strides(const Extents& shape) {
  Extents strides(shape.size());
  std::exclusive_scan(shape.rbegin(), shape.rend(), strides.rbegin(), std::int64_t{1},
                      std::multiplies());
  return strides;
}

std::int64_t rows_of(const Extents& shape) {
  if (shape.empty()) return 1;
  return std::accumulate(shape.begin(), shape.end() - 1, std::int64_t{1}, std::multiplies());
}

std::string describe(const Extents& shape) {
  std::string text;
  for (const std::int64_t extent : shape)
    text += (text.empty() ? "" : ", ") + std::to_string(extent);
  return "[" + text + "]";
}

std::vector<std::int64_t> part_bytes(const Extents& shape, const Format& format) {
  check_shape(shape);
  if (columns_of(shape) % format.block_size() != 0) {
    fail("{} holds rows in blocks of {}, which does not divide the last extent of {}",
         format.name(), format.block_size(), describe(shape));
  }
  return format.codec().part_bytes(rows_of(shape), columns_of(shape));
}

Tensor make_tensor(TensorState state) {
  const std::vector<std::int64_t> sizes = part_bytes(state.shape, state.format);
  if (sizes.size() != state.parts.size()) {
    fail("{} is held in {} separate arrays, not {}", state.format.name(), sizes.size(),
         state.parts.size());
  }
  for (std::size_t part = 0; part < sizes.size(); ++part) {
    if (sizes[part] != state.parts[part].bytes) {
      fail("{} of shape {} needs an array of {} bytes, not {}", state.format.name(),
           describe(state.shape), sizes[part], state.parts[part].bytes);
    }
  }
  return Tensor(std::make_shared<const TensorState>(std::move(state)));
}

Placement placement_of(const Tensor& tensor) {
  const TensorState& state = tensor.state();
  if (state.placement) return *state.placement;
  return {state.parts.front(), tensor.size(), 0, dense_strides(state.shape)};
}

const std::vector<Region>& dense_parts(const Tensor& tensor, std::string_view role) {
  if (!tensor.is_dense()) {
    fail("{} is a view with strides {} and offset {}, but must be dense; `dense` makes such a copy",
         role, describe(tensor.strides()), tensor.offset());
  }
  return tensor.state().parts;
}

PackedMatrix packed_matrix(const Tensor& tensor) {
  PackedMatrix matrix{.rows = rows_of(tensor.shape()), .columns = columns_of(tensor.shape())};
  for (const Region& part : dense_parts(tensor, "the tensor")) {
    matrix.parts.emplace_back(part.address(), part.bytes);
  }
  return matrix;
}

const Extents& Tensor::shape() const { return state_->shape; }
const Format& Tensor::format() const { return state_->format; }
Device Tensor::device() const { return state_->device; }
std::int64_t Tensor::size() const { return size_of(shape()); }

std::int64_t Tensor::bytes() const {
  if (!is_dense()) return divide_up(size() * bits_of(format()), 8);
  std::int64_t total = 0;
  for (const Region& part : state_->parts) total += part.bytes;
  return total;
}

void* Tensor::data() const try {
  if (dense_parts(*this, "a tensor that is asked for its data").size() != 1) {
    fail("{} is held in {} separate arrays, so it has no one address", format().name(),
         state_->parts.size());
  }
  FileGuard::check(state_->parts);
  const Region& part = state_->parts.front();
  if (!has_addresses(device()) && part.offset != 0) {
    fail("this view starts {} bytes into its OpenCL buffer; copy it to get a cl_mem", part.offset);
  }
  return part.address();
} catch (...) {
  rethrow_as_error();
}

Extents Tensor::strides() const try {
  return state_->placement ? state_->placement->strides : dense_strides(shape());
} catch (...) {
  rethrow_as_error();
}

std::int64_t Tensor::offset() const { return state_->placement ? state_->placement->offset : 0; }
bool Tensor::is_dense() const { return !state_->parts.empty(); }

Tensor empty(Extents shape, const Format& format, Device device) try {
  std::vector<Region> parts;
  for (const std::int64_t bytes : part_bytes(shape, format)) {
    // Kernels reach packed elements through the words that hold them.
    const std::int64_t padded = device == Device() ? bytes : round_up(bytes, 4);
    parts.push_back(backend_of(device).allocate(padded).subregion(0, bytes));
  }
  return make_tensor({std::move(shape), format, device, std::move(parts)});
} catch (...) {
  rethrow_as_error();
}

Tensor view(void* data, Extents shape, const Format& format, Device device,
            std::shared_ptr<void> owner) try {
  const std::int64_t bytes = part_bytes(shape, format).front();
  if (data == nullptr && bytes > 0) fail("a view of shape {} got a null address", describe(shape));
  return make_tensor({std::move(shape), format, device, {{std::move(owner), data, 0, bytes}}});
} catch (...) {
  rethrow_as_error();
}

}  // namespace subtile
