#include <subtile/check.hpp>

#include <algorithm>
#include <cmath>
#include <span>
#include <vector>

#include "base/fail.hpp"
#include "ops/prepare/weights.hpp"
#include "runtime/mapped_file.hpp"
#include "runtime/out_of_memory.hpp"
#include "runtime/tensor.hpp"
#include "runtime/threads/thread_pool.hpp"

namespace subtile {

using detail::ReferenceState;

struct detail::ReferenceState {
  struct Output {
    double sum = 0;
    double magnitude = 0;  ///< Σ|x·w|.
  };

  Real input;
  Extents shape;
  /// The rows and columns of y that are compared, and an output for each pair of them.
  std::vector<std::int64_t> rows;
  std::vector<std::int64_t> columns;
  std::vector<Output> outputs;
};

namespace {

constexpr double kInfinity = std::numeric_limits<double>::infinity();

double error_bound(Real input, Activations activations) {
  if (activations == Activations::kInt8) return 2e-2;
  if (activations == Activations::kFp8) return 6e-2;
  if (input == Real::kF16) return 2e-3;
  return input == Real::kBF16 ? 1e-2 : 2e-5;
}

/// One index from each of `count` equal stretches of `extent`. Its place in the stretch varies, or
/// a sample would see only one row of a kernel's tile; the last stretch gives the ragged end.
std::vector<std::int64_t> spread(std::int64_t count, std::int64_t extent) {
  constexpr std::int64_t kLargePrime = 1'000'003;
  std::vector<std::int64_t> indices(count);
  for (std::int64_t index = 0; index < count; ++index) {
    const auto edge = [&](std::int64_t stretch) {
      return stretch * (extent / count) + std::min(stretch, extent % count);
    };
    indices[index] = edge(index) + index * kLargePrime % (edge(index + 1) - edge(index));
  }
  if (count > 0) indices.back() = extent - 1;
  return indices;
}

/// One row of an f16, bf16 or f32 tensor on any device.
std::vector<float> read_row(const Tensor& tensor, std::int64_t row) {
  const FileGuard guard(tensor);
  const std::int64_t columns = tensor.shape().back();
  std::vector<float> values(columns);
  if (columns == 0) return values;
  const auto row_bytes = columns * (tensor.bytes() / tensor.size());
  std::vector<std::byte> bytes(row_bytes);
  const Region source =
      dense_parts(tensor, "a checked x or y").front().subregion(row * row_bytes, row_bytes);
  backend_of(tensor.device()).download(bytes.data(), source, {});
  tensor.format().codec().decode_row({.rows = 1, .columns = columns, .parts = {bytes}}, 0, values);
  return values;
}

ReferenceState::Output dot(std::span<const float> x, std::span<const float> weights) {
  ReferenceState::Output output;
  for (std::size_t k = 0; k < x.size(); ++k) {
    const double product = double{x[k]} * weights[k];
    output.sum += product;
    output.magnitude += std::abs(product);
  }
  return output;
}

/// Zero over zero is no error.
double ratio(double error, double size) { return error == 0 ? 0 : error / size; }

}  // namespace

Reference::Reference(const Tensor& x, const Tensor& weights, std::int64_t most_outputs) try {
  check_is_matrix(weights);
  const FileGuard guard(weights);
  ReferenceState state{real_type(x.format(), "x"), product_shape(x.shape(), weights.shape())};
  if (most_outputs < 1) fail("a reference needs at least 1 output, not {}", most_outputs);

  const std::int64_t m = rows_of(x.shape());
  const std::int64_t n = weights.shape()[0];
  const auto side = static_cast<std::int64_t>(std::sqrt(most_outputs));
  const std::int64_t rows =
      std::min(m, std::max(side, most_outputs / std::max<std::int64_t>(n, 1)));
  state.rows = spread(rows, m);
  state.columns = spread(rows == 0 ? 0 : std::min(n, most_outputs / rows), n);
  state.outputs.resize(state.rows.size() * state.columns.size());

  std::vector<std::vector<float>> inputs;
  inputs.reserve(rows);
  for (const std::int64_t row : state.rows) inputs.push_back(read_row(x, row));

  const Tensor on_host = dense(to(weights, Device()));
  const PackedMatrix matrix = packed_matrix(on_host);
  parallel_for(std::ssize(state.columns), threads(), [&](std::int64_t column, int) {
    std::vector<float> values(matrix.columns);
    if (!values.empty()) weights.format().codec().decode_row(matrix, state.columns[column], values);
    for (std::int64_t row = 0; row < rows; ++row) {
      state.outputs[row * state.columns.size() + column] = dot(inputs[row], values);
    }
  });
  state_ = std::make_shared<const ReferenceState>(std::move(state));
} catch (...) {
  rethrow_as_error();
}

Accuracy Reference::check(const Tensor& y, Activations activations) const try {
  real_type(y.format(), "y");
  if (y.shape() != state_->shape) {
    fail("y is {}, but the reference is {}", describe(y.shape()), describe(state_->shape));
  }
  Accuracy accuracy{.bound = error_bound(state_->input, activations),
                    .outputs = std::ssize(state_->outputs)};
  double squared_error = 0;
  double squared_size = 0;
  auto output = state_->outputs.begin();
  for (const std::int64_t row : state_->rows) {
    const std::vector<float> values = read_row(y, row);
    for (const std::int64_t column : state_->columns) {
      const auto [sum, magnitude] = *output++;
      const bool is_finite = std::isfinite(values[column]);
      if (!is_finite && !std::isfinite(sum)) continue;
      const bool is_comparable = is_finite && std::isfinite(sum);
      const double difference = is_comparable ? std::abs(values[column] - sum) : kInfinity;
      const double share = is_comparable ? ratio(difference, magnitude) : kInfinity;
      squared_error += difference * difference;
      squared_size += is_comparable ? sum * sum : 0;
      if (share > accuracy.worst) {
        accuracy.worst = share;
        accuracy.worst_index = row * y.shape().back() + column;
      }
    }
  }
  accuracy.error = std::sqrt(ratio(squared_error, squared_size));
  return accuracy;
} catch (...) {
  rethrow_as_error();
}

}  // namespace subtile
