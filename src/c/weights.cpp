// The C interface: prepared weights, and products with them.

#include <subtile/matmul.hpp>
#include <subtile/moe.hpp>
#include <subtile/weights.hpp>

#include "c/boundary.hpp"

struct subtile_weights : subtile::c::Handle<subtile::Weights> {
  using Handle::Handle;
};

namespace subtile::c {
namespace {

const Weights& weights_of(const subtile_weights* handle) {
  return value_of(handle, "the handle of the weights");
}

std::vector<Weights> parts_of(std::int64_t count, subtile_weights* const* handles) {
  std::vector<Weights> parts;
  for (const subtile_weights* part : array_of(count, handles, "the array of parts")) {
    parts.push_back(value_of(part, "a part"));
  }
  return parts;
}

// C's numbers are fixed, whatever order the C++ enumerations come to have.

Activations activations_of(int constant) {
  switch (constant) {
    case SUBTILE_ACTIVATIONS_EXACT: return Activations::kExact;
    case SUBTILE_ACTIVATIONS_INT8: return Activations::kInt8;
    case SUBTILE_ACTIVATIONS_FP8: return Activations::kFp8;
    default: fail("`activations` is {}, which is no SUBTILE_ACTIVATIONS_ constant", constant);
  }
}

Gate gate_of(int constant) {
  switch (constant) {
    case SUBTILE_GATE_NONE: return Gate::kNone;
    case SUBTILE_GATE_SILU: return Gate::kSilu;
    case SUBTILE_GATE_GELU: return Gate::kGelu;
    case SUBTILE_GATE_GELU_TANH: return Gate::kGeluTanh;
    default: fail("`gate` is {}, which is no SUBTILE_GATE_ constant", constant);
  }
}

MatmulOptions options_of(const subtile_matmul_options* given) {
  const subtile_matmul_options options = read_options(given);
  return {.stream = {options.stream},
          .workspace = optional_tensor(options.workspace),
          .activations = activations_of(options.activations),
          .bias = optional_tensor(options.bias),
          .gate = gate_of(options.gate),
          .accumulate = options.accumulate != 0,
          .transposed = options.transposed != 0,
          .experts = optional_tensor(options.experts),
          .batch_invariant = options.batch_invariant != 0,
          .overlap = options.no_overlap == 0,
          .plan = options.plan != nullptr ? options.plan : "",
          .routing_weights = optional_tensor(options.routing_weights),
          .residual = optional_tensor(options.residual)};
}

MoeOptions options_of(const subtile_moe_options* given) {
  const subtile_moe_options options = read_options(given);
  return {.stream = {options.stream},
          .workspace = optional_tensor(options.workspace),
          .activations = activations_of(options.activations),
          .gate = options.gate == 0 ? Gate::kSilu : gate_of(options.gate),
          .gate_up_bias = optional_tensor(options.gate_up_bias),
          .down_bias = optional_tensor(options.down_bias),
          .residual = optional_tensor(options.residual),
          .batch_invariant = options.batch_invariant != 0,
          .overlap = options.no_overlap == 0};
}

}  // namespace

}  // namespace subtile::c

using namespace subtile;
using namespace subtile::c;

subtile_status subtile_prepare(const subtile_tensor* tensor, const char* device,
                               subtile_weights** result) {
  return make(result,
              [&] { return prepare(value_of(tensor, "the tensor"), device_named(device)); });
}

subtile_status subtile_prepare_shard(const subtile_tensor* tensor, const char* device,
                                     int32_t dimension, int64_t start, int64_t stop,
                                     subtile_weights** result) {
  return make(result, [&] {
    return prepare(value_of(tensor, "the tensor"), device_named(device), {dimension, start, stop});
  });
}

subtile_status subtile_prepare_into(const subtile_tensor* tensor, const subtile_tensor* storage,
                                    subtile_weights** result) {
  return make(result, [&] {
    return prepare(value_of(tensor, "the tensor"), value_of(storage, "the storage"));
  });
}

subtile_status subtile_prepared_bytes(int32_t rank, const int64_t* shape, const char* format,
                                      const char* device, int64_t* bytes) {
  return produce(bytes, [&] {
    return prepared_bytes(dimensions_of(rank, shape, "the shape"), format_named(format),
                          device_named(device));
  });
}

subtile_status subtile_tensor_prepared_bytes(const subtile_tensor* tensor, const char* device,
                                             int64_t* bytes) {
  return produce(
      bytes, [&] { return prepared_bytes(value_of(tensor, "the tensor"), device_named(device)); });
}

subtile_status subtile_group(int64_t count, subtile_weights* const* parts,
                             subtile_weights** result) {
  return make(result, [&] { return group(parts_of(count, parts)); });
}

subtile_status subtile_join(int64_t count, subtile_weights* const* parts,
                            subtile_weights** result) {
  return make(result, [&] { return join(parts_of(count, parts)); });
}

void subtile_weights_release(subtile_weights* weights) { delete weights; }

int32_t subtile_weights_rank(const subtile_weights* weights) {
  return weights != nullptr ? std::ssize(weights->value.shape()) : 0;
}

const int64_t* subtile_weights_shape(const subtile_weights* weights) {
  return weights != nullptr ? weights->value.shape().data() : nullptr;
}

const char* subtile_weights_format(const subtile_weights* weights) {
  return weights != nullptr ? weights->value.format().name().c_str() : nullptr;
}

const char* subtile_weights_device(const subtile_weights* weights) {
  return weights != nullptr ? weights->device.c_str() : nullptr;
}

int64_t subtile_weights_bytes(const subtile_weights* weights) {
  return weights != nullptr ? weights->value.bytes() : 0;
}

subtile_status subtile_weights_clone(const subtile_weights* weights, subtile_weights** result) {
  return make(result, [&] { return weights_of(weights).clone(); });
}

subtile_status subtile_weights_slice(const subtile_weights* weights, int32_t dimension,
                                     int64_t start, int64_t stop, subtile_weights** result) {
  return make(result, [&] { return weights_of(weights).slice(dimension, start, stop); });
}

subtile_status subtile_weights_reload(const subtile_weights* weights, const subtile_tensor* tensor,
                                      void* stream) {
  return guarded([&] { weights_of(weights).reload(value_of(tensor, "the tensor"), {stream}); });
}

subtile_status subtile_weights_reload_from(const subtile_weights* weights,
                                           const subtile_weights* other, void* stream) {
  return guarded([&] { weights_of(weights).reload(weights_of(other), {stream}); });
}

subtile_status subtile_unprepare(const subtile_weights* weights, subtile_tensor** result) {
  return make(result, [&] { return unprepare(weights_of(weights)); });
}

subtile_status subtile_weights_dequantize(const subtile_weights* weights, const char* format,
                                          void* stream, subtile_tensor** result) {
  return make(result,
              [&] { return dequantize(weights_of(weights), format_named(format), {stream}); });
}

subtile_status subtile_gather_rows(const subtile_weights* weights, const subtile_tensor* indices,
                                   const subtile_tensor* rows, void* stream) {
  return guarded([&] {
    gather_rows(weights_of(weights), value_of(indices, "the tensor of indices"),
                value_of(rows, "the tensor of rows"), {stream});
  });
}

subtile_status subtile_matmul(const subtile_tensor* x, const subtile_weights* weights,
                              const subtile_tensor* y, const subtile_matmul_options* options) {
  return guarded([&] {
    matmul(value_of(x, "x"), weights_of(weights), value_of(y, "y"), options_of(options));
  });
}

subtile_status subtile_matmul_new(const subtile_tensor* x, const subtile_weights* weights,
                                  const subtile_matmul_options* options, subtile_tensor** y) {
  return make(y,
              [&] { return matmul(value_of(x, "x"), weights_of(weights), options_of(options)); });
}

subtile_status subtile_workspace_bytes(const subtile_tensor* x, const subtile_weights* weights,
                                       const subtile_matmul_options* options, int64_t* bytes) {
  return produce(bytes, [&] {
    return workspace_bytes(value_of(x, "x"), weights_of(weights), options_of(options));
  });
}

subtile_status subtile_explain(const subtile_tensor* x, const subtile_weights* weights,
                               const subtile_matmul_options* options, const char** kernel) {
  return produce(kernel, [&] {
    return intern(explain(value_of(x, "x"), weights_of(weights), options_of(options)).kernel);
  });
}

subtile_status subtile_plan_at(const subtile_tensor* x, const subtile_weights* weights,
                               const subtile_matmul_options* options, int64_t index,
                               const char** plan) {
  return produce(plan, [&] {
    return name_at(explain(value_of(x, "x"), weights_of(weights), options_of(options)).plans, index,
                   std::identity());
  });
}

subtile_status subtile_moe(const subtile_tensor* x, const subtile_weights* gate_up,
                           const subtile_weights* down, const subtile_tensor* experts,
                           const subtile_tensor* routing_weights, const subtile_tensor* y,
                           const subtile_moe_options* options) {
  return guarded([&] {
    moe(value_of(x, "x"), value_of(gate_up, "gate_up"), value_of(down, "down"),
        value_of(experts, "the tensor of expert indices"),
        value_of(routing_weights, "the tensor of routing weights"), value_of(y, "y"),
        options_of(options));
  });
}

subtile_status subtile_moe_workspace_bytes(const subtile_tensor* x, const subtile_weights* gate_up,
                                           const subtile_weights* down,
                                           const subtile_tensor* experts,
                                           const subtile_tensor* routing_weights,
                                           const subtile_moe_options* options, int64_t* bytes) {
  return produce(bytes, [&] {
    return moe_workspace_bytes(
        value_of(x, "x"), value_of(gate_up, "gate_up"), value_of(down, "down"),
        value_of(experts, "the tensor of expert indices"),
        value_of(routing_weights, "the tensor of routing weights"), options_of(options));
  });
}
