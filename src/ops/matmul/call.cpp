#include "ops/matmul/call.hpp"

#include <algorithm>
#include <span>

#include "base/fail.hpp"
#include "ops/copy/copy.hpp"
#include "runtime/tensor.hpp"

namespace subtile {
namespace {

constexpr std::int64_t kAlignment = 256;

const Region& region_of(const Tensor& tensor) { return tensor.state().parts.front(); }

std::span<const std::int64_t> all_but_last(const Extents& shape) {
  return std::span(shape).first(shape.size() - 1);
}

/// Where a region starts: its address, or else its offset into an aligned buffer.
std::uintptr_t start_of(const Region& region, Device device) {
  if (!has_addresses(device)) return region.offset;
  return reinterpret_cast<std::uintptr_t>(region.address());
}

std::uintptr_t start_of(const Tensor& tensor) {
  return start_of(region_of(tensor), tensor.device());
}

void check_device(const Tensor& tensor, std::string_view role, Device device) {
  if (tensor.device() != device) {
    fail("{} is on {} but the weights are on {}; move it with `to`", role, tensor.device().name(),
         device.name());
  }
}

/// For an array that kernels address by its elements.
void check_array(const Tensor& tensor, std::string_view role, Device device) {
  dense_parts(tensor, role);
  check_device(tensor, role, device);
  const int bytes = bits_of(tensor.format()) / 8;
  if (start_of(tensor) % bytes != 0) {
    fail(
        "{} does not start on a multiple of its {}-byte elements; `copy` it into an `empty` tensor",
        role, bytes);
  }
}

void check_apart(const Tensor& written, std::string_view role, const Tensor& other,
                 std::string_view other_role) {
  if (!other.is_dense()) return;  // It is copied before anything else is written.
  if (share_memory(region_of(written), region_of(other), written.device())) {
    fail("{} shares memory with {}", role, other_role);
  }
}

void check_writable(const Tensor& written, std::string_view role, const Tensor& x,
                    const MatmulOptions& options) {
  if (!written.state().is_writable) fail("{} is a loaded file, which is read-only", role);
  check_apart(written, role, x, "x");
  if (options.bias) check_apart(written, role, *options.bias, "the bias");
  if (options.experts) check_apart(written, role, *options.experts, "the expert indices");
}

Region after(const Region& region, std::int64_t bytes) {
  return region.subregion(bytes, region.bytes - bytes);
}

Tensor tensor_in(const Region& room, const Extents& shape, const Format& format, Device device) {
  return make_tensor(
      {shape, format, device, {room.subregion(0, part_bytes(shape, format).front())}});
}

}  // namespace

Call::Call(const Tensor& x, const Weights& weights, const MatmulOptions& options)
    : x_(x),
      weights_(weights.state()),
      options_(options),
      input_(real_type(x.format(), "x")),
      sums_(options.transposed ? weights_.columns() : weights_.rows()) {
  (x.is_dense() ? check_array : check_device)(x, "x", weights_.device);
  if (options.transposed && (options.gate != Gate::kNone || options.experts)) {
    fail("a transposed product takes no gate and no experts");
  }
  check_depth(x.shape(), weights_.shape, options.transposed ? weights_.rows() : weights_.columns());
  for (const std::int64_t extent : all_but_last(x.shape())) rows_ *= extent;
  check_experts();
  check_bias();
  if (options.gate != Gate::kNone && sums_ % 2 != 0) {
    fail("a gate needs two halves, but the weights are {}", describe(weights_.shape));
  }
  if (!options.plan.empty() && weights_.segments.size() > 1) {
    fail("a plan cannot be forced on weights that were joined from different formats");
  }
}

void Call::check_experts() {
  if (weights_.is_stack() != options_.experts.has_value()) {
    fail("the weights are {}, so the call {} expert indices", describe(weights_.shape),
         weights_.is_stack() ? "needs" : "takes no");
  }
  if (!options_.experts) return;
  const Tensor& experts = *options_.experts;
  if (experts.format().name() != "i32" && experts.format().name() != "i64") {
    fail("the expert indices must be i32 or i64, not {}", experts.format().name());
  }
  check_array(experts, "the tensor of expert indices", weights_.device);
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

void Call::check_bias() const {
  if (!options_.bias) return;
  const Tensor& bias = *options_.bias;
  real_type(bias.format(), "the bias");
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

Extents Call::result_shape() const {
  Extents shape = options_.experts ? options_.experts->shape() : x_.shape();
  if (!options_.experts) shape.pop_back();
  shape.push_back(options_.gate == Gate::kNone ? sums_ : sums_ / 2);
  return shape;
}

Real Call::check_result(const Tensor& y) const {
  const Real output = real_type(y.format(), "y");
  check_array(y, "y", weights_.device);
  if (output != Real::kF32 && output != input_) {
    fail("y is {}, but must be f32 or x's {}", y.format().name(), x_.format().name());
  }
  const auto tokens =
      options_.experts ? std::span(options_.experts->shape()) : all_but_last(x_.shape());
  if (y.shape().empty() || y.shape().back() != (options_.gate == Gate::kNone ? sums_ : sums_ / 2) ||
      !std::ranges::equal(all_but_last(y.shape()), tokens)) {
    fail("y is {}, but x {} times weights {} gives {}", describe(y.shape()), describe(x_.shape()),
         describe(weights_.shape), describe(result_shape()));
  }
  check_writable(y, "y", x_, options_);
  return output;
}

Problem Call::problem_of(const Segment& segment) const {
  return {.m = rows_,
          .input = input_,
          .is_input_aligned = copies_x() || start_of(x_) % 16 == 0,
          .activations = options_.activations,
          .plan = options_.plan,
          .is_batch_invariant = options_.batch_invariant,
          .is_transposed = options_.transposed,
          .stack = weights_.is_stack() ? Stack{weights_.experts(), segment.rows} : Stack{},
          .gate = fuses_gate() ? options_.gate : Gate::kNone};
}

bool Call::fuses_gate() const {
  return options_.gate != Gate::kNone && weights_.segments.size() == 1 &&
         weights_.segments.front().prepared->can_gate(sums_);
}

std::int64_t Call::x_bytes() const {
  return copies_x() ? round_up(x_.size() * bytes_of(input_), kAlignment) : 0;
}

std::int64_t Call::sums_bytes() const {
  return gates_sums() || adds_segments() ? round_up(rows_ * sums_ * 4, kAlignment) : 0;
}

std::int64_t Call::workspace_bytes() const {
  if (!has_work()) return 0;
  std::int64_t scratch = 0;
  for (const Segment& segment : weights_.segments) {
    scratch = std::max(scratch, segment.prepared->workspace_bytes(problem_of(segment)));
  }
  const std::int64_t own = x_bytes() + sums_bytes();
  return own == 0 ? scratch : kAlignment + own + scratch;
}

Region Call::find_workspace(const Tensor& y) const {
  const std::int64_t bytes = workspace_bytes();
  if (bytes == 0) return {};
  if (!options_.workspace) return backend_of(weights_.device).scratch(bytes, options_.stream);
  const Tensor& workspace = *options_.workspace;
  const Region& region = dense_parts(workspace, "the workspace").front();
  check_device(workspace, "the workspace", weights_.device);
  if (region.bytes < bytes)
    fail("the workspace has {} bytes, but this product needs {}", region.bytes, bytes);
  check_writable(workspace, "the workspace", x_, options_);
  check_apart(workspace, "the workspace", y, "y");
  return region;
}

Explanation Call::explain() const {
  if (!has_work()) return {.kernel = "none", .plans = {"none"}};
  Explanation result{.workspace_bytes = workspace_bytes()};
  for (const Segment& segment : weights_.segments) {
    const Problem problem = problem_of(segment);
    result.plans = segment.prepared->plans(problem);
    if (!problem.plan.empty() && std::ranges::count(result.plans, problem.plan) == 0) {
      fail_unknown_plan(*segment.prepared, problem);
    }
    if (!result.kernel.empty()) result.kernel += " + ";
    result.kernel += problem.plan.empty() ? result.plans.front() : problem.plan;
  }
  if (weights_.segments.size() > 1) result.plans.clear();
  return result;
}

/// The dense x that a segment multiplies.
Tensor Call::x_for(const Segment& segment, std::int64_t first_row, const Region& room) const {
  if (!copies_x()) return x_;
  const int last = static_cast<int>(x_.shape().size()) - 1;
  const Tensor part = adds_segments() ? x_.slice(last, first_row, first_row + segment.rows) : x_;
  Tensor copied = tensor_in(room, part.shape(), part.format(), weights_.device);
  if (adds_segments() || first_row == 0) copy(copied, part, options_.stream);
  return copied;
}

void Call::multiply(const Region& target, Real type, bool accumulates, const Region& x_room,
                    const Region& scratch) const {
  const Real bias_type =
      options_.bias ? real_type(options_.bias->format(), "the bias") : Real::kF32;
  std::int64_t first_row = 0;
  for (const Segment& segment : weights_.segments) {
    const bool adds_to_sums = adds_segments() && first_row > 0;
    const std::int64_t first_sum = adds_segments() ? 0 : first_row;
    const Tensor x = x_for(segment, first_row, x_room);
    const Region y = after(target, first_sum * bytes_of(type));
    const Region bias = options_.bias
                            ? after(region_of(*options_.bias), first_sum * bytes_of(bias_type))
                            : Region{};
    segment.prepared->multiply(
        problem_of(segment),
        {.x = region_of(x),
         .y = y,
         .output = type,
         .workspace = scratch,
         .stream = options_.stream,
         .overlap = options_.overlap,
         .y_stride = fuses_gate() ? sums_ / 2 : sums_,
         .accumulates = accumulates || adds_to_sums,
         .bias = options_.bias && !adds_to_sums ? &bias : nullptr,
         .bias_type = bias_type,
         .bias_stride = sums_,
         .experts = options_.experts ? &region_of(*options_.experts) : nullptr,
         .expert_bytes = options_.experts ? bits_of(options_.experts->format()) / 8 : 4,
         .repeats = repeats_});
    first_row += segment.rows;
  }
}

void Call::run(const Tensor& y) const {
  const Real output = check_result(y);
  Backend& backend = backend_of(weights_.device);
  if (!has_work()) {
    if (y.size() == 0 || options_.accumulate) return;
    const std::vector<std::byte> zeros(y.bytes());  // The sums have no terms.
    return backend.upload(region_of(y), zeros.data(), options_.stream);
  }

  Region x_room = find_workspace(y);
  if (x_bytes() + sums_bytes() > 0)
    x_room = after(x_room, -start_of(x_room, weights_.device) % kAlignment);
  const Region sums = after(x_room, x_bytes());
  const Region scratch = after(sums, sums_bytes());
  if (gates_sums()) {
    multiply(sums, Real::kF32, false, x_room, scratch);
    backend.gate({sums, region_of(y), output, rows_, sums_ / 2, options_.gate, options_.accumulate,
                  options_.stream, options_.overlap});
  } else if (adds_segments()) {
    const Tensor total = tensor_in(sums, y.shape(), "f32", weights_.device);
    if (options_.accumulate) copy(total, y, options_.stream);
    multiply(sums, Real::kF32, options_.accumulate, x_room, scratch);
    // Not `copy`, which saturates where every other product overflows to infinity.
    copy_elements(y, total, Overflow::kIsInfinite, options_.stream);
  } else {
    multiply(region_of(y), output, options_.accumulate, x_room, scratch);
  }
}

}  // namespace subtile
