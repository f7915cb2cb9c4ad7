#pragma once

// The dense linear algebra of error feedback. Only this file's source includes Eigen, which is slow
// to compile.

#include <cstdint>

namespace subtile {

/// A column-major matrix of floats that someone else owns.
struct MatrixView {
  float* data;
  std::int64_t rows;
  std::int64_t columns;
  /// The floats from one column to the next.
  std::int64_t stride = rows;

  float* column(std::int64_t index) const { return data + index * stride; }
  MatrixView block(std::int64_t row, std::int64_t first_column, std::int64_t height,
                   std::int64_t width) const {
    return {column(first_column) + row, height, width, stride};
  }
};

/// `sum += a · b`, on the calling thread.
void add_product(const MatrixView& sum, const MatrixView& a, const MatrixView& b);

/// Replaces the lower triangle of a symmetric matrix by its Cholesky factor, on all threads. False
/// if the matrix is not positive definite.
bool factor_cholesky(const MatrixView& matrix);

}  // namespace subtile
