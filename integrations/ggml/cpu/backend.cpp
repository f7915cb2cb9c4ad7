#include "ggml/cpu/backend.hpp"

#include <ggml-backend-impl.h>
#include <ggml-impl.h>

#include <new>
#include <span>

#include <subtile/threads.hpp>

#include "ggml/cpu/executor.hpp"
#include "ggml/cpu/operators.hpp"
#include "ggml/guard.hpp"

namespace subtile::ggml::cpu {
namespace {

struct Backend {
  ggml_backend handle;
  OpenMpExecutor executor{GGML_DEFAULT_N_THREADS};
};

Backend& state_of(ggml_backend_t backend) { return *static_cast<Backend*>(backend->context); }

ggml_guid guid = {'s', 'u', 'b', 't', 'i', 'l', 'e', '-', 'c', 'p', 'u'};

ggml_status compute(ggml_backend_t backend, ggml_cgraph* graph) {
  // The nodes were checked when they were assigned, so what is left to fail is an allocation.
  return guard("compute a graph", GGML_STATUS_ALLOC_FAILED, [&] {
    const ScopedExecutor scope(state_of(backend).executor);
    for (const ggml_tensor* node : std::span(graph->nodes, graph->n_nodes)) {
      const bool is_wanted = (node->flags & GGML_TENSOR_FLAG_COMPUTE) != 0;
      if (is_wanted && !ggml_op_is_empty(node->op) && !ggml_is_empty(node)) run(*node);
    }
    return GGML_STATUS_SUCCESS;
  });
}

constexpr ggml_backend_i kInterface = {
    .get_name = [](ggml_backend_t backend) { return ggml_backend_dev_name(backend->device); },
    .free = [](ggml_backend_t backend) { delete &state_of(backend); },
    .graph_compute = compute,
    // Every call is complete on return, so there is nothing to wait for.
    .event_record = [](ggml_backend_t, ggml_backend_event_t) {},
    .event_wait = [](ggml_backend_t, ggml_backend_event_t) {}};

}  // namespace

ggml_backend_t make_backend(ggml_backend_dev_t device) noexcept {
  auto* backend = new (std::nothrow) Backend;
  if (backend == nullptr) return nullptr;
  backend->handle = {.guid = &guid, .iface = kInterface, .device = device, .context = backend};
  return &backend->handle;
}

void set_threads(ggml_backend_t backend, int count) noexcept {
  if (backend->guid != &guid) return;
  state_of(backend).executor = OpenMpExecutor(count > 0 ? count : GGML_DEFAULT_N_THREADS);
}

}  // namespace subtile::ggml::cpu
