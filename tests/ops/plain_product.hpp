#pragma once

// The reference for products with a bias, a gate or experts.

#include <cstdint>
#include <vector>

#include <subtile/matmul.hpp>

namespace subtile::testing {

/// Sums in `double`, each with the `Σ|x·w|` that its error is held against.
struct Sums {
  std::vector<double> values;
  std::vector<double> sizes;
};

/// `x · Wᵀ + bias` for weights `[N, K]`, or `[E, N, K]` with an expert for each row of y. The size
/// of each sum starts at `least_size`.
Sums plain_product(const Tensor& x, const Tensor& weights, const std::vector<float>& bias = {},
                   const std::vector<float>& experts = {}, double least_size = 0);

/// For rows of `n` sums. With the sums' `bound`, it allows for the product of two errors, which is
/// all that is left where both halves cancel.
Sums gated(const Sums& sums, std::int64_t n, Gate gate, double bound = 0);

/// For rows of `n` results and a weight for each row: the weighted sum of each `top_k` rows.
Sums combined(const Sums& results, std::int64_t n, const std::vector<float>& weights,
              std::int64_t top_k);

Sums plus(Sums sums, const std::vector<float>& residual);

/// The share of its size by which a sum may be off.
double bound_for(const Format& input, Activations activations = Activations::kExact);

}  // namespace subtile::testing
