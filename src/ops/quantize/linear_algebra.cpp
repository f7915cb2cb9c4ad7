#include "ops/quantize/linear_algebra.hpp"

#include <algorithm>

#include <Eigen/Cholesky>

#include "base/arithmetic.hpp"
#include "runtime/threads/thread_pool.hpp"

namespace subtile {
namespace {

using Mapped = Eigen::Map<Eigen::MatrixXf, Eigen::Unaligned, Eigen::OuterStride<>>;

Mapped map(const MatrixView& view) {
  return {view.data, view.rows, view.columns, Eigen::OuterStride<>(view.stride)};
}

}  // namespace

void add_product(const MatrixView& sum, const MatrixView& a, const MatrixView& b) {
  map(sum).noalias() += map(a) * map(b);
}

// Eigen's own factorisation has one thread, so it gets the diagonal tiles, and the products that
// are nearly all of the work are shared out. Tiles do not depend on the number of threads.
bool factor_cholesky(const MatrixView& matrix) {
  constexpr std::int64_t kTile = 256;
  const std::int64_t size = matrix.rows;
  for (std::int64_t first = 0; first < size; first += kTile) {
    const std::int64_t width = std::min(kTile, size - first);
    const auto for_each_tile = [&](std::int64_t top, const auto& task) {
      parallel_for(divide_up(size - top, kTile), threads(), [&](std::int64_t index, int) {
        const std::int64_t row = top + index * kTile;
        task(matrix.block(row, 0, std::min(kTile, size - row), size));
      });
    };
    const auto done = [&](MatrixView rows) { return map(rows.block(0, 0, rows.rows, first)); };
    const auto due = [&](MatrixView rows) { return map(rows.block(0, first, rows.rows, width)); };
    const MatrixView pivots = matrix.block(first, 0, width, size);

    for_each_tile(first, [&](MatrixView rows) {
      due(rows).noalias() -= done(rows) * done(pivots).transpose();
    });
    Mapped diagonal = due(pivots);
    const Eigen::LLT<Eigen::Ref<Eigen::MatrixXf>> in_place(diagonal);
    if (in_place.info() != Eigen::Success || !diagonal.diagonal().allFinite()) return false;
    for_each_tile(first + width, [&](MatrixView rows) {
      Mapped tile = due(rows);
      in_place.matrixU().solveInPlace<Eigen::OnTheRight>(tile);
    });
  }
  return true;
}

}  // namespace subtile
