#pragma once

#include <cstdint>
#include <memory>
#include <utility>
#include <vector>

#include <subtile/detail/export.hpp>
#include <subtile/tensor.hpp>

namespace subtile {

namespace detail {
struct WeightsState;
}

/// A weight matrix in the layout that one device's kernels read. Copies share the storage, and any
/// number of threads may multiply by it at once.
class SUBTILE_API Weights {
 public:
  /// `[N, K]`, or `[E, N, K]` for a stack of experts.
  const Extents& shape() const;
  /// The format that it was prepared from, or that of the first of joined or grouped weights.
  const Format& format() const;
  /// The device that it was prepared for, where x and y must be too.
  Device device() const;
  /// The memory that it takes on the device, padding included.
  std::int64_t bytes() const;
  /// The same weights in storage of their own.
  Weights clone() const;
  /// The indices from `start` up to `stop` of one dimension, in storage of their own. They may cut
  /// through a group, and no value changes.
  Weights slice(int dimension, std::int64_t start, std::int64_t stop) const;
  /// Replaces the values in place by a tensor's of the same shape and format, so that a captured
  /// graph sees them too. It waits for `stream`, and no other work may be using the weights.
  void reload(const Tensor& tensor, Stream stream = {}) const;
  /// The same from weights that were prepared, sliced and joined as these were.
  void reload(const Weights& other, Stream stream = {}) const;

  // For the library's own use, like all that names a `detail` type.
  explicit Weights(std::shared_ptr<const detail::WeightsState> state) : state_(std::move(state)) {}
  const detail::WeightsState& state() const { return *state_; }

 private:
  std::shared_ptr<const detail::WeightsState> state_;
};

/// Lays out an `[N, K]` or `[E, N, K]` tensor for `device` without changing any value. The result
/// is ready for every stream on return, and does not refer to `tensor`.
SUBTILE_API Weights prepare(const Tensor& tensor, Device device);

/// The same, for the device that the tensor is on.
SUBTILE_API Weights prepare(const Tensor& tensor);

/// The same into the caller's memory, for the device that it is on. `storage` is dense, of any
/// format, starts on a multiple of 256 bytes and has at least `prepared_bytes`. The weights keep it
/// as a view would, and nothing else may write to that much of it while they are in use.
SUBTILE_API Weights prepare(const Tensor& tensor, const Tensor& storage);

/// The indices from `start` up to `stop` of one dimension, as `Weights::slice` takes them.
struct Shard {
  int dimension = 0;
  std::int64_t start = 0;
  std::int64_t stop = 0;
};

/// That slice of `prepare(tensor, device)`, without ever holding the rest. Of a tensor on the CPU
/// it reads no other rows, and in most formats no other columns.
SUBTILE_API Weights prepare(const Tensor& tensor, Device device, const Shard& shard);

/// Weights that differ only in N and in format, side by side along N in storage of their own.
/// Neighbours of one format are multiplied in one launch.
SUBTILE_API Weights join(const std::vector<Weights>& parts);

/// The same, but sharing the parts' storage: nothing is copied, and a part's `reload` shows in the
/// group. So `group({q, k, v})` takes one call, and `group({gate, up})` takes a `Gate`.
SUBTILE_API Weights group(const std::vector<Weights>& parts);

/// What `prepare(tensor, device).bytes()` would be, without preparing anything.
SUBTILE_API std::int64_t prepared_bytes(const Tensor& tensor, Device device);

/// The same for every tensor of that shape and format. Only with act-order do the values
/// count: this is the size for shuffled columns in whole groups, which is what GPTQ writes.
SUBTILE_API std::int64_t prepared_bytes(const Extents& shape, const Format& format, Device device);

/// The packed tensor again: on the CPU, in the weights' format, with exactly their values, and with
/// the bytes that were prepared wherever the format has only one way to spell those values. Throws
/// for a slice, join or group that no tensor of the format can hold. It waits for the device.
SUBTILE_API Tensor unprepare(const Weights& weights);

/// The values of prepared weights as a dense f16, bf16 or f32 tensor on their device.
SUBTILE_API Tensor dequantize(const Weights& weights, const Format& format = "f32",
                              Stream stream = {});

/// `rows[..., K] = W[indices[...]]`, as an embedding table is read, queued on the stream. The
/// indices are i32 or i64, and one that is out of range gives zeros. `rows` is f16, bf16 or f32.
/// Both are dense and on the device of the weights, which are `[N, K]`. It neither allocates nor
/// waits.
SUBTILE_API void gather_rows(const Weights& weights, const Tensor& indices, const Tensor& rows,
                             Stream stream = {});

}  // namespace subtile
