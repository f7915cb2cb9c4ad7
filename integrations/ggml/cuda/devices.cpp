#include "ggml/cuda/devices.hpp"

#include "ggml/cuda/backend.hpp"
#include "ggml/cuda/buffer.hpp"
#include "ggml/cuda/pass/program.hpp"
#include "ggml/guard.hpp"

namespace subtile::ggml {
namespace cuda {
namespace {

constexpr int kOldestArchitecture = 8;

void get_memory(ggml_backend_dev_t self, size_t* free, size_t* total) {
  const bool is_known = guard("count the card's memory", [&] {
    card_of(self).select();
    card_of(self).release_staging();
    check(cudaMemGetInfo(free, total), "count its memory");
  });
  // A card too full for a context has nothing free. Two zeros would mean that it shares the host's.
  if (!is_known) *free = 0, *total = card_of(self).total_bytes;
}

void get_properties(ggml_backend_dev_t self, ggml_backend_dev_props* properties) {
  const Card& card = card_of(self);
  *properties = {
      .name = card.name.c_str(),
      .description = card.description.c_str(),
      .type = GGML_BACKEND_DEVICE_TYPE_GPU,
      .device_id = card.bus_id.c_str(),
      .caps = {.async = true, .host_buffer = true, .events = true, .mmap_support = true}};
  get_memory(self, &properties->memory_free, &properties->memory_total);
}

/// Whether it pays to copy a product's weights from the host for it.
bool is_worth_offloading(ggml_backend_dev_t /*self*/, const ggml_tensor* node) {
  constexpr int kLeastTokens = 32;
  if (node->op == GGML_OP_GET_ROWS) return false;  // It would copy a table to read a few rows.
  const bool has_heads_or_experts =
      node->op == GGML_OP_MUL_MAT_ID || node->op == GGML_OP_ADD_ID || node->op == GGML_OP_ROPE;
  if (has_heads_or_experts) return node->ne[2] >= kLeastTokens;
  return (node->op == GGML_OP_MUL_MAT ? node->ne[1] : ggml_nrows(node)) >= kLeastTokens;
}

ggml_backend_event_t new_event(ggml_backend_dev_t self) {
  return guard("create an event", nullptr, [&] {
    card_of(self).select();
    return new ggml_backend_event{self, make_event().release()};
  });
}

void free_event(ggml_backend_dev_t /*self*/, ggml_backend_event_t event) {
  cudaEventDestroy(static_cast<cudaEvent_t>(event->context));
  delete event;
}

void synchronize_event(ggml_backend_dev_t /*self*/, ggml_backend_event_t event) {
  // An error here is the context's, which then fails every later call too.
  (void)guard("wait for an event", [&] {
    check(cudaEventSynchronize(static_cast<cudaEvent_t>(event->context)), "finish the queued work");
  });
}

constexpr ggml_backend_device_i kInterface = {
    .get_name = [](ggml_backend_dev_t self) { return card_of(self).name.c_str(); },
    .get_description = [](ggml_backend_dev_t self) { return card_of(self).description.c_str(); },
    .get_memory = get_memory,
    .get_type = [](ggml_backend_dev_t) { return GGML_BACKEND_DEVICE_TYPE_GPU; },
    .get_props = get_properties,
    .init_backend =
        [](ggml_backend_dev_t self, const char*) {
          return guard("start on the card", nullptr, [&] { return make_backend(card_of(self)); });
        },
    .get_buffer_type = [](ggml_backend_dev_t self) { return &card_of(self).buffer_type; },
    .get_host_buffer_type = [](ggml_backend_dev_t self) { return &card_of(self).host_buffer_type; },
    .supports_op =
        [](ggml_backend_dev_t, const ggml_tensor* node) {
          return guard("look at an operator", false, [&] { return can_lower(*node); });
        },
    .supports_buft =
        [](ggml_backend_dev_t self, ggml_backend_buffer_type_t type) {
          return type == &card_of(self).buffer_type;
        },
    .offload_op = is_worth_offloading,
    .event_new = new_event,
    .event_free = free_event,
    .event_synchronize = synchronize_event};

ggml_backend_dev_t make_device(ggml_backend_reg_t registry, int index) {
  cudaDeviceProp properties;
  check(cudaGetDeviceProperties(&properties, index), "describe a card");
  if (properties.major < kOldestArchitecture) {
    throw std::runtime_error(fmt::format("{} has compute capability {}.{}, and {}.0 is the least",
                                         properties.name, properties.major, properties.minor,
                                         kOldestArchitecture));
  }
  const std::string name = fmt::format("subtile-cuda{}", index);
  Card& card = *new Card{.device = Device(DeviceKind::kCuda, index),
                         .name = name,
                         .host_name = name + "-host",
                         .description = properties.name,
                         .bus_id = fmt::format("{:04x}:{:02x}:{:02x}.0", properties.pciDomainID,
                                               properties.pciBusID, properties.pciDeviceID),
                         .total_bytes = properties.totalGlobalMem};
  card.handle = {.iface = kInterface, .reg = registry, .context = &card};
  set_buffer_types(card);
  return &card.handle;
}

}  // namespace
}  // namespace cuda

std::vector<ggml_backend_dev_t> cuda_devices(ggml_backend_reg_t registry) noexcept {
  int count = 0;
  if (cudaGetDeviceCount(&count) != cudaSuccess) count = 0;
  std::vector<ggml_backend_dev_t> devices;
  for (int index = 0; index < count; ++index) {
    (void)guard("use a card", [&] { devices.push_back(cuda::make_device(registry, index)); });
  }
  return devices;
}

}  // namespace subtile::ggml
