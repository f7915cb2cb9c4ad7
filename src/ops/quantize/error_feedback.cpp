// For a row's errors e = w − q and the covariance H = L·Lᵀ of x, the product's mean squared error
// is
//
//     e·H·eᵀ = Σₖ (L[k,k] · (eₖ + Σⱼ₌ₖ₊₁ eⱼ · L[j,k] / L[k,k]))²
//
// Term k depends only on columns k and later. So, going from the last column to the first, qₖ is
// the level nearest to wₖ + Σⱼ eⱼ · L[j,k] / L[k,k]. That is GPTQ's update, without inverting H.
// Columns are sorted so that the most important are rounded first, while the most others are left
// to make up for them. The scales are fixed beforehand, so that order leaves no trace in the
// result.
//
// It works on lowered rows, and so knows no format.

#include "ops/quantize/error_feedback.hpp"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <vector>

#include "base/arithmetic.hpp"
#include "base/fail.hpp"
#include "formats/families.hpp"
#include "ops/copy/transfer.hpp"
#include "ops/quantize/linear_algebra.hpp"
#include "runtime/tensor.hpp"
#include "runtime/threads/thread_pool.hpp"

namespace subtile {
namespace {

/// The rows of one task. They are a multiple of what `Codec::store` asks of concurrent calls.
constexpr std::int64_t kTaskRows = 64;
/// The errors of all earlier panels reach a panel of so many columns in one matrix product.
constexpr std::int64_t kPanelColumns = 32;

/// `L[j,k] / L[k,k]` for one covariance, with the columns in order of rising importance.
class Feedback {
 public:
  Feedback(std::span<const float> covariance, std::int64_t size)
      : order_(size), storage_(size * size), factor_{storage_.data(), size, size} {
    const auto variance = [&](std::int64_t column) { return covariance[column * (size + 1)]; };
    std::iota(order_.begin(), order_.end(), 0);
    std::ranges::stable_sort(order_, {}, variance);
    double mean = 0;
    for (const std::int64_t column : order_) mean += variance(column) / static_cast<double>(size);
    const double unit = mean > 0 ? 1 / mean : 0;

    // Damping makes a singular covariance definite, and keeps the feedback from trusting the
    // directions that a short text missed. More is tried for one that rounding made indefinite.
    for (const float damping : {0.05F, 0.5F, 5.0F}) {
      parallel_for(size, threads(), [&](std::int64_t k, int /*worker*/) {
        const float* const source = &covariance[order_[k] * size];
        for (std::int64_t j = 0; j < size; ++j)
          factor_.column(k)[j] = static_cast<float>(source[order_[j]] * unit);
        factor_.column(k)[k] += damping;
      });
      if (!factor_cholesky(factor_)) continue;
      for (std::int64_t k = 0; k < size; ++k) {
        const float inverse = 1 / factor_.column(k)[k];
        for (std::int64_t j = k + 1; j < size; ++j) factor_.column(k)[j] *= inverse;
      }
      return;
    }
    fail("the covariance is far from positive semidefinite, so it is not the mean of x·xᵀ");
  }

  const std::vector<std::int64_t>& order() const { return order_; }
  /// Only what lies below the diagonal counts.
  const MatrixView& factor() const { return factor_; }

 private:
  std::vector<std::int64_t> order_;
  std::vector<float> storage_;
  MatrixView factor_;
};

/// What an encoding's codes stand for, in rising order.
class SortedLevels {
 public:
  struct Level {
    float value;
    std::uint8_t code;
  };

  SortedLevels(const Encoding& encoding, int lowest_code) {
    LoweredRow row(encoding, 1);
    for (int code = lowest_code; code < 1 << encoding.bits; ++code) {
      row.codes[0] = code;
      const float value = code_value(encoding, row, 0);
      if (std::isfinite(value) && std::ranges::count(levels_, value, &Level::value) == 0)
        levels_.push_back({value, row.codes[0]});
    }
    std::ranges::sort(levels_, {}, &Level::value);
    for (std::size_t i = 0; i + 1 < levels_.size(); ++i)
      midpoints_.push_back((levels_[i].value + levels_[i + 1].value) / 2);
    midpoints_.resize((1 << encoding.bits) - 1, INFINITY);
    levels_.resize(1 << encoding.bits, levels_.back());
  }

  /// A binary search without branches, since no predictor could learn them.
  Level nearest(float x) const {
    std::size_t place = 0;
    for (std::size_t step = levels_.size() / 2; step > 0; step /= 2)
      place += step * static_cast<std::size_t>(x >= midpoints_[place + step - 1]);
    return levels_[place];
  }

 private:
  std::vector<Level> levels_;
  std::vector<float> midpoints_;
};

/// Chooses the codes of some lowered rows again. `weights` has those rows' values, with the columns
/// in the feedback's order, and is left with their errors.
void round_with_feedback(const LoweredMatrix& matrix, const SortedLevels& levels,
                         const Feedback& feedback, const MatrixView& weights,
                         std::span<LoweredRow> rows) {
  const Encoding& encoding = matrix.encoding;
  const std::vector<std::int64_t> places = lowered_places(matrix);
  const MatrixView& factor = feedback.factor();
  const std::int64_t size = factor.rows;
  const std::int64_t count = weights.rows;
  std::vector<float> storage(count * kPanelColumns);

  for (std::int64_t end = size; end > 0; end -= kPanelColumns) {
    const std::int64_t first = std::max<std::int64_t>(end - kPanelColumns, 0);
    const MatrixView shifts{storage.data(), count, end - first};
    std::ranges::fill(storage, 0);
    if (end < size) {
      add_product(shifts, weights.block(0, end, count, size - end),
                  factor.block(end, first, size - end, end - first));
    }
    for (std::int64_t k = end; k-- > first;) {
      float* const column = weights.column(k);
      const std::int64_t place = places[feedback.order()[k]];
      const std::int64_t group = place / encoding.group;
      for (std::int64_t i = 0; i < count; ++i) {
        const auto [scale, offset] = affine_of(encoding, rows[i], group, place / kSuperblock);
        float value = -offset;
        if (scale != 0) {
          const auto [level, code] =
              levels.nearest((column[i] + shifts.column(k - first)[i] + offset) / scale);
          rows[i].codes[place] = code;
          value += scale * level;
        }
        column[i] -= value;
      }
      for (std::int64_t earlier = first; earlier < k; ++earlier) {
        const float share = factor.column(earlier)[k];
        float* const shift = shifts.column(earlier - first);
        for (std::int64_t i = 0; i < count; ++i) shift[i] += share * column[i];
      }
    }
  }
}

}  // namespace

Tensor feed_errors_back(const Tensor& rounded, const Tensor& values,
                        std::span<const float> covariances) {
  const Codec& codec = rounded.format().codec();
  const PackedMatrix source = packed_matrix(values);
  const std::int64_t size = source.columns;
  const std::optional<Quantizer> quantizer = codec.quantizer(size);
  const std::unique_ptr<Lowering> lowering = codec.lower(packed_matrix(rounded));
  const LoweredMatrix& matrix = lowering->matrix();
  // NF4 is lowered to f32 if its blocks end anywhere in a row.
  if (!quantizer || matrix.encoding.bits > 8) return rounded;
  const SortedLevels levels(matrix.encoding, quantizer->lowest_code);

  // The tasks write to a copy, since rows may share a scale that other tasks are reading.
  Tensor result = empty(rounded.shape(), rounded.format());
  copy_bytes(result, rounded, {});
  const PackedMatrix target = packed_matrix(result);

  const std::int64_t expert_rows = source.rows / (std::ssize(covariances) / (size * size));
  for (std::int64_t top = 0; top < source.rows; top += expert_rows) {
    const Feedback feedback(covariances.subspan(top / expert_rows * size * size), size);
    const std::int64_t base = top / kTaskRows * kTaskRows;
    const std::int64_t bottom = top + expert_rows;
    parallel_for(divide_up(bottom - base, kTaskRows), threads(), [&](std::int64_t task, int) {
      const std::int64_t first = std::max(base + task * kTaskRows, top);
      const std::int64_t count = std::min(base + (task + 1) * kTaskRows, bottom) - first;
      std::vector<LoweredRow> rows(count, LoweredRow(matrix.encoding, matrix.columns));
      std::vector<float> storage(count * size);
      const MatrixView weights{storage.data(), count, size};
      std::vector<float> decoded(size);
      for (std::int64_t i = 0; i < count; ++i) {
        lowering->lower_row(first + i, rows[i]);
        values.format().codec().decode_row(source, first + i, decoded);
        for (std::int64_t k = 0; k < size; ++k) weights.column(k)[i] = decoded[feedback.order()[k]];
      }
      round_with_feedback(matrix, levels, feedback, weights, rows);
      const auto chosen = make_lowering(
          matrix, [&](std::int64_t row, LoweredRow& lowered) { lowered = rows[row - first]; });
      codec.store(*chosen, first, count, target);
    });
  }
  return result;
}

}  // namespace subtile
