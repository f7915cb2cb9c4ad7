#include <subtile/quantize.hpp>

#include <algorithm>
#include <cmath>

#include "base/fail.hpp"
#include "ops/copy/quantized.hpp"
#include "ops/prepare/weights.hpp"
#include "ops/quantize/error_feedback.hpp"
#include "runtime/mapped_file.hpp"
#include "runtime/out_of_memory.hpp"
#include "runtime/tensor.hpp"

namespace subtile {
namespace {

std::span<const float> floats_of(const Tensor& tensor) {
  return {static_cast<const float*>(tensor.data()), static_cast<std::size_t>(tensor.size())};
}

/// An importance or a covariance as finite f32 on the host. It has `rank` extents of K, after an
/// optional one for the experts of a stack.
Tensor read_statistic(const Tensor& statistic, std::string_view name, int rank,
                      const Extents& weights) {
  if (weights.empty()) fail("a tensor of no dimensions has no columns to take {}", name);
  const Extents shared(rank, weights.back());
  Extents of_experts = shared;
  of_experts.insert(of_experts.begin(), weights.front());
  const bool is_stack = weights.size() == 3;
  if (statistic.shape() != shared && !(is_stack && statistic.shape() == of_experts)) {
    fail("the {} is {}, but must be {}{} for a tensor of {}", name, describe(statistic.shape()),
         describe(shared), is_stack ? " or " + describe(of_experts) : "", describe(weights));
  }
  Tensor values = empty(statistic.shape(), "f32");
  copy(values, statistic);
  const std::span all = floats_of(values);
  const auto culprit = std::ranges::find_if(all, [](float each) { return !std::isfinite(each); });
  if (culprit != all.end())
    fail("the {} must be finite in f32, but value {} is {}", name, culprit - all.begin(), *culprit);
  return values;
}

std::vector<float> diagonals_of(std::span<const float> matrices, std::int64_t size) {
  std::vector<float> diagonals;
  for (std::int64_t row = 0; row * size < std::ssize(matrices); ++row)
    diagonals.push_back(matrices[row * size + row % size]);
  return diagonals;
}

Tensor encode(const Tensor& tensor, const Format& format, Device device,
              const Importance* importance = nullptr) {
  Tensor result = empty(tensor.shape(), format, device);
  quantize_into(result, tensor, {.importance = importance}, {});
  return result;
}

}  // namespace

Tensor quantize(const Tensor& tensor, const Format& format) { return quantize(tensor, format, {}); }

Tensor quantize(const Tensor& tensor, const Format& format, const QuantizeOptions& options) try {
  std::optional<Tensor> covariance;
  std::vector<float> mean_squares;
  if (options.covariance) {
    covariance = read_statistic(*options.covariance, "covariance", 2, tensor.shape());
    mean_squares = diagonals_of(floats_of(*covariance), tensor.shape().back());
  }
  const auto check_sign = [&](std::string_view name) {
    const auto culprit = std::ranges::find_if(mean_squares, [](float each) { return each < 0; });
    if (culprit != mean_squares.end()) {
      fail("the {} cannot be negative, but is {} for column {}", name, *culprit,
           (culprit - mean_squares.begin()) % tensor.shape().back());
    }
  };
  check_sign("diagonal of the covariance");
  if (options.importance) {
    const Tensor given = read_statistic(*options.importance, "importance", 1, tensor.shape());
    mean_squares.assign(floats_of(given).begin(), floats_of(given).end());
    check_sign("importance");
  }

  if (tensor.format() == format) return tensor;
  const FileGuard guard(tensor);
  if (!format.is_writable()) fail("{} can be read but not written", format.name());
  if (mean_squares.empty() || tensor.size() == 0 || !format.is_quantized())
    return encode(tensor, format, tensor.device());

  const std::int64_t columns = tensor.shape().back();
  const Importance importance(mean_squares, tensor.size() / std::ssize(mean_squares), columns);
  const std::optional<Quantizer> quantizer = format.codec().quantizer(columns);
  const Importance* used = quantizer && quantizer->takes_importance() ? &importance : nullptr;
  if (!covariance) return encode(tensor, format, tensor.device(), used);

  const Tensor values = dense(to(tensor, Device()));
  const Tensor rounded = encode(values, format, Device(), used);
  return to(feed_errors_back(rounded, values, floats_of(*covariance)), tensor.device());
} catch (...) {
  rethrow_as_error();
}

Tensor dequantize(const Tensor& tensor, const Format& format) try {
  real_type(format, "the result of dequantize");
  Tensor result = empty(tensor.shape(), format, tensor.device());
  copy(result, tensor);
  synchronize(tensor.device());
  return result;
} catch (...) {
  rethrow_as_error();
}

Tensor random(Extents shape, const Format& format, std::uint64_t seed) try {
  Tensor tensor = empty(std::move(shape), format);
  format.codec().randomize(packed_matrix(tensor), seed);
  return tensor;
} catch (...) {
  rethrow_as_error();
}

}  // namespace subtile
