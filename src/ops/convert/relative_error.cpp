#include "ops/convert/relative_error.hpp"

#include <algorithm>
#include <array>
#include <cmath>
#include <cstring>

#include "base/arithmetic.hpp"
#include "runtime/tensor.hpp"
#include "runtime/threads/thread_pool.hpp"

namespace subtile {
namespace {

constexpr std::int64_t kValuesInTask = 1 << 16;
// Sums that do not wait for each other, which the compiler can keep in vectors.
constexpr int kLanes = 8;

template <class Number>
void widen(const PackedMatrix& matrix, std::int64_t row, double* values) {
  const std::byte* bytes = matrix.parts.front().data() + row * matrix.columns * sizeof(Number);
  for (std::int64_t column = 0; column < matrix.columns; ++column) {
    Number number;
    std::memcpy(&number, bytes + column * sizeof number, sizeof number);
    values[column] = static_cast<double>(number);
  }
}

// Gives rows padded with zeros to whole lanes.
class RowReader {
 public:
  explicit RowReader(const Tensor& tensor)
      : codec_(tensor.format().codec()),
        matrix_(packed_matrix(tensor)),
        floats_(matrix_.columns),
        values_(round_up(matrix_.columns, kLanes)) {
    // Decoders give floats, which would hide what these types lose.
    const std::string& name = tensor.format().name();
    if (name == "f64") widen_ = widen<double>;
    if (name == "i64") widen_ = widen<std::int64_t>;
    if (name == "u64") widen_ = widen<std::uint64_t>;
    if (name == "i32") widen_ = widen<std::int32_t>;
    if (name == "u32") widen_ = widen<std::uint32_t>;
  }

  std::span<double> read(std::int64_t row) {
    if (widen_ != nullptr) {
      widen_(matrix_, row, values_.data());
    } else {
      codec_.decode_row(matrix_, row, floats_);
      std::ranges::copy(floats_, values_.begin());
    }
    return values_;
  }

 private:
  const Codec& codec_;
  PackedMatrix matrix_;
  std::vector<float> floats_;
  std::vector<double> values_;
  void (*widen_)(const PackedMatrix&, std::int64_t, double*) = nullptr;
};

struct Squares {
  double difference = 0;
  double source = 0;

  void operator+=(const Squares& other) {
    difference += other.difference;
    source += other.source;
  }
};

Squares sum_squares(std::span<const double> result, std::span<const double> source) {
  std::array<double, kLanes> differences{};
  std::array<double, kLanes> sources{};
  for (std::size_t start = 0; start < source.size(); start += kLanes) {
    for (int lane = 0; lane < kLanes; ++lane) {
      const double difference = result[start + lane] - source[start + lane];
      differences[lane] += difference * difference;
      sources[lane] += source[start + lane] * source[start + lane];
    }
  }
  Squares total;
  for (int lane = 0; lane < kLanes; ++lane) total += {differences[lane], sources[lane]};
  return total;
}

Squares sum_finite_squares(std::span<double> result, std::span<double> source) {
  const Squares all = sum_squares(result, source);
  if (std::isfinite(all.source)) return all;
  for (std::size_t column = 0; column < source.size(); ++column) {
    if (!std::isfinite(source[column])) result[column] = source[column] = 0;
  }
  return sum_squares(result, source);
}

}  // namespace

double relative_error(const Tensor& result, const Tensor& source) {
  if (source.size() == 0) return 0;
  const PackedMatrix matrix = packed_matrix(source);
  const std::int64_t rows_in_task = divide_up(kValuesInTask, matrix.columns);
  // A sum for each task, so that the total does not depend on the threads.
  std::vector<Squares> sums(divide_up(matrix.rows, rows_in_task));
  parallel_for(std::ssize(sums), threads(), [&](std::int64_t task, int /*worker*/) {
    RowReader result_rows(result);
    RowReader source_rows(source);
    const std::int64_t end = std::min((task + 1) * rows_in_task, matrix.rows);
    for (std::int64_t row = task * rows_in_task; row < end; ++row) {
      sums[task] += sum_finite_squares(result_rows.read(row), source_rows.read(row));
    }
  });
  Squares total;
  for (const Squares& sum : sums) total += sum;
  return total.difference == 0 ? 0 : std::sqrt(total.difference / total.source);
}

}  // namespace subtile
