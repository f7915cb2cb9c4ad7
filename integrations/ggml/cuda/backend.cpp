#include "ggml/cuda/backend.hpp"

#include <cstdlib>
#include <string_view>
#include <utility>

#include "ggml/cuda/executor.hpp"
#include "ggml/guard.hpp"

namespace subtile::ggml::cuda {
namespace {

ggml_guid backend_guid = {0x5b, 0x7e, 0x11, 0xe0, 0x3c, 0xda, 0x4f, 0x62,
                          0x9a, 0x08, 0xc7, 0x35, 0xd1, 0x84, 0x2f, 0x6d};

Features read_features() {
  const char* const variable = std::getenv("SUBTILE_CUDA_DISABLE");
  const std::string_view names = variable != nullptr ? variable : "";
  const auto is_on = [&](std::string_view name) { return names.find(name) == names.npos; };
  return {.fusion = is_on("fusion"), .graphs = is_on("graphs"), .overlap = is_on("overlap")};
}

Owned<cudaStream_t, cudaStreamDestroy> make_stream(Card& card) {
  card.select();
  cudaStream_t stream = nullptr;
  check(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking), "create a stream");
  return Owned<cudaStream_t, cudaStreamDestroy>(stream);
}

struct Backend {
  explicit Backend(Card& own)
      : card(own), stream(make_stream(own)), executor(own, stream.get(), read_features()) {}

  Card& card;
  Owned<cudaStream_t, cudaStreamDestroy> stream;
  Event copied = make_event();
  Executor executor;
  /// Whether a call failed of which ggml takes no result. The next computation reports it.
  bool has_failed = false;
};

Backend& backend_of(ggml_backend_t backend) { return *static_cast<Backend*>(backend->context); }

template <class Body>
void on_stream(ggml_backend_t handle, const char* action, Body body) {
  Backend& backend = backend_of(handle);
  backend.has_failed |= !guard(action, [&] {
    backend.card.select();
    body(backend.stream.get());
  });
}

Buffer& buffer_holding(const ggml_tensor& tensor) {
  Buffer* const buffer = Buffer::of(tensor);
  if (buffer == nullptr) throw std::invalid_argument("it is not on the card");
  return *buffer;
}

void set_tensor_async(ggml_backend_t self, ggml_tensor* tensor, const void* data, size_t offset,
                      size_t bytes) {
  on_stream(self, "write a tensor", [&](cudaStream_t stream) {
    Buffer& buffer = buffer_holding(*tensor);
    try {
      buffer.write(*tensor, data, offset, bytes, stream);
    } catch (...) {
      buffer.set_failed();  // The back end that loads a model is not the one that runs it.
      throw;
    }
  });
}

void get_tensor_async(ggml_backend_t self, const ggml_tensor* tensor, void* data, size_t offset,
                      size_t bytes) {
  on_stream(self, "read a tensor", [&](cudaStream_t stream) {
    buffer_holding(*tensor).read(*tensor, data, offset, bytes, stream);
  });
}

/// Between two of our streams, such as those of the cards that share a model's layers.
bool copy_tensor_async(ggml_backend_t from, ggml_backend_t to, const ggml_tensor* source,
                       ggml_tensor* target) {
  if (from->guid != &backend_guid || Buffer::of(*source) == nullptr ||
      Buffer::of(*target) == nullptr || !keeps_file_layout(*source) ||
      !keeps_file_layout(*target)) {
    return false;
  }
  // Each stream waits for the other, so that neither tensor is reused while the copy needs it.
  const auto follow = [](cudaStream_t stream, ggml_backend_t leader) {
    check(cudaStreamWaitEvent(stream, backend_of(leader).copied.get()), "wait for an event");
  };
  const auto mark = [](cudaStream_t stream, ggml_backend_t own) {
    check(cudaEventRecord(backend_of(own).copied.get(), stream), "record an event");
  };
  on_stream(to, "copy a tensor", [&](cudaStream_t stream) {
    buffer_holding(*target).make_ready(stream);
    mark(stream, to);
  });
  on_stream(from, "copy a tensor", [&](cudaStream_t stream) {
    follow(stream, to);
    buffer_holding(*source).read(*source, target->data, 0, ggml_nbytes(source), stream);
    mark(stream, from);
  });
  on_stream(to, "copy a tensor", [&](cudaStream_t stream) { follow(stream, from); });
  return true;
}

void synchronize(ggml_backend_t self) { on_stream(self, "wait for the card", wait_for); }

ggml_status compute(ggml_backend_t self, ggml_cgraph* graph) noexcept {
  Backend& backend = backend_of(self);
  ggml_status failure = GGML_STATUS_FAILED;
  try {
    if (std::exchange(backend.has_failed, false))
      throw std::runtime_error("an earlier call failed");
    backend.card.select();
    backend.executor.run(*graph);
    return GGML_STATUS_SUCCESS;
  } catch (const CudaError& error) {
    if (error.status == cudaErrorMemoryAllocation) failure = GGML_STATUS_ALLOC_FAILED;
    log_exception("run a graph");
  } catch (...) {
    log_exception("run a graph");
  }
  return failure;
}

void record_event(ggml_backend_t self, ggml_backend_event_t event) {
  on_stream(self, "record an event", [&](cudaStream_t stream) {
    check(cudaEventRecord(static_cast<cudaEvent_t>(event->context), stream), "record an event");
  });
}

void wait_for_event(ggml_backend_t self, ggml_backend_event_t event) {
  // Another back end's event means nothing to CUDA.
  if (event->device->iface.event_new != self->device->iface.event_new) {
    return ggml_backend_event_synchronize(event);
  }
  on_stream(self, "wait for an event", [&](cudaStream_t stream) {
    check(cudaStreamWaitEvent(stream, static_cast<cudaEvent_t>(event->context)),
          "wait for an event");
  });
}

void free_backend(ggml_backend_t self) {
  synchronize(self);
  delete &backend_of(self);
  delete self;
}

}  // namespace

ggml_backend_t make_backend(Card& card) {
  auto backend = std::make_unique<Backend>(card);
  auto* const handle = new ggml_backend{
      .guid = &backend_guid,
      .iface = {.get_name = [](ggml_backend_t self) { return backend_of(self).card.name.c_str(); },
                .free = free_backend,
                .set_tensor_async = set_tensor_async,
                .get_tensor_async = get_tensor_async,
                .cpy_tensor_async = copy_tensor_async,
                .synchronize = synchronize,
                .graph_compute = compute,
                .event_record = record_event,
                .event_wait = wait_for_event},
      .device = &card.handle};
  handle->context = backend.release();
  return handle;
}

}  // namespace subtile::ggml::cuda
