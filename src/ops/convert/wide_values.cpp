#include "ops/convert/wide_values.hpp"

#include <algorithm>
#include <cmath>
#include <limits>
#include <vector>

#include <subtile/copy.hpp>
#include <subtile/quantize.hpp>

#include "base/fail.hpp"
#include "io/input_file.hpp"
#include "io/text.hpp"
#include "runtime/tensor.hpp"

namespace subtile {
namespace {

static_assert(std::numeric_limits<long double>::digits >= 64);

template <class Number>
void read_numbers(const PackedMatrix& matrix, std::int64_t row, std::span<long double> values) {
  const std::byte* bytes = matrix.parts.front().data() + row * matrix.columns * sizeof(Number);
  for (std::int64_t column = 0; column < matrix.columns; ++column)
    values[column] = io::number_at<Number>(bytes + column * sizeof(Number));
}

}  // namespace

bool is_wide(const Format& format) { return io::matches_any(format.name(), "f64 i64 u64 i32 u32"); }

void read_exactly(const Tensor& tensor, std::int64_t row, std::span<long double> values) {
  const PackedMatrix matrix = packed_matrix(tensor);
  const std::string& name = tensor.format().name();
  if (name == "f64") return read_numbers<double>(matrix, row, values);
  if (name == "i64") return read_numbers<std::int64_t>(matrix, row, values);
  if (name == "u64") return read_numbers<std::uint64_t>(matrix, row, values);
  if (name == "i32") return read_numbers<std::int32_t>(matrix, row, values);
  if (name == "u32") return read_numbers<std::uint32_t>(matrix, row, values);
  std::vector<float> floats(matrix.columns);
  tensor.format().codec().decode_row(matrix, row, floats);
  std::ranges::copy(floats, values.begin());
}

Tensor convert_wide(const Tensor& source, const Format& format) {
  Tensor result = is_wide(format) ? empty(source.shape(), format) : quantize(source, format);
  if (source.size() == 0) return result;
  if (is_wide(format)) copy(result, source);

  // A copy saturates at an integer's limits, and a narrower float overflows to infinity.
  const bool saturates = is_wide(format) && format.name() != "f64";
  const PackedMatrix matrix = packed_matrix(source);
  std::vector<long double> before(matrix.columns);
  std::vector<long double> after(matrix.columns);
  for (std::int64_t row = 0; row < matrix.rows; ++row) {
    read_exactly(source, row, before);
    read_exactly(result, row, after);
    for (std::int64_t column = 0; column < matrix.columns; ++column) {
      const bool fits = saturates ? std::abs(after[column] - before[column]) <= 0.5
                                  : std::isfinite(after[column]) || !std::isfinite(before[column]);
      if (fits) continue;
      fail("{} cannot hold {:g}, the value of row {}, column {}", format.name(),
           static_cast<double>(before[column]), row, column);
    }
  }
  return result;
}

}  // namespace subtile
