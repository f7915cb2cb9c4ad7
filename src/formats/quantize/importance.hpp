#pragma once

#include <cstdint>
#include <span>
#include <vector>

namespace subtile {

/// How much each column of a matrix matters, or each column of every expert's in a stack.
class Importance {
 public:
  /// `mean_squares` are those of x, finite and not negative: `columns` of them for each run of
  /// `rows` rows. Only their ratios within a run count.
  Importance(std::span<const float> mean_squares, std::int64_t rows, std::int64_t columns);

  /// How much the squared error of each value counts, in whole rows from `first_row`.
  void weigh(std::int64_t first_row, std::span<const float> values, std::span<float> weights) const;

 private:
  std::vector<float> of_columns_;
  std::int64_t rows_;
  std::int64_t columns_;
};

}  // namespace subtile
