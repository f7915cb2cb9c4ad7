// `matmul` and `moe`, with their options and workspaces.

#include "bindings.hpp"

namespace subtile::python {
namespace {

Activations activations_named(Name name) {
  if (name == "exact") return Activations::kExact;
  if (name == "int8") return Activations::kInt8;
  if (name == "fp8") return Activations::kFp8;
  throw Error("activations are '" + printable(name) + "', but must be exact, int8 or fp8");
}

Gate gate_named(const std::optional<std::string>& name) {
  if (!name) return Gate::kNone;
  if (name == "silu") return Gate::kSilu;
  if (name == "gelu") return Gate::kGelu;
  if (name == "gelu_tanh") return Gate::kGeluTanh;
  throw Error("the gate is '" + printable(*name) + "', but must be silu, gelu, gelu_tanh or None");
}

MatmulOptions with_operands(MatmulOptions options, nb::handle bias, nb::handle experts,
                            nb::handle routing_weights, nb::handle residual) {
  options.bias = optional_tensor(bias);
  options.experts = optional_tensor(experts);
  options.routing_weights = optional_tensor(routing_weights);
  options.residual = optional_tensor(residual);
  return options;
}

/// `given` is None, an array, or a function of a size and a device's index, which is called if
/// `count_bytes` says that a workspace is needed.
template <class CountBytes>
std::optional<Tensor> find_workspace(nb::handle given, Device device,
                                     const CountBytes& count_bytes) {
  if (PyCallable_Check(given.ptr()) == 0) return optional_tensor(given);
  const std::int64_t bytes = count_bytes();
  if (bytes == 0) return std::nullopt;
  return tensor_of(given(bytes, device.index()));
}

void multiply(nb::handle x, const Weights& weights, nb::handle y, const MatmulOptions& settings,
              nb::handle bias, nb::handle experts, nb::handle workspace, std::uintptr_t stream,
              nb::handle routing_weights, nb::handle residual) {
  const Tensor input = tensor_of(x);
  const Tensor output = tensor_of(y);
  MatmulOptions options = with_operands(settings, bias, experts, routing_weights, residual);
  options.stream = stream_of(stream);
  options.workspace = find_workspace(workspace, weights.device(),
                                     [&] { return workspace_bytes(input, weights, options); });
  const ReleasedGil unlocked;
  matmul(input, weights, output, options);
}

MoeOptions moe_options(const MatmulOptions& settings, nb::handle gate_up_bias, nb::handle down_bias,
                       nb::handle residual) {
  return {.activations = settings.activations,
          .gate = settings.gate,
          .gate_up_bias = optional_tensor(gate_up_bias),
          .down_bias = optional_tensor(down_bias),
          .residual = optional_tensor(residual),
          .batch_invariant = settings.batch_invariant,
          .overlap = settings.overlap};
}

void run_moe(nb::handle x, const Weights& gate_up, const Weights& down, nb::handle experts,
             nb::handle routing_weights, nb::handle y, const MatmulOptions& settings,
             nb::handle gate_up_bias, nb::handle down_bias, nb::handle residual,
             nb::handle workspace, std::uintptr_t stream) {
  const Tensor input = tensor_of(x);
  const Tensor indices = tensor_of(experts);
  const Tensor routing = tensor_of(routing_weights);
  const Tensor output = tensor_of(y);
  MoeOptions options = moe_options(settings, gate_up_bias, down_bias, residual);
  options.stream = stream_of(stream);
  options.workspace = find_workspace(workspace, gate_up.device(), [&] {
    return moe_workspace_bytes(input, gate_up, down, indices, routing, options);
  });
  const ReleasedGil unlocked;
  moe(input, gate_up, down, indices, routing, output, options);
}

}  // namespace

void bind_products(nb::module_& module) {
  nb::class_<MatmulOptions>(module, "Options")
      .def(
          "__init__",
          [](MatmulOptions* self, Name activations, const std::optional<std::string>& gate,
             bool accumulate, bool transposed, bool batch_invariant, bool overlap, Name plan) {
            MatmulOptions options;
            options.activations = activations_named(activations);
            options.gate = gate_named(gate);
            options.accumulate = accumulate;
            options.transposed = transposed;
            options.batch_invariant = batch_invariant;
            options.overlap = overlap;
            options.plan = plan;
            new (self) MatmulOptions(std::move(options));
          },
          "activations"_a = "exact", "gate"_a = nb::none(), "accumulate"_a = false,
          "transposed"_a = false, "batch_invariant"_a = false, "overlap"_a = true, "plan"_a = "");

  module.def("multiply", multiply, "x"_a, "weights"_a, "y"_a, "options"_a, "bias"_a.none(),
             "experts"_a.none(), "workspace"_a.none(), "stream"_a, "routing_weights"_a = nb::none(),
             "residual"_a = nb::none());
  module.def(
      "explain",
      [](const Tensor& x, const Weights& weights, const MatmulOptions& options, nb::handle bias,
         nb::handle experts, nb::handle routing_weights, nb::handle residual) {
        const Explanation result =
            explain(x, weights, with_operands(options, bias, experts, routing_weights, residual));
        return std::tuple(result.kernel, result.plans, result.workspace_bytes);
      },
      "x"_a, "weights"_a, "options"_a, "bias"_a.none(), "experts"_a.none(),
      "routing_weights"_a = nb::none(), "residual"_a = nb::none());
  module.def("moe", run_moe, "x"_a, "gate_up"_a, "down"_a, "experts"_a, "routing_weights"_a, "y"_a,
             "options"_a, "gate_up_bias"_a.none(), "down_bias"_a.none(), "residual"_a.none(),
             "workspace"_a.none(), "stream"_a);
  module.def(
      "moe_workspace_bytes",
      [](const Tensor& x, const Weights& gate_up, const Weights& down, const Tensor& experts,
         const Tensor& routing_weights, const MatmulOptions& options, nb::handle gate_up_bias,
         nb::handle down_bias, nb::handle residual) {
        return moe_workspace_bytes(x, gate_up, down, experts, routing_weights,
                                   moe_options(options, gate_up_bias, down_bias, residual));
      },
      "x"_a, "gate_up"_a, "down"_a, "experts"_a, "routing_weights"_a, "options"_a,
      "gate_up_bias"_a.none(), "down_bias"_a.none(), "residual"_a.none());
}

}  // namespace subtile::python
