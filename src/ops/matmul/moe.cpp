#include <algorithm>

#include <subtile/moe.hpp>

#include "base/fail.hpp"
#include "ops/matmul/call.hpp"
#include "ops/matmul/operand.hpp"
#include "runtime/out_of_memory.hpp"

namespace subtile {
namespace {

/// What the two products' own checks would miss, or blame on arguments that the caller never gave.
void check_layer(const Tensor& x, const Weights& gate_up, const Weights& down,
                 const Tensor& experts, Gate gate) {
  const Extents& first = gate_up.shape();
  const Extents& second = down.shape();
  if (first.size() != 3 || second.size() != 3 || first[0] != second[0] ||
      first[1] != 2 * second[2]) {
    fail("gate_up is {} and down is {}, but they must be [E, 2 I, K] and [E, N, I]",
         describe(first), describe(second));
  }
  if (gate_up.device() != down.device()) {
    fail("gate_up is on {} but down is on {}", gate_up.device().name(), down.device().name());
  }
  if (experts.shape().size() != x.shape().size()) {
    fail("the expert indices are {} and x is {}, but they must be [..., T] and [..., K]",
         describe(experts.shape()), describe(x.shape()));
  }
  if (gate == Gate::kNone) fail("an MoE layer needs a gate");
}

/// The options that both products have.
MatmulOptions product_options(const MoeOptions& layer, const Tensor& experts) {
  return {.stream = layer.stream,
          .workspace = layer.workspace,
          .activations = layer.activations,
          .experts = experts,
          .batch_invariant = layer.batch_invariant,
          .overlap = layer.overlap};
}

MatmulOptions gate_up_options(const MoeOptions& layer, const Tensor& experts) {
  MatmulOptions options = product_options(layer, experts);
  options.bias = layer.gate_up_bias;
  options.gate = layer.gate;
  options.plan = layer.gate_up_plan;
  return options;
}

MatmulOptions down_options(const MoeOptions& layer, const Tensor& experts,
                           const Tensor& routing_weights) {
  MatmulOptions options = product_options(layer, experts);
  options.bias = layer.down_bias;
  options.routing_weights = routing_weights;
  options.residual = layer.residual;
  options.plan = layer.down_plan;
  return options;
}

/// One call of `moe`, with its arguments checked. It borrows them. The workspace is
///
///     the sort that the products share | the gated rows | each product's workspace in turn
class Layer {
 public:
  Layer(const Tensor& x, const Weights& gate_up, const Weights& down, const Tensor& experts,
        const Tensor& routing_weights, const MoeOptions& options)
      : x_(x),
        gate_up_options_(gate_up_options(options, experts)),
        down_options_(down_options(options, experts, routing_weights)),
        gate_up_(x, gate_up, gate_up_options_),
        down_(gate_up_, down, down_options_),
        sort_bytes_(round_up(gate_up_.share_sort(down_), Call::kAlignment)) {}
  Layer(const Layer&) = delete;
  Layer& operator=(const Layer&) = delete;

  Extents result_shape() const { return down_.result_shape(); }

  std::int64_t workspace_bytes() const {
    if (!down_.has_work()) return 0;
    return Call::kAlignment + sort_bytes_ + round_up(gate_up_.result_bytes(), Call::kAlignment) +
           std::max(gate_up_.workspace_bytes(), down_.workspace_bytes());
  }

  void run(const Tensor& y) const {
    const Call::Guards gate_up_guards(gate_up_);
    const Call::Guards down_guards(down_);
    const Real output = down_.check_result(y);
    gate_up_.check_apart_from_inputs(y, "y");
    if (!down_.has_work()) return down_.run_without_work(y);

    const Region workspace = down_.find_workspace(y, workspace_bytes());
    const std::optional<Tensor>& given = down_options_.workspace;
    if (given) gate_up_.check_apart_from_inputs(*given, "the workspace");
    const Region aligned = workspace.borrow(-start_of(workspace, x_.device()) % Call::kAlignment);
    const Region sort = aligned.subregion(0, sort_bytes_);
    const Region gated = aligned.subregion(sort_bytes_, gate_up_.result_bytes());
    const Region scratch = aligned.borrow(sort_bytes_ + round_up(gated.bytes, Call::kAlignment));
    const Region* const shared_sort = sort_bytes_ > 0 ? &sort : nullptr;

    if (gate_up_.has_work()) {
      gate_up_.launch({.y = gated,
                       .output = real_type(x_.format(), "x"),
                       .workspace = scratch,
                       .sort = shared_sort});
    } else {
      gate_up_.run_without_work(
          make_tensor({gate_up_.result_shape(), x_.format(), x_.device(), {gated}}));
    }
    down_.launch({.y = region_of(y),
                  .output = output,
                  .workspace = scratch,
                  .x = &gated,
                  .sort = shared_sort});
  }

 private:
  const Tensor& x_;
  const MatmulOptions gate_up_options_;
  const MatmulOptions down_options_;
  Call gate_up_;
  Call down_;
  std::int64_t sort_bytes_;
};

Layer make_layer(const Tensor& x, const Weights& gate_up, const Weights& down,
                 const Tensor& experts, const Tensor& routing_weights, const MoeOptions& options) {
  check_layer(x, gate_up, down, experts, options.gate);
  return {x, gate_up, down, experts, routing_weights, options};
}

}  // namespace

void moe(const Tensor& x, const Weights& gate_up, const Weights& down, const Tensor& experts,
         const Tensor& routing_weights, const Tensor& y, const MoeOptions& options) try {
  make_layer(x, gate_up, down, experts, routing_weights, options).run(y);
} catch (...) {
  rethrow_as_error();
}

Tensor moe(const Tensor& x, const Weights& gate_up, const Weights& down, const Tensor& experts,
           const Tensor& routing_weights, const MoeOptions& options) try {
  const Layer layer = make_layer(x, gate_up, down, experts, routing_weights, options);
  Tensor y = empty(layer.result_shape(), x.format(), x.device());
  layer.run(y);
  return y;
} catch (...) {
  rethrow_as_error();
}

std::int64_t moe_workspace_bytes(const Tensor& x, const Weights& gate_up, const Weights& down,
                                 const Tensor& experts, const Tensor& routing_weights,
                                 const MoeOptions& options) try {
  return make_layer(x, gate_up, down, experts, routing_weights, options).workspace_bytes();
} catch (...) {
  rethrow_as_error();
}

}  // namespace subtile
