#pragma once

#include <cstdint>
#include <memory>
#include <vector>

#include <subtile/device.hpp>
#include <subtile/export.hpp>
#include <subtile/format.hpp>

namespace subtile {

/// A shape known at run time, slowest dimension first. Weights are `[N, K]`.
using Extents = std::vector<std::int64_t>;

struct TensorState;

/// Row-major values of one format on one device. Copies of a `Tensor` share its storage and keep
/// it alive.
class SUBTILE_API Tensor {
 public:
  const Extents& shape() const;
  const Format& format() const;
  Device device() const;
  /// The number of values.
  std::int64_t size() const;
  /// The bytes that hold them, scales included.
  std::int64_t bytes() const;
  /// The first byte: an address on the CPU and on CUDA, a `cl_mem` on OpenCL. Throws for a format
  /// that keeps its codes and scales in separate arrays. A loaded tensor's bytes are read-only, and
  /// aligned only as well as its file aligns them.
  void* data() const;

  /// A view of one index of the first dimension, such as one expert of a stack.
  Tensor operator[](std::int64_t index) const;

  /// For the library's own use.
  explicit Tensor(std::shared_ptr<const TensorState> state) : state_(std::move(state)) {}
  const TensorState& state() const { return *state_; }

 private:
  std::shared_ptr<const TensorState> state_;
};

/// Allocates a tensor and leaves its values unset.
SUBTILE_API Tensor empty(Extents shape, const Format& format, Device device = {});

/// Wraps the caller's memory, which must outlive the tensor unless `owner` holds it.
SUBTILE_API Tensor view(void* data, Extents shape, const Format& format, Device device = {},
                        std::shared_ptr<void> owner = {});

/// Copies between tensors of one shape and format, on any two devices. A copy within one device is
/// queued on the stream; any other is complete on return.
SUBTILE_API void copy(const Tensor& target, const Tensor& source, Stream stream = {});

/// The tensor on `device`: itself if it is there already, and otherwise a copy.
SUBTILE_API Tensor to(const Tensor& tensor, Device device, Stream stream = {});

}  // namespace subtile
