#include "runtime/tensor.hpp"

#include <functional>
#include <numeric>
#include <utility>

#include "base/fail.hpp"
#include "runtime/backend.hpp"

namespace subtile {
namespace {

constexpr std::size_t kMostDimensions = 8;
// Far beyond any memory, and small enough that a count of bits fits in 64.
constexpr std::int64_t kMostElements = std::int64_t{1} << 54;

std::int64_t columns_of(const Extents& shape) { return shape.empty() ? 1 : shape.back(); }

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

// Whether each index of the first dimension has a run of bytes to itself in every part.
bool has_separate_slices(const Extents& shape, const Format& format) {
  const CodecTraits& traits = format.codec().traits();
  Extents slice = shape;
  slice.erase(slice.begin());
  const std::int64_t rows = rows_of(slice);
  if (!traits.is_quantized) return rows * columns_of(slice) * traits.element_bits % 8 == 0;
  if (slice.empty() || !traits.is_row_major || rows % traits.band_rows != 0) return false;
  std::vector<std::int64_t> sizes = part_bytes(slice, format);
  for (std::int64_t& size : sizes) size *= shape.front();
  return sizes == part_bytes(shape, format);
}

}  // namespace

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

PackedMatrix packed_matrix(const Tensor& tensor) {
  PackedMatrix matrix{.rows = rows_of(tensor.shape()), .columns = columns_of(tensor.shape())};
  for (const Region& part : tensor.state().parts) {
    matrix.parts.emplace_back(part.address(), part.bytes);
  }
  return matrix;
}

const Extents& Tensor::shape() const { return state_->shape; }
const Format& Tensor::format() const { return state_->format; }
Device Tensor::device() const { return state_->device; }
std::int64_t Tensor::size() const { return rows_of(shape()) * columns_of(shape()); }

std::int64_t Tensor::bytes() const {
  std::int64_t total = 0;
  for (const Region& part : state_->parts) total += part.bytes;
  return total;
}

void* Tensor::data() const {
  if (state_->parts.size() != 1) {
    fail("{} is held in {} separate arrays, so it has no one address", format().name(),
         state_->parts.size());
  }
  const Region& part = state_->parts.front();
  if (device().kind() == DeviceKind::kOpenCl && part.offset != 0) {
    fail("this view starts {} bytes into its OpenCL buffer; copy it to get a cl_mem", part.offset);
  }
  return part.address();
}

Tensor Tensor::operator[](std::int64_t index) const {
  if (shape().empty() || index < 0 || index >= shape().front()) {
    fail("index {} is outside shape {}", index, describe(shape()));
  }
  if (!has_separate_slices(shape(), format())) {
    fail("{} of shape {} interleaves its first dimension; dequantize it first", format().name(),
         describe(shape()));
  }
  TensorState state = *state_;
  state.shape.erase(state.shape.begin());
  for (Region& part : state.parts) {
    const std::int64_t step = part.bytes / shape().front();
    part = part.subregion(index * step, step);
  }
  return make_tensor(std::move(state));
}

Tensor empty(Extents shape, const Format& format, Device device) {
  std::vector<Region> parts;
  for (const std::int64_t bytes : part_bytes(shape, format)) {
    parts.push_back(backend_of(device).allocate(bytes));
  }
  return make_tensor({std::move(shape), format, device, std::move(parts)});
}

Tensor view(void* data, Extents shape, const Format& format, Device device,
            std::shared_ptr<void> owner) {
  const std::int64_t bytes = part_bytes(shape, format).front();
  if (data == nullptr && bytes > 0) fail("a view of shape {} got a null address", describe(shape));
  return make_tensor({std::move(shape), format, device, {{std::move(owner), data, 0, bytes}}});
}

}  // namespace subtile
