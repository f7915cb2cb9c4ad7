#include "ggml/cpu/buffer.hpp"

#include <ggml-backend-impl.h>
#include <ggml-cpp.h>

#include <array>
#include <atomic>
#include <cstdint>
#include <cstring>
#include <deque>
#include <memory>
#include <span>
#include <string_view>
#include <vector>

#include <subtile/error.hpp>

#include "ggml/cpu/executor.hpp"
#include "ggml/cpu/matrix.hpp"
#include "ggml/guard.hpp"

namespace subtile::ggml::cpu {
namespace {

/// What `prepare` asks of its storage.
constexpr std::size_t kAlignment = 256;

struct WeightBuffer {
  explicit WeightBuffer(std::size_t bytes)
      : memory(empty({static_cast<std::int64_t>(bytes + kAlignment)}, "u8")) {}

  void* base() const {
    const auto address = reinterpret_cast<std::uintptr_t>(memory.data());
    return static_cast<std::byte*>(memory.data()) + -address % kAlignment;
  }

  Tensor memory;
  std::deque<Matrix> matrices;
  /// ggml cannot be told that a transfer failed, so the next product by these weights tells it.
  std::atomic<bool> has_failed = false;
};

WeightBuffer& state_of(ggml_backend_buffer_t buffer) {
  return *static_cast<WeightBuffer*>(buffer->context);
}

Matrix& matrix_of(const ggml_tensor& tensor) {
  return *static_cast<Matrix*>(owner_of(tensor).extra);
}

ggml_status init_tensor(ggml_backend_buffer_t buffer, ggml_tensor* tensor) {
  return guard("place a tensor", GGML_STATUS_ALLOC_FAILED, [&] {
    if (tensor->view_src == nullptr) {
      tensor->extra = &state_of(buffer).matrices.emplace_back(*tensor);
    }
    return GGML_STATUS_SUCCESS;
  });
}

/// llama.cpp names its thread count only after the load, and one thread is within any count.
template <class Body>
void transfer(ggml_backend_buffer_t buffer, std::string_view action, const Body& body) {
  OpenMpExecutor executor(1);
  const ScopedExecutor scope(executor);
  if (!guard(action, body)) state_of(buffer).has_failed = true;
}

void set_tensor(ggml_backend_buffer_t buffer, ggml_tensor* tensor, const void* data,
                std::size_t offset, std::size_t bytes) {
  transfer(buffer, "prepare weights",
           [&] { matrix_of(*tensor).write(data, tensor->view_offs + offset, bytes); });
}

void get_tensor(ggml_backend_buffer_t buffer, const ggml_tensor* tensor, void* data,
                std::size_t offset, std::size_t bytes) {
  transfer(buffer, "read weights back",
           [&] { matrix_of(*tensor).read(data, tensor->view_offs + offset, bytes); });
}

void clear(ggml_backend_buffer_t buffer, std::uint8_t value) {
  std::memset(state_of(buffer).base(), value, buffer->size);
  for (Matrix& matrix : state_of(buffer).matrices) matrix.forget_layout();
}

ggml_backend_buffer_t allocate_weights(ggml_backend_buffer_type_t type, std::size_t bytes) {
  constexpr ggml_backend_buffer_i kInterface = {
      .free_buffer = [](ggml_backend_buffer_t buffer) { delete &state_of(buffer); },
      .get_base = [](ggml_backend_buffer_t buffer) { return state_of(buffer).base(); },
      .init_tensor = init_tensor,
      .set_tensor = set_tensor,
      .get_tensor = get_tensor,
      .clear = clear};
  return guard("allocate weights", nullptr, [&] {
    auto state = std::make_unique<WeightBuffer>(bytes);
    ggml_backend_buffer_t buffer = ggml_backend_buffer_init(type, kInterface, nullptr, bytes);
    buffer->context = state.release();
    return buffer;
  });
}

std::size_t weight_bytes(ggml_backend_buffer_type_t, const ggml_tensor* tensor) {
  // Where this fails, so does `prepare`, which checks the size of its storage.
  return guard("size a tensor", ggml_nbytes(tensor), [&] { return storage_bytes(*tensor); });
}

const char* name_of(ggml_backend_buffer_type_t) { return "subtile-cpu"; }

ggml_backend_buffer_type weight_type = {
    .iface = {.get_name = name_of,
              .alloc_buffer = allocate_weights,
              .get_alignment = [](ggml_backend_buffer_type_t) { return kAlignment; },
              .get_alloc_size = weight_bytes}};

/// Some of a loader's tensors, and the buffer type that they go to.
struct Placement {
  ggml_backend_buffer_type_t type;
  std::vector<ggml_tensor*> tensors;

  int count() const { return static_cast<int>(tensors.size()); }
  std::size_t bytes() { return ggml_backend_buft_get_alloc_size_n(type, tensors.data(), count()); }
};

/// llama.cpp sends these to the buffer type of their layer without asking. ggml's operators write
/// to the KV cache, and an adapter is too small to gain anything.
bool stays_with_ggml(std::string_view name) {
  return name.starts_with("cache_") || name.ends_with(".lora_a") || name.ends_with(".lora_b");
}

std::array<Placement, 2> place(std::span<ggml_tensor*> tensors) {
  std::array<Placement, 2> placements = {{{&weight_type}, {ggml_backend_cpu_buffer_type()}}};
  for (ggml_tensor* tensor : tensors) {
    const ggml_tensor& owner = owner_of(*tensor);
    const bool is_matrix = owner.op == GGML_OP_NONE && owner.data == nullptr &&
                           !stays_with_ggml(owner.name) && is_worth_preparing(owner);
    placements[is_matrix ? 0 : 1].tensors.push_back(tensor);
  }
  return placements;
}

ggml_backend_buffer_t allocate_tensors(ggml_backend_buffer_type_t, ggml_tensor** tensors,
                                       int count) {
  return guard("allocate tensors", nullptr, [&]() -> ggml_backend_buffer_t {
    std::vector<ggml_backend_buffer_ptr> buffers;
    for (Placement& each : place({tensors, tensors + count})) {
      const bool needs_memory = each.bytes() > 0;
      ggml_backend_buffer_ptr buffer(
          ggml_backend_buft_alloc_buffer_n(each.type, each.tensors.data(), each.count()));
      if (needs_memory && !buffer) return nullptr;
      if (buffer) buffers.push_back(std::move(buffer));
    }
    if (buffers.size() < 2) return buffers.empty() ? nullptr : buffers.front().release();
    std::array both = {buffers.front().release(), buffers.back().release()};
    return ggml_backend_multi_buffer_alloc_buffer(both.data(), both.size());
  });
}

std::size_t tensors_bytes(ggml_backend_buffer_type_t, ggml_tensor** tensors, int count) {
  return guard("size tensors", 0, [&] {
    auto [matrices, others] = place({tensors, tensors + count});
    return matrices.bytes() + others.bytes();
  });
}

ggml_backend_buffer_t allocate_results(ggml_backend_buffer_type_t type, std::size_t bytes) {
  return guard("allocate results", nullptr, [&] {
    auto* buffer = ggml_backend_buft_alloc_buffer(ggml_backend_cpu_buffer_type(), bytes);
    if (buffer != nullptr) buffer->buft = type;
    return buffer;
  });
}

std::size_t host_alignment(ggml_backend_buffer_type_t) {
  return ggml_backend_buft_get_alignment(ggml_backend_cpu_buffer_type());
}

}  // namespace

ggml_backend_buffer_type_t buffer_type(ggml_backend_dev_t device) {
  static ggml_backend_buffer_type type = {
      .iface = {.get_name = name_of,
                .alloc_buffer = allocate_results,
                .alloc_buffer_n = allocate_tensors,
                .get_alignment = host_alignment,
                .get_alloc_size_n = tensors_bytes,
                .is_host = [](ggml_backend_buffer_type_t) { return true; }},
      .device = (weight_type.device = device)};
  return &type;
}

bool is_weight_buffer_type(ggml_backend_buffer_type_t type) { return type == &weight_type; }

Weights weights_of(const ggml_tensor& tensor) {
  if (!is_weight_buffer_type(tensor.buffer->buft)) return prepare(view_matrix(tensor, tensor.data));
  if (state_of(tensor.buffer).has_failed) throw Error("the weights were not loaded whole");
  return matrix_of(tensor).weights();
}

}  // namespace subtile::ggml::cpu
