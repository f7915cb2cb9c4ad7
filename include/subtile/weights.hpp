#pragma once

#include <cstdint>
#include <memory>

#include <subtile/export.hpp>
#include <subtile/tensor.hpp>

namespace subtile {

struct WeightsState;

/// A weight matrix in the layout that one device's kernels read. Copies share the storage, and any
/// number of threads may multiply by it at once.
class SUBTILE_API Weights {
 public:
  /// `[N, K]`.
  const Extents& shape() const;
  /// The format that it was prepared from.
  const Format& format() const;
  Device device() const;
  /// The memory that it takes on the device, padding included.
  std::int64_t bytes() const;
  /// The same weights in storage of their own.
  Weights clone() const;

  /// For the library's own use.
  explicit Weights(std::shared_ptr<const WeightsState> state) : state_(std::move(state)) {}
  const WeightsState& state() const { return *state_; }

 private:
  std::shared_ptr<const WeightsState> state_;
};

/// Lays out an `[N, K]` tensor for `device` without changing any value. The result is ready for
/// every stream on return, and does not refer to `tensor`.
SUBTILE_API Weights prepare(const Tensor& tensor, Device device);

/// The same, for the device that the tensor is on.
SUBTILE_API Weights prepare(const Tensor& tensor);

/// What `prepare(tensor, device).bytes()` would be, without preparing anything.
SUBTILE_API std::int64_t prepared_bytes(const Tensor& tensor, Device device);

/// The values of prepared weights as a dense f16, bf16 or f32 tensor on their device.
SUBTILE_API Tensor dequantize(const Weights& weights, const Format& format = "f32",
                              Stream stream = {});

}  // namespace subtile
