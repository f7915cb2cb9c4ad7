#include <subtile/matmul.hpp>

#include <algorithm>

#include "base/fail.hpp"
#include "ops/weights.hpp"
#include "runtime/tensor.hpp"

namespace subtile {
namespace {

const Region& region_of(const Tensor& tensor) { return tensor.state().parts.front(); }

/// Where a tensor starts: its address, or on OpenCL its offset into an aligned buffer.
std::uintptr_t start_of(const Tensor& tensor) {
  const Region& region = region_of(tensor);
  if (tensor.device().kind() == DeviceKind::kOpenCl) return region.offset;
  return reinterpret_cast<std::uintptr_t>(region.address());
}

void check_place(const Tensor& tensor, std::string_view role, const Weights& weights) {
  dense_parts(tensor, role);
  if (tensor.device() != weights.device()) {
    fail("{} is on {} but the weights are on {}; move it with `to`", role, tensor.device().name(),
         weights.device().name());
  }
}

Real check_operand(const Tensor& tensor, std::string_view role, const Weights& weights) {
  const Real type = real_type(tensor.format(), role);
  check_place(tensor, role, weights);
  if (start_of(tensor) % bytes_of(type) != 0) {
    fail(
        "{} does not start on a multiple of its {}-byte elements; `copy` it into an `empty` tensor",
        role, bytes_of(type));
  }
  return type;
}

void check_apart(const Tensor& written, std::string_view role, const Tensor& other,
                 std::string_view other_role) {
  if (!written.state().is_writable) fail("{} is a loaded file, which is read-only", role);
  const Region& first = region_of(written);
  const Region& second = region_of(other);
  if (written.device().kind() == DeviceKind::kOpenCl && first.base != second.base) return;
  if (std::max(start_of(written), start_of(other)) <
      std::min(start_of(written) + first.bytes, start_of(other) + second.bytes)) {
    fail("{} shares memory with {}", role, other_role);
  }
}

Problem make_problem(const Tensor& x, const Weights& weights, const MatmulOptions& options) {
  const Real input = check_operand(x, "x", weights);
  check_depth(x.shape(), weights.shape());
  return {.m = x.size() == 0 ? 0 : rows_of(x.shape()),
          .input = input,
          .is_input_aligned = start_of(x) % 16 == 0,
          .activations = options.activations,
          .plan = options.plan};
}

/// Null if there is nothing to multiply.
const Prepared* work_of(const Problem& problem, const Weights& weights) {
  return problem.m > 0 ? weights.state().prepared.get() : nullptr;
}

Real check_result(const Tensor& x, const Weights& weights, const Tensor& y) {
  const Real output = check_operand(y, "y", weights);
  if (output != Real::kF32 && y.format() != x.format()) {
    fail("y is {}, but must be f32 or x's {}", y.format().name(), x.format().name());
  }
  if (y.shape().size() != x.shape().size() || y.shape().back() != weights.shape()[0] ||
      !std::equal(x.shape().begin(), x.shape().end() - 1, y.shape().begin())) {
    fail("y is {}, but x {} times weights {} gives {}", describe(y.shape()), describe(x.shape()),
         describe(weights.shape()), describe(product_shape(x.shape(), weights.shape())));
  }
  check_apart(y, "y", x, "x");
  return output;
}

Region find_workspace(std::int64_t bytes, const Tensor& x, const Weights& weights, const Tensor& y,
                      const MatmulOptions& options) {
  if (bytes == 0) return {};
  if (!options.workspace) return backend_of(weights.device()).scratch(bytes, options.stream);
  const Tensor& workspace = *options.workspace;
  check_place(workspace, "the workspace", weights);
  if (region_of(workspace).bytes < bytes) {
    fail("the workspace has {} bytes, but this product needs {}", region_of(workspace).bytes,
         bytes);
  }
  check_apart(workspace, "the workspace", x, "x");
  check_apart(workspace, "the workspace", y, "y");
  return region_of(workspace);
}

}  // namespace

void matmul(const Tensor& x, const Weights& weights, const Tensor& y,
            const MatmulOptions& options) {
  const Problem problem = make_problem(x, weights, options);
  const Real output = check_result(x, weights, y);
  if (const Prepared* prepared = work_of(problem, weights)) {
    const Region workspace =
        find_workspace(prepared->workspace_bytes(problem), x, weights, y, options);
    prepared->multiply(
        problem, {region_of(x), region_of(y), output, workspace, options.stream, options.overlap});
  } else if (y.size() > 0) {  // K is zero, and so is every sum.
    const std::vector<std::byte> zeros(y.bytes());
    backend_of(y.device()).upload(region_of(y), zeros.data(), options.stream);
  }
}

Tensor matmul(const Tensor& x, const Weights& weights, const MatmulOptions& options) {
  make_problem(x, weights, options);  // Reports a bad x before anything is allocated.
  Tensor y = empty(product_shape(x.shape(), weights.shape()), x.format(), x.device());
  matmul(x, weights, y, options);
  return y;
}

std::int64_t workspace_bytes(const Tensor& x, const Weights& weights,
                             const MatmulOptions& options) {
  const Problem problem = make_problem(x, weights, options);
  const Prepared* prepared = work_of(problem, weights);
  return prepared != nullptr ? prepared->workspace_bytes(problem) : 0;
}

Explanation explain(const Tensor& x, const Weights& weights, const MatmulOptions& options) {
  const Problem problem = make_problem(x, weights, options);
  const Prepared* prepared = work_of(problem, weights);
  if (prepared == nullptr) return {.kernel = "none", .plans = {"none"}};
  Explanation result{.plans = prepared->plans(problem),
                     .workspace_bytes = prepared->workspace_bytes(problem)};
  if (!options.plan.empty() && std::ranges::count(result.plans, options.plan) == 0) {
    fail_unknown_plan(*prepared, problem);
  }
  result.kernel = options.plan.empty() ? result.plans.front() : std::string(options.plan);
  return result;
}

}  // namespace subtile
