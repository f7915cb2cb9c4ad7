#include "ops/matmul/call.hpp"

#include <algorithm>

#include <subtile/copy.hpp>

#include "base/fail.hpp"
#include "ops/copy/copy_elements.hpp"
#include "ops/matmul/operand.hpp"

namespace subtile {
namespace {

const Region* region_or_null(const std::optional<Tensor>& tensor) {
  return tensor ? &region_of(*tensor) : nullptr;
}

bool is_same_array(const Tensor& a, const Tensor& b) {
  const Region& first = region_of(a);
  const Region& second = region_of(b);
  return first.bytes == second.bytes && a.format() == b.format() &&
         start_of(first, a.device()) == start_of(second, b.device()) &&
         (has_addresses(a.device()) || first.base == second.base);
}

}  // namespace

Call::Call(const Tensor& x, const Weights& weights, const MatmulOptions& options)
    : x_(x),
      weights_(weights.state()),
      options_(options),
      whole_(weights_.whole(options.transposed)),
      input_(real_type(x.format(), "x")),
      sums_(options.transposed ? weights_.columns() : weights_.rows()) {
  (x.is_dense() ? check_array : check_device)(x, "x", weights_.device);
  if (options.transposed && (options.gate != Gate::kNone || options.experts)) {
    fail("a transposed product takes no gate and no experts");
  }
  check_depth(x.shape(), weights_.shape, options.transposed ? weights_.rows() : weights_.columns());
  for (const std::int64_t extent : all_but_last(x.shape())) rows_ *= extent;
  check_experts();
  plan_epilogue();
}

Call::Call(const Call& first, const Weights& weights, const MatmulOptions& options)
    : x_(first.x_),
      weights_(weights.state()),
      options_(options),
      whole_(weights_.whole(false)),
      input_(first.input_),
      expert_bytes_(first.expert_bytes_),
      rows_(first.rows_),
      sums_(weights_.rows()),
      is_down_(true) {
  plan_epilogue();
}

Call::Guards::Guards(const Call& call)
    : x(call.x_),
      bias(call.options_.bias),
      experts(call.options_.experts),
      routing_weights(call.options_.routing_weights),
      residual(call.options_.residual) {}

void Call::plan_epilogue() {
  check_routing_weights();
  check_bias();
  if (options_.gate != Gate::kNone && sums_ % 2 != 0) {
    fail("a gate needs two halves, but the weights are {}", describe(weights_.shape));
  }
  check_residual();
  if (!options_.plan.empty() && whole_ == nullptr && !weights_.segments.empty()) {
    fail("a plan cannot be forced on joined or grouped weights whose parts take a product each");
  }
  if (has_work() && whole_ != nullptr) choose_fusion();
}

void Call::check_experts() {
  if (weights_.is_stack() != options_.experts.has_value()) {
    fail("the weights are {}, so the call {} expert indices", describe(weights_.shape),
         weights_.is_stack() ? "needs" : "takes no");
  }
  if (!options_.experts) return;
  const Tensor& experts = *options_.experts;
  expert_bytes_ = check_indices(experts, "the tensor of expert indices", weights_.device);
  const auto tokens = all_but_last(x_.shape());
  if (std::ranges::equal(experts.shape(), tokens)) return;
  if (experts.shape().empty() || !std::ranges::equal(all_but_last(experts.shape()), tokens)) {
    fail(
        "the expert indices are {} but x is {}: they need x's extents without its last, and may "
        "add one",
        describe(experts.shape()), describe(x_.shape()));
  }
  repeats_ = experts.shape().back();
  rows_ *= repeats_;
}

void Call::check_routing_weights() {
  if (!options_.routing_weights) return;
  const Tensor& routing = *options_.routing_weights;
  if (!options_.experts) fail("routing weights need a stack of experts and their indices");
  if (routing.format().codec().traits().real != Real::kF32) {
    fail("the routing weights must be f32, not {}", routing.format().name());
  }
  check_array(routing, "the tensor of routing weights", weights_.device);
  if (routing.shape().empty() || routing.shape() != options_.experts->shape()) {
    fail("the routing weights are {} and the expert indices {}, but both must be [..., T]",
         describe(routing.shape()), describe(options_.experts->shape()));
  }
  top_k_ = routing.shape().back();
}

void Call::check_bias() {
  if (!options_.bias) return;
  const Tensor& bias = *options_.bias;
  bias_type_ = real_type(bias.format(), "the bias");
  check_array(bias, "the bias", weights_.device);
  const auto expected =
      options_.transposed ? std::span(weights_.shape).last(1) : all_but_last(weights_.shape);
  if (!std::ranges::equal(bias.shape(), expected)) {
    fail("the bias is {}, but weights of {} need {}", describe(bias.shape()),
         describe(weights_.shape), describe(Extents(expected.begin(), expected.end())));
  }
  if (weights_.segments.empty() && bias.size() > 0) {
    fail("weights of {} have no elements, and cannot take a bias", describe(weights_.shape));
  }
}

void Call::check_residual() {
  if (!options_.residual) return;
  if (options_.accumulate) fail("`accumulate` makes y the residual, so the call takes no other");
  const Tensor& residual = *options_.residual;
  residual_type_ = real_type(residual.format(), "the residual");
  check_result_shape(residual, "the residual");
}

void Call::check_result_shape(const Tensor& tensor, std::string_view role) const {
  const Real type = real_type(tensor.format(), role);
  check_array(tensor, role, weights_.device);
  if (type != Real::kF32 && type != input_) {
    fail("{} is {}, but must be f32 or x's {}", role, tensor.format().name(), x_.format().name());
  }
  const Extents& shape = tensor.shape();
  if (shape.empty() || shape.back() != result_width() ||
      !std::ranges::equal(all_but_last(shape), result_tokens())) {
    fail("{} is {}, but x {} times weights {} gives {}", role, describe(shape),
         describe(x_.shape()), describe(weights_.shape), describe(result_shape()));
  }
}

Real Call::check_result(const Tensor& y) const {
  check_result_shape(y, "y");
  check_apart_from_inputs(y, "y");
  if (options_.residual && !is_same_array(y, *options_.residual)) {
    check_apart(y, "y", *options_.residual, "the residual, and is not the same array");
  }
  return real_type(y.format(), "y");
}

void Call::check_apart_from_inputs(const Tensor& written, std::string_view role) const {
  check_writable(written, role);
  check_apart(written, role, x_, "x");
  if (options_.bias) check_apart(written, role, *options_.bias, "the bias");
  if (options_.experts) check_apart(written, role, *options_.experts, "the expert indices");
  if (options_.routing_weights) {
    check_apart(written, role, *options_.routing_weights, "the routing weights");
  }
}

/// The steps come in order, so a product that cannot take one takes none after it.
void Call::choose_fusion() {
  if (options_.gate != Gate::kNone && !whole_->can_gate(sums_)) return;
  fused_gate_ = options_.gate;
  fused_top_k_ = top_k_;
  if (top_k_ > 0 && !whole_->can_combine(problem_of(weights_.rows()))) fused_top_k_ = 0;
}

std::int64_t Call::share_sort(Call& down) {
  if (!has_work() || whole_ == nullptr || down.whole_ == nullptr) return 0;
  const std::int64_t bytes = whole_->shared_sort_bytes(problem_of(weights_.rows()), *down.whole_,
                                                       down.problem_of(down.weights_.rows()));
  if (bytes == 0) return 0;
  sorting_ = Sorting::kLeaves;
  down.sorting_ = Sorting::kReuses;
  down.choose_fusion();
  return bytes;
}

std::int64_t Call::result_bytes() const {
  return rows_ / std::max<std::int64_t>(top_k_, 1) * result_width() * bytes_of(input_);
}

std::span<const std::int64_t> Call::result_tokens() const {
  if (!options_.experts) return all_but_last(x_.shape());
  const Extents& indices = options_.experts->shape();
  return options_.routing_weights ? all_but_last(indices) : std::span(indices);
}

Extents Call::result_shape() const {
  const auto tokens = result_tokens();
  Extents shape(tokens.begin(), tokens.end());
  shape.push_back(result_width());
  return shape;
}

Problem Call::problem_of(std::int64_t rows) const {
  return {.m = rows_,
          .input = input_,
          .is_input_aligned =
              is_down_ || copies_x() || start_of(region_of(x_), weights_.device) % 16 == 0,
          .activations = options_.activations,
          .plan = options_.plan,
          .is_batch_invariant = options_.batch_invariant,
          .overlap = options_.overlap,
          .is_transposed = options_.transposed,
          .stack = weights_.is_stack() ? Stack{weights_.experts(), rows} : Stack{},
          .gate = fused_gate_,
          .top_k = fused_top_k_,
          .is_in_layer =
              options_.residual || options_.gate != Gate::kNone || weights_.segments.size() > 1,
          .sorting = sorting_,
          .spares_workspace = spares_workspace_};
}

template <class Visit>
void Call::for_each_product(const Visit& visit) const {
  std::int64_t first_row = 0;
  const auto visit_next = [&](const Multiplicand& part, std::int64_t rows) {
    visit(part, problem_of(rows), first_row, rows);
    first_row += rows;
  };
  if (options_.transposed) {
    for (const Segment& segment : weights_.segments) visit_next(*segment.prepared, segment.rows);
  } else {
    for (const SegmentGroup& product : weights_.products)
      visit_next(*product.weights, product.rows);
  }
}

std::int64_t Call::x_bytes() const {
  return copies_x() ? round_up(x_.size() * bytes_of(input_), kAlignment) : 0;
}

std::int64_t Call::sums_bytes() const {
  if (!is_finished_apart() && !adds_segments()) return 0;
  return round_up(rows_ * product_width() * bytes_of(Real::kF32), kAlignment);
}

std::int64_t Call::workspace_bytes() const {
  if (!has_work()) return 0;
  std::int64_t scratch = 0;
  for_each_product([&](const Multiplicand& part, const Problem& problem, auto...) {
    scratch = std::max(scratch, part.workspace_bytes(problem));
  });
  const std::int64_t own = x_bytes() + sums_bytes();
  return own == 0 ? scratch : kAlignment + own + scratch;
}

Region Call::find_workspace(const Tensor& y, std::int64_t bytes) const {
  if (bytes == 0) return {};
  if (!options_.workspace) return backend_of(weights_.device).scratch(bytes, options_.stream);
  const Tensor& workspace = *options_.workspace;
  const Region& region = check_memory(workspace, "the workspace", weights_.device);
  if (region.bytes < bytes)
    fail("the workspace has {} bytes, but this product needs {}", region.bytes, bytes);
  check_apart_from_inputs(workspace, "the workspace");
  check_apart(workspace, "the workspace", y, "y");
  if (options_.residual)
    check_apart(workspace, "the workspace", *options_.residual, "the residual");
  return region.borrow();
}

Explanation Call::explain() const {
  if (!has_work()) return {.kernel = "none", .plans = {"none"}};
  Explanation result{.workspace_bytes = workspace_bytes()};
  for_each_product([&](const Multiplicand& part, const Problem& problem, auto...) {
    result.plans = part.plans(problem);
    if (!problem.plan.empty() && std::ranges::count(result.plans, problem.plan) == 0) {
      fail_unknown_plan(part, problem);
    }
    if (!result.kernel.empty()) result.kernel += " + ";
    result.kernel += problem.plan.empty() ? result.plans.front() : problem.plan;
  });
  if (whole_ == nullptr) result.plans.clear();
  return result;
}

/// Makes the dense x that the product of those rows of the weights needs.
void Call::copy_x(std::int64_t first_row, std::int64_t rows, const Region& room) const {
  if (!adds_segments() && first_row > 0) return;
  const int last = static_cast<int>(x_.shape().size()) - 1;
  const Tensor part = adds_segments() ? x_.slice(last, first_row, first_row + rows) : x_;
  const Region bytes = room.subregion(0, part.size() * bytes_of(input_));
  copy(make_tensor({part.shape(), part.format(), weights_.device, {bytes}}), part, options_.stream);
}

/// `x` is the room for a copy, if the call makes one.
void Call::multiply(const Target& target, const Region& x, const Region& sums,
                    const Region& scratch, const Region* sort) const {
  const bool are_siblings = !adds_segments() && scratch.bytes == 0;
  for_each_product([&](const Multiplicand& part, const Problem& problem, std::int64_t first_row,
                       std::int64_t rows) {
    if (copies_x()) copy_x(first_row, rows, x);
    // Segments that add up pass their total along in f32. Others each have columns of their own.
    const bool passes_total = adds_segments() && first_row + rows < weights_.rows();
    const bool takes_total = adds_segments() && first_row > 0;
    const std::int64_t column = adds_segments() ? 0 : first_row;
    const auto from_column = [&](const Region* region, Real type) {
      return region != nullptr ? region->borrow(column * bytes_of(type)) : Region{};
    };
    const Real output = passes_total ? Real::kF32 : target.type;
    const Residual added = takes_total ? Residual{&sums, Real::kF32} : target.residual;
    const Region residual = from_column(added.values, added.type);
    const Region bias = from_column(region_or_null(options_.bias), bias_type_);
    const std::int64_t x_size = adds_segments() ? rows_ * rows : x_.size();
    part.multiply(
        problem,
        {.x = copies_x() ? x.subregion(0, x_size * bytes_of(input_)) : x.borrow(),
         .y = from_column(passes_total ? &sums : &target.region, output),
         .output = output,
         .workspace = scratch,
         .stream = options_.stream,
         .y_stride = product_width(),
         .residual = {added ? &residual : nullptr, added.type},
         .bias = options_.bias && !takes_total ? &bias : nullptr,
         .bias_type = bias_type_,
         .bias_stride = sums_,
         .experts = region_or_null(options_.experts),
         .expert_bytes = expert_bytes_,
         .repeats = repeats_,
         .routing_weights = fused_top_k_ > 0 ? region_or_null(options_.routing_weights) : nullptr,
         .follows_sibling = are_siblings && first_row > 0,
         .precedes_sibling = are_siblings && first_row + rows < weights_.rows(),
         .sort = sort});
  });
}

/// The sums have no terms.
void Call::run_without_work(const Tensor& y) const {
  if (y.size() == 0 || options_.accumulate) return;
  if (!options_.residual) return fill(y, 0, options_.stream);
  if (is_same_array(y, *options_.residual)) return;
  // Not `copy`, which saturates where a product overflows to infinity.
  copy_elements(y, *options_.residual, options_.stream);
}

void Call::run(const Tensor& y) const {
  const Guards guards(*this);
  const Real output = check_result(y);
  if (!has_work()) return run_without_work(y);
  const auto launch_with = [&](const Call& call, std::int64_t bytes) {
    call.launch({.y = region_of(y), .output = output, .workspace = find_workspace(y, bytes)});
  };
  if (options_.workspace) {
    const std::int64_t bytes = workspace_bytes();
    if (options_.workspace->bytes() >= bytes) return launch_with(*this, bytes);
  }
  Call sparing = *this;
  sparing.spares_workspace_ = true;
  launch_with(sparing, sparing.workspace_bytes());
}

void Call::launch(const Memory& memory) const {
  const Residual residual = options_.accumulate
                                ? Residual{&memory.y, memory.output}
                                : Residual{region_or_null(options_.residual), residual_type_};
  const Region& workspace = memory.workspace;
  const bool is_divided = x_bytes() + sums_bytes() > 0;
  const Region x_room =
      workspace.borrow(is_divided ? -start_of(workspace, weights_.device) % kAlignment : 0);
  const Region sums = x_room.borrow(x_bytes());
  const Region scratch = sums.borrow(sums_bytes());
  const Region* x = &x_room;
  if (!copies_x()) x = is_down_ ? memory.x : &region_of(x_);
  if (!is_finished_apart())
    return multiply({memory.y, memory.output, residual}, *x, sums, scratch, memory.sort);

  multiply({sums, Real::kF32, {}}, *x, sums, scratch, memory.sort);
  const std::int64_t top_k = std::max<std::int64_t>(top_k_, 1);
  backend_of(weights_.device)
      .finish({.sums = sums,
               .y = memory.y,
               .output = memory.output,
               .rows = rows_ / top_k,
               .width = result_width(),
               .gate = fused_gate_ == Gate::kNone ? options_.gate : Gate::kNone,
               .routing_weights = region_or_null(options_.routing_weights),
               .top_k = top_k,
               .residual = residual,
               .stream = options_.stream,
               .overlap = options_.overlap});
}

}  // namespace subtile
