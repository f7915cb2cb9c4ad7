// For a row's errors e = w − q and the covariance H = L·Lᵀ of x, the product's mean squared error
// is
//
//     e·H·eᵀ = Σₖ (L[k,k] · (eₖ + Σⱼ₌ₖ₊₁ eⱼ · L[j,k] / L[k,k]))²
//
// Term k depends only on columns k and later. So, going from the last column to the first, qₖ is
// the level nearest to wₖ + Σⱼ eⱼ · L[j,k] / L[k,k]. That is GPTQ's update, without inverting H.
// Columns are sorted so that the most important are rounded first, while the most others are left
// to make up for them. Where `FeedbackSearch` suits the format, a group's columns stay together,
// and its scale is chosen when they are reached. Other formats keep the scales that they came with.
// Either way, the order leaves no trace in the result.
//
// It works on lowered rows, and so knows no format.

#include "ops/quantize/error_feedback.hpp"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <optional>
#include <tuple>
#include <vector>

#include "base/arithmetic.hpp"
#include "base/fail.hpp"
#include "formats/families.hpp"
#include "formats/quantize/feedback_search.hpp"
#include "ops/copy/transfer.hpp"
#include "ops/quantize/linear_algebra.hpp"
#include "runtime/tensor.hpp"
#include "runtime/threads/thread_pool.hpp"

namespace subtile {
namespace {

/// The rows of one task. They are a multiple of what `Codec::store` asks of concurrent calls.
constexpr std::int64_t kTaskRows = 64;
/// The errors of all earlier panels reach a panel of so many columns, rounded up to whole groups,
/// in one matrix product.
constexpr std::int64_t kPanelColumns = 32;

/// `L[j,k] / L[k,k]` for one covariance, with the columns in order of rising importance.
class Feedback {
 public:
  /// Columns with the same number in `groups` stay together.
  Feedback(std::span<const float> covariance, std::span<const std::int64_t> groups)
      : order_(groups.size()),
        group_starts_(groups.size()),
        costs_(groups.size()),
        storage_(groups.size() * groups.size()),
        factor_{storage_.data(), std::ssize(groups), std::ssize(groups)} {
    const std::int64_t size = factor_.rows;
    const auto variance = [&](std::int64_t column) { return covariance[column * (size + 1)]; };
    std::iota(order_.begin(), order_.end(), 0);
    std::vector<float> largest(std::ranges::max(groups) + 1);
    for (const std::int64_t column : order_)
      largest[groups[column]] = std::max(largest[groups[column]], variance(column));
    std::ranges::stable_sort(order_, {}, [&](std::int64_t column) {
      return std::tuple(largest[groups[column]], groups[column], variance(column));
    });
    for (std::int64_t k = 1; k < size; ++k)
      group_starts_[k] = groups[order_[k]] == groups[order_[k - 1]] ? group_starts_[k - 1] : k;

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
        costs_[k] = factor_.column(k)[k] * factor_.column(k)[k];
        const float inverse = 1 / factor_.column(k)[k];
        for (std::int64_t j = k + 1; j < size; ++j) factor_.column(k)[j] *= inverse;
      }
      return;
    }
    fail("the covariance is far from positive semidefinite, so it is not the mean of x·xᵀ");
  }

  const std::vector<std::int64_t>& order() const { return order_; }
  /// Where the group that has place `k` of the order starts.
  std::int64_t group_start(std::int64_t k) const { return group_starts_[k]; }
  /// `L[k,k]²`.
  std::span<const float> costs() const { return costs_; }
  /// Only what lies below the diagonal counts.
  const MatrixView& factor() const { return factor_; }

 private:
  std::vector<std::int64_t> order_;
  std::vector<std::int64_t> group_starts_;
  std::vector<float> costs_;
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

  std::vector<float> values() const {
    std::vector<float> values(levels_.size());
    std::ranges::transform(levels_, values.begin(), &Level::value);
    return values;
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

/// Chooses each row's scale for the group that starts at place `start` of the feedback's order, and
/// has the lowered column `place`. `weights` and `shifts` have that group's columns.
void improve_scales(const FeedbackSearch& search, const Feedback& feedback, std::int64_t start,
                    std::int64_t place, const MatrixView& weights, const MatrixView& shifts,
                    std::span<LoweredRow> rows) {
  std::vector<float> own_weights(weights.columns);
  std::vector<float> own_shifts(weights.columns);
  const FeedbackGroup group{.weights = own_weights,
                            .shifts = own_shifts,
                            .costs = feedback.costs().subspan(start, weights.columns),
                            .shares = feedback.factor().column(start) + start,
                            .stride = feedback.factor().stride};
  for (std::int64_t i = 0; i < weights.rows; ++i) {
    for (std::int64_t k = 0; k < weights.columns; ++k) {
      own_weights[k] = weights.column(k)[i];
      own_shifts[k] = shifts.column(k)[i];
    }
    search.improve(group, rows[i], place);
  }
}

/// Chooses the codes of some lowered rows again. `weights` has those rows' values, with the columns
/// in the feedback's order, and is left with their errors.
void round_with_feedback(const LoweredMatrix& matrix, const SortedLevels& levels,
                         const std::optional<FeedbackSearch>& search, const Feedback& feedback,
                         const MatrixView& weights, std::span<LoweredRow> rows) {
  const Encoding& encoding = matrix.encoding;
  const std::vector<std::int64_t> places = lowered_places(matrix);
  const MatrixView& factor = feedback.factor();
  const std::int64_t size = factor.rows;
  const std::int64_t count = weights.rows;
  std::vector<float> storage;

  for (std::int64_t end = size, first = 0; end > 0; end = first) {
    first = feedback.group_start(std::max<std::int64_t>(end - kPanelColumns, 0));
    storage.assign(count * (end - first), 0);
    const MatrixView shifts{storage.data(), count, end - first};
    if (end < size) {
      add_product(shifts, weights.block(0, end, count, size - end),
                  factor.block(end, first, size - end, end - first));
    }
    for (std::int64_t k = end; k-- > first;) {
      float* const column = weights.column(k);
      const std::int64_t place = places[feedback.order()[k]];
      const std::int64_t group = place / encoding.group;
      if (search && (k + 1 == size || feedback.group_start(k + 1) == k + 1)) {
        const std::int64_t start = feedback.group_start(k);
        improve_scales(*search, feedback, start, place,
                       weights.block(0, start, count, k + 1 - start),
                       shifts.block(0, start - first, count, k + 1 - start), rows);
      }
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
  std::optional<FeedbackSearch> search;
  std::vector<std::int64_t> groups = lowered_places(matrix);
  if (FeedbackSearch::suits(*quantizer, matrix.encoding)) {
    search.emplace(*quantizer, matrix.encoding, levels.values());
    for (std::int64_t& each : groups) each /= matrix.encoding.group;
  }

  // The tasks write to a copy, since rows may share a scale that other tasks are reading.
  Tensor result = empty(rounded.shape(), rounded.format());
  copy_bytes(result, rounded, {});
  const PackedMatrix target = packed_matrix(result);

  const std::int64_t expert_rows = source.rows / (std::ssize(covariances) / (size * size));
  for (std::int64_t top = 0; top < source.rows; top += expert_rows) {
    const Feedback feedback(covariances.subspan(top / expert_rows * size * size), groups);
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
      round_with_feedback(matrix, levels, search, feedback, weights, rows);
      const auto chosen = make_lowering(
          matrix, [&](std::int64_t row, LoweredRow& lowered) { lowered = rows[row - first]; });
      codec.store(*chosen, first, count, target);
    });
  }
  return result;
}

}  // namespace subtile
