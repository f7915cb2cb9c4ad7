#include "ggml/cpu/device.hpp"

#include <ggml-backend-impl.h>
#include <ggml-impl.h>

#include <cstddef>
#include <new>
#include <string_view>

#include "ggml/cpu/backend.hpp"
#include "ggml/cpu/buffer.hpp"
#include "ggml/cpu/matrix.hpp"
#include "ggml/cpu/operators.hpp"
#include "ggml/guard.hpp"

namespace subtile::ggml::cpu {
namespace {

constexpr std::size_t kHugePageBytes = 2 << 20;

/// Without OpenMP ggml has a pool of its own, which it lends to nobody and which spins between the
/// pieces of a graph.
bool host_uses_openmp() {
  ggml_backend_dev_t host = ggml_backend_dev_by_type(GGML_BACKEND_DEVICE_TYPE_CPU);
  if (host == nullptr) return true;
  const auto get_features = reinterpret_cast<ggml_backend_get_features_t>(
      ggml_backend_reg_get_proc_address(host->reg, "ggml_backend_get_features"));
  for (const auto* feature = get_features(host->reg); feature->name != nullptr; ++feature) {
    if (std::string_view(feature->name) == "OPENMP") return true;
  }
  return false;
}

template <class Predicate>
bool has_card(Predicate is_wanted) {
  for (std::size_t index = 0; index < ggml_backend_dev_count(); ++index) {
    ggml_backend_dev_t device = ggml_backend_dev_get(index);
    const enum ggml_backend_dev_type type = ggml_backend_dev_type(device);
    const bool is_card =
        type == GGML_BACKEND_DEVICE_TYPE_GPU || type == GGML_BACKEND_DEVICE_TYPE_IGPU;
    if (is_card && is_wanted(*device)) return true;
  }
  return false;
}

/// A loader asks where to put a weight by showing a node that reads it, in an empty buffer.
const ggml_tensor* offered_weight(ggml_backend_dev_t device, const ggml_tensor& node) {
  for (const ggml_tensor* source : node.src) {
    if (source == nullptr) continue;
    const ggml_tensor& owner = owner_of(*source);
    const bool is_offered = owner.buffer != nullptr && owner.buffer->size == 0 &&
                            owner.buffer->buft == buffer_type(device) && !ggml_is_empty(&owner);
    if (is_offered) return &owner;
  }
  return nullptr;
}

bool wants_weight(const ggml_tensor& weight, const ggml_tensor& node) {
  // Some cards borrow the host's weights for a prompt, far faster than any CPU, but only if those
  // are in ggml's layout.
  if (has_card([](const ggml_backend_device& card) { return card.iface.offload_op != nullptr; })) {
    return false;
  }
  // Our buffer type copies these into plain memory, for ggml's own operators. Left in the mapped
  // file, each would keep up to a huge page of its neighbours resident beside their prepared copy.
  if (!is_worth_preparing(weight)) return ggml_nbytes(&weight) <= kHugePageBytes;
  if (!can_run(node) || &weight != &owner_of(*node.src[0])) return false;
  // Where the embeddings are the output matrix too, one prepared copy then serves both. With a card
  // the output is elsewhere, and preparing them would only lengthen the load.
  return node.op != GGML_OP_GET_ROWS ||
         (std::string_view(weight.name) == "token_embd.weight" &&
          !has_card([](const ggml_backend_device&) { return true; }));
}

bool supports(ggml_backend_dev_t device, const ggml_tensor& node) {
  if (ggml_op_is_empty(node.op)) return true;
  if (const ggml_tensor* weight = offered_weight(device, node)) return wants_weight(*weight, node);
  if (!can_run(node)) return false;
  const ggml_tensor& matrix = owner_of(*node.src[0]);
  // A program that asks before it allocates, as ggml's tests do, will put the tensor with us.
  if (matrix.buffer == nullptr) {
    return matrix.op == GGML_OP_NONE && (matrix.flags & GGML_TENSOR_FLAG_INPUT) == 0;
  }
  return is_weight_buffer_type(matrix.buffer->buft);
}

void get_properties(ggml_backend_dev_t device, ggml_backend_dev_props* properties) {
  // It has no memory of its own to report. One device without `async` and `events` would stop
  // llama.cpp from overlapping the work of several cards.
  *properties = {.name = ggml_backend_dev_name(device),
                 .description = ggml_backend_dev_description(device),
                 .type = ggml_backend_dev_type(device),
                 .caps = {.async = true, .events = true, .mmap_support = true}};
}

constexpr ggml_backend_device_i kInterface = {
    .get_name = [](ggml_backend_dev_t) { return "subtile-cpu"; },
    .get_description = [](ggml_backend_dev_t) { return "subtile's CPU kernels"; },
    .get_memory = [](ggml_backend_dev_t, size_t* free, size_t* total) { *free = *total = 0; },
    .get_type = [](ggml_backend_dev_t) { return GGML_BACKEND_DEVICE_TYPE_ACCEL; },
    .get_props = get_properties,
    .init_backend = [](ggml_backend_dev_t device, const char*) { return make_backend(device); },
    .get_buffer_type = buffer_type,
    .supports_op =
        [](ggml_backend_dev_t device, const ggml_tensor* node) {
          return guard("examine a node", false, [&] { return supports(device, *node); });
        },
    .supports_buft =
        [](ggml_backend_dev_t, ggml_backend_buffer_type_t type) {
          return ggml_backend_buft_is_host(type) || is_weight_buffer_type(type);
        },
    .event_new =
        [](ggml_backend_dev_t device) { return new (std::nothrow) ggml_backend_event{device}; },
    .event_free = [](ggml_backend_dev_t, ggml_backend_event_t event) { delete event; },
    .event_synchronize = [](ggml_backend_dev_t, ggml_backend_event_t) {}};

}  // namespace

ggml_backend_dev_t find_device(ggml_backend_reg_t registry) {
  if (!host_uses_openmp()) {
    log(GGML_LOG_LEVEL_WARN,
        "the CPU is left to ggml, whose threads cannot be shared: build it with -DGGML_OPENMP=ON");
    return nullptr;
  }
  static ggml_backend_device device = {.iface = kInterface, .reg = registry};
  return &device;
}

}  // namespace subtile::ggml::cpu
