#include "formats/quantize/importance.hpp"

#include <algorithm>
#include <cmath>
#include <numeric>

namespace subtile {
namespace {

/// Every column counts for at least this share of the mean, since a text that never excites a
/// column does not show that none will.
constexpr double kFloor = 1e-3;

}  // namespace

Importance::Importance(std::span<const float> mean_squares, std::int64_t rows, std::int64_t columns)
    : of_columns_(mean_squares.begin(), mean_squares.end()), rows_(rows), columns_(columns) {
  for (auto first = of_columns_.begin(); first != of_columns_.end(); first += columns) {
    const double mean = std::accumulate(first, first + columns, 0.0) / static_cast<double>(columns);
    for (float& each : std::span(first, columns))
      each = static_cast<float>(mean == 0 ? 1 : each / mean + kFloor);
  }
}

// Least squares alone shrinks and clips a row's large values, and those errors add up in a product
// where rounding errors cancel. So a value also counts by its size beside the row's usual one.
void Importance::weigh(std::int64_t first_row, std::span<const float> values,
                       std::span<float> weights) const {
  for (std::int64_t start = 0; start < std::ssize(values); start += columns_) {
    const std::span row = values.subspan(start, columns_);
    const float* const of_columns = &of_columns_[(first_row + start / columns_) / rows_ * columns_];
    double squares = 0;
    for (const double value : row) squares += value * value;
    const double usual = std::sqrt(squares / static_cast<double>(columns_));
    const auto inverse = static_cast<float>(usual > 0x1p-126 ? 1 / usual : 0);
    for (std::int64_t i = 0; i < columns_; ++i) {
      const float size = row[i] * inverse;
      weights[start + i] = of_columns[i] * std::sqrt(1 + size * size);
    }
  }
}

}  // namespace subtile
