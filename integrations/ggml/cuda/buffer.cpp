#include "ggml/cuda/buffer.hpp"

#include <cstring>

#include "ggml/cuda/pass/lower.hpp"
#include "ggml/guard.hpp"
#include "ggml/types.hpp"

namespace subtile::ggml::cuda {
namespace {

/// What `prepare` asks of its storage.
constexpr std::size_t kAlignment = 256;

std::atomic<std::uint64_t> current_epoch = 0;

std::byte* address_of(const ggml_tensor& tensor, std::size_t offset = 0) {
  return static_cast<std::byte*>(tensor.data) + offset;
}

Extents shape_of(const ggml_tensor& matrix) {
  if (matrix.ne[2] == 1) return {matrix.ne[1], matrix.ne[0]};
  return {matrix.ne[2], matrix.ne[1], matrix.ne[0]};
}

std::size_t room_for(const ggml_tensor& tensor, Device device) {
  const std::size_t bytes = ggml_nbytes(&tensor);
  if (!is_worth_preparing(tensor)) return bytes;
  return std::max<std::size_t>(bytes,
                               prepared_bytes(shape_of(tensor), known_format(tensor.type), device));
}

bool is_weight(const ggml_tensor& tensor) {
  return owner_of(&tensor)->buffer->usage == GGML_BACKEND_BUFFER_USAGE_WEIGHTS;
}

Buffer& buffer_of(ggml_backend_buffer_t buffer) { return *static_cast<Buffer*>(buffer->context); }

/// Runs one of the calls that ggml expects to be complete on return.
template <class Body>
void complete(ggml_backend_buffer_t handle, const char* action, Body body) {
  Buffer& buffer = buffer_of(handle);
  const bool is_done = guard(action, [&] {
    buffer.card().select();
    body(buffer, cudaStreamPerThread);
  });
  if (!is_done) buffer.set_failed();
}

void set_tensor(ggml_backend_buffer_t handle, ggml_tensor* tensor, const void* data, size_t offset,
                size_t bytes) {
  complete(handle, "write a tensor", [&](Buffer& buffer, cudaStream_t stream) {
    if (buffer.defer_write(*tensor, data, offset, bytes)) return;
    buffer.write(*tensor, data, offset, bytes, stream);
    wait_for(stream);
  });
}

void get_tensor(ggml_backend_buffer_t handle, const ggml_tensor* tensor, void* data, size_t offset,
                size_t bytes) {
  complete(handle, "read a tensor", [&](Buffer& buffer, cudaStream_t stream) {
    buffer.read(*tensor, data, offset, bytes, stream);
    wait_for(stream);
  });
}

void memset_tensor(ggml_backend_buffer_t handle, ggml_tensor* tensor, uint8_t value, size_t offset,
                   size_t bytes) {
  complete(handle, "fill a tensor", [&](Buffer& buffer, cudaStream_t stream) {
    buffer.fill(*tensor, value, offset, bytes, stream);
    wait_for(stream);
  });
}

void clear(ggml_backend_buffer_t handle, uint8_t value) {
  complete(handle, "clear a buffer", [&](Buffer& buffer, cudaStream_t stream) {
    buffer.clear(value, stream);
    wait_for(stream);
  });
}

bool copy_tensor(ggml_backend_buffer_t handle, const ggml_tensor* source, ggml_tensor* target) {
  Buffer* const origin = Buffer::of(*source);
  if (origin == nullptr || !keeps_file_layout(*source)) return false;
  complete(handle, "copy a tensor", [&](Buffer& buffer, cudaStream_t stream) {
    origin->card().select();
    origin->make_ready(stream);
    wait_for(stream);
    buffer.card().select();
    buffer.write(*target, source->data, 0, ggml_nbytes(source), stream);
    wait_for(stream);
  });
  return true;
}

void free_buffer(ggml_backend_buffer_t handle) { delete &buffer_of(handle); }

ggml_backend_buffer_t allocate_buffer(ggml_backend_buffer_type_t type, size_t bytes) {
  static constexpr ggml_backend_buffer_i kInterface = {
      .free_buffer = free_buffer,
      .get_base = [](ggml_backend_buffer_t self) -> void* { return buffer_of(self).data(); },
      .init_tensor =
          [](ggml_backend_buffer_t, ggml_tensor* tensor) {
            tensor->extra = nullptr;
            return GGML_STATUS_SUCCESS;
          },
      .memset_tensor = memset_tensor,
      .set_tensor = set_tensor,
      .get_tensor = get_tensor,
      .cpy_tensor = copy_tensor,
      .clear = clear};
  return guard("allocate a buffer", nullptr, [&] {
    return ggml_backend_buffer_init(type, kInterface, new Buffer(card_of(type->device), bytes),
                                    bytes);
  });
}

ggml_backend_buffer_t allocate_host_buffer(ggml_backend_buffer_type_t type, size_t bytes) {
  ggml_backend_buffer_t buffer = guard("allocate a pinned buffer", nullptr, [&] {
    card_of(type->device).select();
    return ggml_backend_cpu_buffer_from_ptr(allocate_pinned(bytes).release(), bytes);
  });
  // Pageable memory is only slower.
  if (buffer == nullptr)
    return ggml_backend_buft_alloc_buffer(ggml_backend_cpu_buffer_type(), bytes);
  buffer->buft = type;
  buffer->iface.free_buffer = [](ggml_backend_buffer_t self) { cudaFreeHost(self->context); };
  return buffer;
}

}  // namespace

Buffer::Buffer(Card& card, std::size_t bytes) : card_(card), bytes_(bytes) {
  card.select();
  card.release_staging();
  // Attention reads a packed cache in whole chunks, the last of which may pass its end.
  memory_ = allocate((bytes + kAlignment - 1) / kAlignment * kAlignment);
}

Buffer::~Buffer() {
  ++current_epoch;
  card_.release_staging();
}

Buffer* Buffer::of(const ggml_tensor& tensor) {
  ggml_backend_buffer_t buffer = owner_of(&tensor)->buffer;
  return buffer != nullptr && buffer->iface.free_buffer == free_buffer ? &buffer_of(buffer)
                                                                       : nullptr;
}

std::uint64_t Buffer::epoch() { return current_epoch; }

void Buffer::write(ggml_tensor& tensor, const void* source, std::size_t offset, std::size_t bytes,
                   cudaStream_t stream) {
  make_ready(stream);
  restore(tensor, stream);
  if (is_weight(tensor) && Uploader::suits(source, bytes)) {
    const std::scoped_lock lock(card_.staging_mutex);
    Uploader& uploader = card_.uploader ? *card_.uploader : card_.uploader.emplace();
    uploader.copy(address_of(tensor, offset), static_cast<const std::byte*>(source), bytes, stream);
  } else {
    copy_async(address_of(tensor, offset), source, bytes, stream);
  }
  if (!is_weight(tensor) || !is_worth_preparing(tensor)) return;
  const std::scoped_lock lock(mutex_);
  std::size_t& received = received_[&tensor];
  received = offset == 0 || offset == received ? offset + bytes : 0;
  if (received < ggml_nbytes(&tensor)) return;
  received_.erase(&tensor);
  prepare(tensor, stream);
}

bool Buffer::defer_write(const ggml_tensor& tensor, const void* source, std::size_t offset,
                         std::size_t bytes) {
  // A compute buffer belongs to one scheduler, so no other stream can miss the write.
  if (owner_of(&tensor)->buffer->usage != GGML_BACKEND_BUFFER_USAGE_COMPUTE) return false;
  const std::scoped_lock lock(mutex_);
  return deferred_.add(address_of(tensor, offset), source, bytes);
}

void Buffer::read(const ggml_tensor& tensor, void* target, std::size_t offset, std::size_t bytes,
                  cudaStream_t stream) {
  make_ready(stream);
  const ggml_tensor& owner = *owner_of(&tensor);
  if (owner.extra == nullptr) return copy_async(target, address_of(tensor, offset), bytes, stream);
  const Tensor stored = unprepare(*static_cast<const Weights*>(owner.extra));
  const std::ptrdiff_t start = address_of(tensor, offset) - address_of(owner);
  std::memcpy(target, static_cast<const std::byte*>(stored.data()) + start, bytes);
}

void Buffer::fill(const ggml_tensor& tensor, std::uint8_t value, std::size_t offset,
                  std::size_t bytes, cudaStream_t stream) {
  make_ready(stream);
  restore(tensor, stream);
  check(cudaMemsetAsync(address_of(tensor, offset), value, bytes, stream), "fill memory");
}

void Buffer::clear(std::uint8_t value, cudaStream_t stream) {
  make_ready(stream);
  const std::scoped_lock lock(mutex_);
  for (const auto& [tensor, weights] : prepared_) tensor->extra = nullptr;
  if (!prepared_.empty()) ++current_epoch;
  prepared_.clear();
  check(cudaMemsetAsync(data(), value, bytes_, stream), "fill memory");
}

void Buffer::restore(const ggml_tensor& tensor, cudaStream_t stream) {
  auto* const owner = const_cast<ggml_tensor*>(owner_of(&tensor));
  const std::scoped_lock lock(mutex_);
  if (owner->extra == nullptr) return;
  const Tensor stored = unprepare(prepared_.at(owner));
  copy_async(owner->data, stored.data(), ggml_nbytes(owner), stream);
  wait_for(stream);
  owner->extra = nullptr;
  prepared_.erase(owner);
  ++current_epoch;
}

void Buffer::make_ready(cudaStream_t stream) {
  if (has_failed_) throw std::runtime_error("an earlier write to the card failed");
  const std::scoped_lock lock(mutex_);
  deferred_.flush(stream);
}

void Buffer::prepare(ggml_tensor& tensor, cudaStream_t stream) {
  const std::scoped_lock lock(card_.staging_mutex);
  const auto bytes = static_cast<std::int64_t>(ggml_nbytes(&tensor));
  card_.staging.reserve(bytes, stream);
  copy_async(card_.staging.data(), tensor.data, bytes, stream);
  wait_for(stream);
  const Device device = card_.device;
  const auto room = static_cast<std::int64_t>(room_for(tensor, device));
  Weights weights = subtile::prepare(
      view(card_.staging.data(), shape_of(tensor), known_format(tensor.type), device),
      view(tensor.data, {room}, "u8", device));
  tensor.extra = &prepared_.insert_or_assign(&tensor, std::move(weights)).first->second;
  ++current_epoch;
}

bool keeps_file_layout(const ggml_tensor& tensor) { return owner_of(&tensor)->extra == nullptr; }

void set_buffer_types(Card& card) {
  card.buffer_type = {
      .iface = {
          .get_name =
              [](ggml_backend_buffer_type_t self) { return card_of(self->device).name.c_str(); },
          .alloc_buffer = allocate_buffer,
          .get_alignment = [](ggml_backend_buffer_type_t) { return kAlignment; },
          .get_alloc_size =
              [](ggml_backend_buffer_type_t self, const ggml_tensor* tensor) {
                return guard("size a tensor", ggml_nbytes(tensor),
                             [&] { return room_for(*tensor, card_of(self->device).device); });
              }},
      .device = &card.handle};
  card.host_buffer_type = {
      .iface = {.get_name =
                    [](ggml_backend_buffer_type_t self) {
                      return card_of(self->device).host_name.c_str();
                    },
                .alloc_buffer = allocate_host_buffer,
                .get_alignment = ggml_backend_cpu_buffer_type()->iface.get_alignment,
                .is_host = [](ggml_backend_buffer_type_t) { return true; }},
      .device = &card.handle};
}

}  // namespace subtile::ggml::cuda
