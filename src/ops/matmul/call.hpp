#pragma once

#include <cstdint>
#include <span>

#include <subtile/matmul.hpp>

#include "ops/prepare/weights.hpp"
#include "runtime/mapped_file.hpp"

namespace subtile {

/// One call of `matmul`, with its arguments checked, as products of a back end: one for all the
/// weights, or one for each segment. It borrows the arguments. The workspace is
///
///     x, if it must be made dense | f32 sums, if they are not yet y | the back end's scratch
class Call {
 public:
  /// Of the parts of a workspace.
  static constexpr std::int64_t kAlignment = 256;

  Call(const Tensor& x, const Weights& weights, const MatmulOptions& options);
  /// The down product of an MoE layer, whose x is the result of `first` in the format of its x.
  Call(const Call& first, const Weights& weights, const MatmulOptions& options);

  Extents result_shape() const;
  std::int64_t workspace_bytes() const;
  Explanation explain() const;
  void run(const Tensor& y) const;

  // The steps of `run`, which an MoE layer takes for two calls at once.

  /// Turns a change to a file that an input is mapped from into an error.
  struct Guards {
    explicit Guards(const Call& call);

    FileGuard x, bias, experts, routing_weights, residual;
  };

  struct Memory {
    const Region& y;
    Real output;
    const Region& workspace;
    /// For a down product, and otherwise null.
    const Region* x = nullptr;
    /// What `share_sort` asked for, or null.
    const Region* sort = nullptr;
  };

  /// Lets `down` reuse this call's sort, if the back end wants that. Returns its size, or zero.
  std::int64_t share_sort(Call& down);
  /// In x's format.
  std::int64_t result_bytes() const;
  /// Whether there is any sum of at least one term.
  bool has_work() const { return rows_ > 0 && !weights_.segments.empty(); }
  Real check_result(const Tensor& y) const;
  void check_apart_from_inputs(const Tensor& written, std::string_view role) const;
  /// The caller's, checked, or else the back end's scratch.
  Region find_workspace(const Tensor& y, std::int64_t bytes) const;
  void launch(const Memory& memory) const;
  void run_without_work(const Tensor& y) const;

 private:
  /// Where a product leaves its results.
  struct Target {
    const Region& region;
    Real type;
    Residual residual;
  };

  void check_experts();
  /// Checks the options that follow the product, and chooses which of them it applies itself.
  void plan_epilogue();
  void check_routing_weights();
  void check_bias();
  void check_residual();
  void check_result_shape(const Tensor& tensor, std::string_view role) const;
  void choose_fusion();

  /// y's extents but the last, and that one.
  std::span<const std::int64_t> result_tokens() const;
  std::int64_t result_width() const { return options_.gate == Gate::kNone ? sums_ : sums_ / 2; }
  /// Transposed, each segment has a part of x and adds to all the sums.
  bool adds_segments() const { return options_.transposed && whole_ == nullptr; }
  bool copies_x() const { return !is_down_ && (!x_.is_dense() || adds_segments()); }
  /// Whether `Backend::finish` follows the products.
  bool is_finished_apart() const { return options_.gate != fused_gate_ || top_k_ != fused_top_k_; }
  /// The columns that the products write.
  std::int64_t product_width() const { return fused_gate_ == Gate::kNone ? sums_ : sums_ / 2; }
  std::int64_t x_bytes() const;
  std::int64_t sums_bytes() const;

  /// Calls `visit(multiplicand, problem, first_row, rows)` for each product.
  template <class Visit>
  void for_each_product(const Visit& visit) const;
  Problem problem_of(std::int64_t rows) const;

  void copy_x(std::int64_t first_row, std::int64_t rows, const Region& room) const;
  void multiply(const Target& target, const Region& x, const Region& sums, const Region& scratch,
                const Region* sort) const;

  /// For a down product, the layer's x, of which only the format and the memory count.
  const Tensor& x_;
  const WeightsState& weights_;
  const MatmulOptions& options_;
  /// What multiplies by all the weights at once, or null.
  const Multiplicand* whole_;
  Real input_;
  Real bias_type_ = Real::kF32;
  Real residual_type_ = Real::kF32;
  int expert_bytes_ = 4;
  /// The rows of sums, how many of them share a row of x, and the sums in each.
  std::int64_t rows_ = 1;
  std::int64_t repeats_ = 1;
  std::int64_t sums_;
  /// With routing weights, the rows of sums that make one row of y. Otherwise zero.
  std::int64_t top_k_ = 0;
  /// The steps that the product takes itself.
  Gate fused_gate_ = Gate::kNone;
  std::int64_t fused_top_k_ = 0;
  bool is_down_ = false;
  Sorting sorting_ = Sorting::kOwn;
  bool spares_workspace_ = false;
};

}  // namespace subtile
