#pragma once

#include <cstdint>
#include <optional>

#include <subtile/detail/export.hpp>
#include <subtile/tensor.hpp>

namespace subtile {

/// Encodes a view of any format in `format`, along its last dimension. The result is on the
/// tensor's device, with the same bytes whether that or the host's threads do the work. A tensor
/// that already has the format is returned itself, and integer codes that the format can hold as
/// they are, such as GPTQ's, are only repacked. Throws, naming its place, for a value that the
/// format cannot hold.
SUBTILE_API Tensor quantize(const Tensor& tensor, const Format& format);

/// What is known of the x that weights `[..., K]` will multiply. Each is of any real type, on any
/// device, and in any unit. For a stack `[E, N, K]`, a leading extent E gives each expert its own.
/// Set its fields by name: later versions add more.
struct QuantizeOptions {
  /// `[K]`: the mean square of each column of x, as in llama.cpp's importance matrices. Scales are
  /// chosen to be most exact in the columns that matter most. It defaults to the diagonal of
  /// `covariance`.
  std::optional<Tensor> importance;
  /// `[K, K]`: the mean of `x·xᵀ`. Each column's rounding error is made up for by the columns that
  /// are rounded after it, which is the GPTQ method. It may be singular.
  std::optional<Tensor> covariance;
};

/// Quantises so that products lose the least, on the host's threads. The result is an ordinary
/// tensor of that format. Plain elements are just rounded.
SUBTILE_API Tensor quantize(const Tensor& tensor, const Format& format,
                            const QuantizeOptions& options);

/// The values of a view of any format as a dense f16, bf16 or f32 tensor on the same device,
/// rounded as `copy` rounds.
SUBTILE_API Tensor dequantize(const Tensor& tensor, const Format& format = "f32");

/// A tensor on the CPU for tests and benchmarks, the same for the same seed. Plain floats are
/// standard normal; a quantised format gets random codes under scales of ordinary size.
SUBTILE_API Tensor random(Extents shape, const Format& format, std::uint64_t seed = 0);

}  // namespace subtile
