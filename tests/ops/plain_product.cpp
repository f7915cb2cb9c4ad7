#include "ops/plain_product.hpp"

#include <cmath>
#include <numbers>

#include "ops/inputs.hpp"

namespace subtile::testing {
namespace {

double apply(Gate gate, double a) {
  if (gate == Gate::kSilu) return a / (1 + std::exp(-a));
  if (gate == Gate::kGelu) return a * (1 + std::erf(a / std::numbers::sqrt2)) / 2;
  return a * (1 + std::tanh(std::sqrt(2 / std::numbers::pi) * (a + 0.044715 * a * a * a))) / 2;
}

}  // namespace

Sums plain_product(const Tensor& x, const Tensor& weights, const std::vector<float>& bias,
                   const std::vector<float>& experts, double least_size) {
  const std::vector<float> input = values_of(x);
  const std::vector<float> all = values_of(weights);
  const std::int64_t k = x.shape().back();
  const std::int64_t n = weights.shape()[weights.shape().size() - 2];
  const std::int64_t rows = experts.empty() ? x.size() / k : std::ssize(experts);
  Sums sums{std::vector<double>(rows * n), std::vector<double>(rows * n)};
  for (std::int64_t row = 0; row < rows; ++row) {
    const auto expert = static_cast<std::int64_t>(experts.empty() ? 0 : experts[row]);
    if (expert < 0 || expert >= weights.size() / (n * k)) continue;
    const float* const token = &input[row / (rows / (x.size() / k)) * k];
    for (std::int64_t column = 0; column < n; ++column) {
      const float* const line = &all[(expert * n + column) * k];
      double sum = bias.empty() ? 0 : bias[expert * n + column];
      double size = least_size + std::abs(sum);
      for (std::int64_t i = 0; i < k; ++i) {
        const double term = double{token[i]} * line[i];
        sum += term;
        size += std::abs(term);
      }
      sums.values[row * n + column] = sum;
      sums.sizes[row * n + column] = size;
    }
  }
  return sums;
}

Sums gated(const Sums& sums, std::int64_t n, Gate gate, double bound) {
  Sums result;
  for (std::size_t first = 0; first < sums.values.size(); first += n) {
    for (std::size_t a = first, b = first + n / 2; b < first + n; ++a, ++b) {
      result.values.push_back(apply(gate, sums.values[a]) * sums.values[b]);
      // No gate has a slope above 1.2, or a value above its argument.
      result.sizes.push_back(1.2 * sums.sizes[a] *
                                 (std::abs(sums.values[b]) + bound * sums.sizes[b]) +
                             std::abs(sums.values[a]) * sums.sizes[b]);
    }
  }
  return result;
}

Sums combined(const Sums& results, std::int64_t n, const std::vector<float>& weights,
              std::int64_t top_k) {
  const std::size_t size = results.values.size() / top_k;
  Sums sums{std::vector<double>(size), std::vector<double>(size)};
  for (std::size_t index = 0; index < results.values.size(); ++index) {
    const std::size_t row = index / n;
    const std::size_t target = row / top_k * n + index % n;
    sums.values[target] += weights[row] * results.values[index];
    sums.sizes[target] += std::abs(weights[row]) * results.sizes[index];
  }
  return sums;
}

Sums plus(Sums sums, const std::vector<float>& residual) {
  for (std::size_t index = 0; index < residual.size(); ++index) {
    sums.values[index] += residual[index];
    sums.sizes[index] += std::abs(residual[index]);
  }
  return sums;
}

double bound_for(const Format& input, Activations activations) {
  if (activations != Activations::kExact) return activations == Activations::kInt8 ? 2e-2 : 6e-2;
  if (input == Format("f16")) return 2e-3;
  return input == Format("bf16") ? 1e-2 : 2e-5;
}

}  // namespace subtile::testing
