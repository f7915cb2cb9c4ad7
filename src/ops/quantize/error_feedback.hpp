#pragma once

#include <span>

#include <subtile/tensor.hpp>

namespace subtile {

/// The GPTQ method: `rounded` with its scales as they are and its codes chosen again, so that each
/// column makes up for the rounding errors of those before it.
///
/// `values` is what was quantised. Both are dense, on the host, and not empty. `covariances` has
/// one `[K, K]` matrix of finite values for each of some equal runs of rows.
Tensor feed_errors_back(const Tensor& rounded, const Tensor& values,
                        std::span<const float> covariances);

}  // namespace subtile
