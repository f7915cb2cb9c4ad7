#pragma once

#include <cstdint>
#include <memory>
#include <utility>
#include <vector>

#include <subtile/core/shape.hpp>
#include <subtile/detail/export.hpp>
#include <subtile/device.hpp>
#include <subtile/format.hpp>

namespace subtile {

/// A shape known at run time, slowest dimension first. Weights are `[N, K]`.
using Extents = std::vector<std::int64_t>;

/// A shape known at compile time, as its four extents.
template <int D, int H, int W, int C>
Extents extents_of(Shape<D, H, W, C> /*shape*/) {
  return {D, H, W, C};
}

namespace detail {
struct TensorState;
}

/// Values of one format on one device. Copies and views of a `Tensor` share its storage and keep it
/// alive. Plain elements of any width take every view. A quantised format takes those that leave
/// its rows whole and in order, and throws for the others.
class SUBTILE_API Tensor {
 public:
  /// Up to 8 extents; none for a single value.
  const Extents& shape() const;
  /// What its bytes mean.
  const Format& format() const;
  /// Where its storage is.
  Device device() const;
  /// The number of values.
  std::int64_t size() const;
  /// The bytes that hold them, scales included.
  std::int64_t bytes() const;
  /// The first byte: an address on the CPU and on CUDA, a `cl_mem` on OpenCL. Throws unless the
  /// tensor is dense, and for a format that keeps its codes and scales in separate arrays. A loaded
  /// tensor's bytes are read-only, and aligned only as well as its file aligns them.
  void* data() const;

  /// The distance in elements between neighbours along each dimension.
  Extents strides() const;
  /// How many plain elements of the storage come before the one whose indices are all zero.
  std::int64_t offset() const;
  /// Whether the values lie in row-major order, without gaps, in bytes that hold no others.
  bool is_dense() const;

  /// A view of one index of the first dimension, such as one expert of a stack.
  Tensor operator[](std::int64_t index) const;
  /// A view of the indices `start`, `start + step`, ... that come before `stop`. Indices neither
  /// wrap nor clip, so `slice(0, n - 1, -1, -1)` reverses a dimension of n.
  Tensor slice(int dimension, std::int64_t start, std::int64_t stop, std::int64_t step = 1) const;
  /// A view whose dimension i is this tensor's `order[i]`.
  Tensor permute(const std::vector<int>& order) const;
  /// A view of the same values in row-major order. One extent may be -1, for whatever is left.
  /// Throws if that takes a copy.
  Tensor reshape(Extents shape) const;
  /// A view that repeats values along new leading dimensions and those of extent 1.
  Tensor broadcast(Extents shape) const;
  /// Any view that stays within a dense tensor, counted in elements from its first.
  Tensor strided(Extents shape, Extents strides, std::int64_t offset = 0) const;

  // For the library's own use, like all that names a `detail` type.
  explicit Tensor(std::shared_ptr<const detail::TensorState> state) : state_(std::move(state)) {}
  const detail::TensorState& state() const { return *state_; }

 private:
  std::shared_ptr<const detail::TensorState> state_;
};

/// Allocates a tensor and leaves its values unset.
SUBTILE_API Tensor empty(Extents shape, const Format& format, Device device = {});

/// Wraps the caller's memory as a dense tensor: an address, or on OpenCL a `cl_mem`. It must
/// outlive the tensor and its views unless `owner` holds it.
SUBTILE_API Tensor view(void* data, Extents shape, const Format& format, Device device = {},
                        std::shared_ptr<void> owner = {});

/// Copies between views of one shape, of any two formats on any two devices, and changes no other
/// bit. Values round to nearest even. One that is too large becomes infinite, or saturates in a
/// type without infinity. A copy within one device is queued on the stream; any other is complete
/// on return. Throws, and writes nothing, if the two share some elements but not all, or if a
/// quantised target cannot hold a value.
SUBTILE_API void copy(const Tensor& target, const Tensor& source, Stream stream = {});

/// The tensor on `device`: itself if it is there already, and otherwise a dense copy.
SUBTILE_API Tensor to(const Tensor& tensor, Device device, Stream stream = {});

/// The tensor itself if it is dense, and otherwise a dense copy on its device.
SUBTILE_API Tensor dense(const Tensor& tensor, Stream stream = {});

}  // namespace subtile
