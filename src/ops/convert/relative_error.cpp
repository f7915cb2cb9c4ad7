#include "ops/convert/relative_error.hpp"

#include <algorithm>
#include <array>
#include <cmath>
#include <concepts>
#include <limits>
#include <span>
#include <vector>

#include "base/arithmetic.hpp"
#include "ops/convert/wide_values.hpp"
#include "runtime/tensor.hpp"
#include "runtime/threads/thread_pool.hpp"

namespace subtile {
namespace {

constexpr std::int64_t kValuesInTask = 1 << 16;
// Sums that do not wait for each other, which the compiler can keep in vectors.
constexpr int kLanes = 8;

template <class Real>
struct Squares {
  Real difference = 0;
  Real source = 0;

  void operator+=(const Squares& other) {
    difference += other.difference;
    source += other.source;
  }
};

/// `Value` holds both tensors' values, and `Real` the square of any difference between them.
template <class Value, class Real>
class Comparison {
 public:
  Comparison(const Tensor& result, const Tensor& source)
      : result_(result), source_(source), matrix_(packed_matrix(source)) {}

  double error() const {
    const std::int64_t rows_in_task = divide_up(kValuesInTask, matrix_.columns);
    // A sum for each task, so that the total does not depend on the threads.
    std::vector<Squares<Real>> sums(divide_up(matrix_.rows, rows_in_task));
    parallel_for(std::ssize(sums), threads(), [&](std::int64_t task, int /*worker*/) {
      sums[task] = sum_rows(task * rows_in_task, std::min((task + 1) * rows_in_task, matrix_.rows));
    });
    Squares<Real> total;
    for (const Squares<Real>& sum : sums) total += sum;
    if (total.difference == 0) return 0;
    return std::max(static_cast<double>(std::sqrt(total.difference / total.source)),
                    std::numeric_limits<double>::min());
  }

 private:
  static Squares<Real> sum_squares(std::span<const Value> result, std::span<const Value> source) {
    std::array<Real, kLanes> differences{};
    std::array<Real, kLanes> sources{};
    for (std::size_t start = 0; start < source.size(); start += kLanes) {
      for (int lane = 0; lane < kLanes; ++lane) {
        const Real value = source[start + lane];
        const Real difference = result[start + lane] - value;
        differences[lane] += difference * difference;
        sources[lane] += value * value;
      }
    }
    Squares<Real> total;
    for (int lane = 0; lane < kLanes; ++lane) total += {differences[lane], sources[lane]};
    return total;
  }

  Squares<Real> sum_rows(std::int64_t first, std::int64_t end) const {
    const PackedMatrix result_matrix = packed_matrix(result_);
    // Rows are padded with zeros to whole lanes.
    std::vector<Value> result(round_up(matrix_.columns, kLanes));
    std::vector<Value> source(result.size());
    Squares<Real> total;
    for (std::int64_t row = first; row < end; ++row) {
      if constexpr (std::same_as<Value, float>) {
        result_.format().codec().decode_row(result_matrix, row,
                                            std::span(result).first(matrix_.columns));
        source_.format().codec().decode_row(matrix_, row, std::span(source).first(matrix_.columns));
      } else {
        read_exactly(result_, row, result);
        read_exactly(source_, row, source);
      }
      Squares<Real> sums = sum_squares(result, source);
      if (!std::isfinite(sums.source)) {
        for (std::size_t column = 0; column < source.size(); ++column) {
          if (!std::isfinite(source[column])) result[column] = source[column] = 0;
        }
        sums = sum_squares(result, source);
      }
      total += sums;
    }
    return total;
  }

  const Tensor& result_;
  const Tensor& source_;
  PackedMatrix matrix_;
};

}  // namespace

double relative_error(const Tensor& result, const Tensor& source) {
  if (source.size() == 0) return 0;
  if (is_wide(result.format()) || is_wide(source.format()))
    return Comparison<long double, long double>(result, source).error();
  return Comparison<float, double>(result, source).error();
}

}  // namespace subtile
