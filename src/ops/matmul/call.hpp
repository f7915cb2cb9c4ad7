#pragma once

#include <optional>

#include <subtile/matmul.hpp>

#include "ops/prepare/weights.hpp"

namespace subtile {

/// One call of `matmul`, with its arguments checked, as products of the weights' segments. It
/// borrows the arguments. The workspace is
///
///     x, if it must be made dense | f32 sums, if they are not yet y | the back end's scratch
class Call {
 public:
  Call(const Tensor& x, const Weights& weights, const MatmulOptions& options);

  Extents result_shape() const;
  std::int64_t workspace_bytes() const;
  Explanation explain() const;
  void run(const Tensor& y) const;

 private:
  void check_experts();
  void check_bias() const;
  Real check_result(const Tensor& y) const;
  Region find_workspace(const Tensor& y) const;

  /// Whether there is any sum of at least one term.
  bool has_work() const { return rows_ > 0 && !weights_.segments.empty(); }
  /// Transposed, each segment has a part of x and adds to all the sums.
  bool adds_segments() const { return options_.transposed && weights_.segments.size() > 1; }
  bool fuses_gate() const;
  bool gates_sums() const { return options_.gate != Gate::kNone && !fuses_gate(); }
  bool copies_x() const { return !x_.is_dense() || adds_segments(); }
  std::int64_t x_bytes() const;
  std::int64_t sums_bytes() const;
  Problem problem_of(const Segment& segment) const;

  Tensor x_for(const Segment& segment, std::int64_t first_row, const Region& room) const;
  void multiply(const Region& target, Real type, bool accumulates, const Region& x_room,
                const Region& scratch) const;

  const Tensor& x_;
  const WeightsState& weights_;
  const MatmulOptions& options_;
  Real input_;
  /// The rows of y, how many of them share a row of x, and the sums in each.
  std::int64_t rows_ = 1;
  std::int64_t repeats_ = 1;
  std::int64_t sums_;
};

}  // namespace subtile
