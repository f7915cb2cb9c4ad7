// The C interface: tensors, and the files that hold them.

#include <memory>
#include <mutex>

#include <subtile/copy.hpp>
#include <subtile/dlpack.hpp>
#include <subtile/model.hpp>
#include <subtile/quantize.hpp>

#include "c/boundary.hpp"

struct subtile_model {
  explicit subtile_model(subtile::Model model) : value(std::move(model)) {}

  /// Built on first use, since with a tokenizer in it, it takes megabytes.
  const std::vector<subtile::MetadataEntry>& metadata() const {
    const std::scoped_lock lock(mutex_);
    return metadata_ ? *metadata_ : metadata_.emplace(value.metadata());
  }

  subtile::Model value;

 private:
  mutable std::mutex mutex_;
  mutable std::optional<std::vector<subtile::MetadataEntry>> metadata_;
};

namespace subtile::c {
namespace {

const Tensor& tensor_of(const subtile_tensor* handle) { return value_of(handle, "the tensor"); }

Extents shape_of(int rank, const std::int64_t* shape) {
  return dimensions_of(rank, shape, "the shape");
}

/// Calls the caller's function when the last view is gone.
struct Releaser {
  Releaser() = default;
  Releaser(const Releaser&) = delete;
  Releaser& operator=(const Releaser&) = delete;
  ~Releaser() {
    if (release != nullptr) release(owner);
  }

  void (*release)(void*) = nullptr;
  void* owner = nullptr;
};

}  // namespace

}  // namespace subtile::c

using namespace subtile;
using namespace subtile::c;

subtile_status subtile_empty(int32_t rank, const int64_t* shape, const char* format,
                             const char* device, subtile_tensor** result) {
  return make(result, [&] {
    return empty(shape_of(rank, shape), format_named(format), device_named(device));
  });
}

subtile_status subtile_view(void* data, int32_t rank, const int64_t* shape, const char* format,
                            const char* device, void (*release)(void* owner), void* owner,
                            subtile_tensor** result) {
  return make(result, [&] {
    const auto releaser = release != nullptr ? std::make_shared<Releaser>() : nullptr;
    Tensor tensor =
        view(data, shape_of(rank, shape), format_named(format), device_named(device), releaser);
    if (releaser) {  // Only now, since after a failure the memory is still the caller's.
      releaser->release = release;
      releaser->owner = owner;
    }
    return tensor;
  });
}

subtile_status subtile_random(int32_t rank, const int64_t* shape, const char* format, uint64_t seed,
                              subtile_tensor** result) {
  return make(result, [&] { return random(shape_of(rank, shape), format_named(format), seed); });
}

void subtile_tensor_release(subtile_tensor* tensor) { delete tensor; }

int32_t subtile_tensor_rank(const subtile_tensor* tensor) {
  return tensor != nullptr ? std::ssize(tensor->value.shape()) : 0;
}

const int64_t* subtile_tensor_shape(const subtile_tensor* tensor) {
  return tensor != nullptr ? tensor->value.shape().data() : nullptr;
}

const char* subtile_tensor_format(const subtile_tensor* tensor) {
  return tensor != nullptr ? tensor->value.format().name().c_str() : nullptr;
}

const char* subtile_tensor_device(const subtile_tensor* tensor) {
  return tensor != nullptr ? tensor->device.c_str() : nullptr;
}

int64_t subtile_tensor_size(const subtile_tensor* tensor) {
  return tensor != nullptr ? tensor->value.size() : 0;
}

int32_t subtile_tensor_is_dense(const subtile_tensor* tensor) {
  return tensor != nullptr && tensor->value.is_dense() ? 1 : 0;
}

subtile_status subtile_tensor_bytes(const subtile_tensor* tensor, int64_t* bytes) {
  return produce(bytes, [&] { return tensor_of(tensor).bytes(); });
}

subtile_status subtile_tensor_data(const subtile_tensor* tensor, void** data) {
  return produce(data, [&] { return tensor_of(tensor).data(); });
}

subtile_status subtile_tensor_strides(const subtile_tensor* tensor, int64_t* strides) {
  return guarded([&] {
    std::ranges::copy(tensor_of(tensor).strides(), required(strides, "the array for the strides"));
  });
}

subtile_status subtile_tensor_index(const subtile_tensor* tensor, int64_t index,
                                    subtile_tensor** result) {
  return make(result, [&] { return tensor_of(tensor)[index]; });
}

subtile_status subtile_tensor_slice(const subtile_tensor* tensor, int32_t dimension, int64_t start,
                                    int64_t stop, int64_t step, subtile_tensor** result) {
  return make(result, [&] { return tensor_of(tensor).slice(dimension, start, stop, step); });
}

subtile_status subtile_tensor_permute(const subtile_tensor* tensor, int32_t rank,
                                      const int32_t* order, subtile_tensor** result) {
  return make(result,
              [&] { return tensor_of(tensor).permute(dimensions_of(rank, order, "the order")); });
}

subtile_status subtile_tensor_reshape(const subtile_tensor* tensor, int32_t rank,
                                      const int64_t* shape, subtile_tensor** result) {
  return make(result, [&] { return tensor_of(tensor).reshape(shape_of(rank, shape)); });
}

subtile_status subtile_tensor_broadcast(const subtile_tensor* tensor, int32_t rank,
                                        const int64_t* shape, subtile_tensor** result) {
  return make(result, [&] { return tensor_of(tensor).broadcast(shape_of(rank, shape)); });
}

subtile_status subtile_tensor_strided(const subtile_tensor* tensor, int32_t rank,
                                      const int64_t* shape, const int64_t* strides, int64_t offset,
                                      subtile_tensor** result) {
  return make(result, [&] {
    return tensor_of(tensor).strided(shape_of(rank, shape),
                                     dimensions_of(rank, strides, "the array of strides"), offset);
  });
}

subtile_status subtile_copy(const subtile_tensor* target, const subtile_tensor* source,
                            void* stream) {
  return guarded(
      [&] { copy(value_of(target, "the target"), value_of(source, "the source"), {stream}); });
}

subtile_status subtile_fill(const subtile_tensor* target, double value, void* stream) {
  return guarded([&] { fill(value_of(target, "the target"), value, {stream}); });
}

subtile_status subtile_to(const subtile_tensor* tensor, const char* device, void* stream,
                          subtile_tensor** result) {
  return make(result, [&] { return to(tensor_of(tensor), device_named(device), {stream}); });
}

subtile_status subtile_dense(const subtile_tensor* tensor, void* stream, subtile_tensor** result) {
  return make(result, [&] { return dense(tensor_of(tensor), {stream}); });
}

subtile_status subtile_quantize(const subtile_tensor* tensor, const char* format,
                                const subtile_quantize_options* options, subtile_tensor** result) {
  return make(result, [&] {
    const subtile_quantize_options given = read_options(options);
    return quantize(tensor_of(tensor), format_named(format),
                    {.importance = optional_tensor(given.importance),
                     .covariance = optional_tensor(given.covariance)});
  });
}

subtile_status subtile_dequantize(const subtile_tensor* tensor, const char* format,
                                  subtile_tensor** result) {
  return make(result, [&] { return dequantize(tensor_of(tensor), format_named(format)); });
}

subtile_status subtile_from_dlpack(DLManagedTensorVersioned* managed, subtile_tensor** result) {
  return make(result, [&] { return from_dlpack(required(managed, "the DLPack tensor")); });
}

subtile_status subtile_to_dlpack(const subtile_tensor* tensor, DLManagedTensorVersioned** result) {
  return produce(result, [&] { return to_dlpack(tensor_of(tensor)); });
}

subtile_status subtile_load(const char* path, const subtile_load_options* options,
                            subtile_model** result) {
  return make(result, [&] {
    const std::int64_t version = read_options(options).gptq_version;
    if (!std::in_range<int>(version)) fail("there is no GPTQ version {}", version);
    return load(required(path, "the path"), {.gptq_version = static_cast<int>(version)});
  });
}

void subtile_model_release(subtile_model* model) { delete model; }

int64_t subtile_model_tensor_count(const subtile_model* model) {
  return model != nullptr ? std::ssize(model->value.tensors()) : 0;
}

subtile_status subtile_model_tensor_info(const subtile_model* model, int64_t index,
                                         subtile_tensor_info* info) {
  return guarded([&] {
    const std::vector<TensorInfo>& tensors = value_of(model, "the model").tensors();
    const std::span target = bytes_of_struct(info, "the info");
    if (index < 0 || index >= std::ssize(tensors)) {
      fail("the model has {} tensors, and none with the index {}", tensors.size(), index);
    }
    const TensorInfo& found = tensors[index];
    const subtile_tensor_info known{
        .size = target.size(),
        .name = found.name.c_str(),
        .format = found.format.c_str(),
        .problem = found.problem.empty() ? nullptr : found.problem.c_str(),
        .shape = found.shape.data(),
        .rank = std::ssize(found.shape),
        .bytes = found.bytes};
    std::ranges::fill(target, std::byte{});
    std::memcpy(target.data(), &known, std::min(target.size(), sizeof known));
  });
}

subtile_status subtile_model_tensor(const subtile_model* model, const char* name,
                                    subtile_tensor** result) {
  return make(result, [&] { return value_of(model, "the model")[required(name, "the name")]; });
}

subtile_status subtile_model_metadata(const subtile_model* model, const char* key,
                                      const char** json) {
  return produce(json, [&] {
    const std::vector<MetadataEntry>& entries = required(model, "the model")->metadata();
    const auto found =
        std::ranges::find(entries, std::string_view(required(key, "the key")), &MetadataEntry::key);
    return found != entries.end() ? found->json.c_str() : nullptr;
  });
}

subtile_status subtile_model_check(const subtile_model* model, int64_t count,
                                   const char* const* unused, const char* config) {
  return guarded([&] {
    std::vector<std::string> names;
    for (const char* name : array_of(count, unused, "the array of unused names")) {
      names.emplace_back(required(name, "a name"));
    }
    value_of(model, "the model").check(names, config != nullptr ? config : "");
  });
}

subtile_status subtile_save(const char* path, int64_t count, const char* const* names,
                            subtile_tensor* const* tensors) {
  return guarded([&] {
    const std::span handles = array_of(count, tensors, "the array of tensors");
    std::vector<NamedTensor> named;
    for (const char* name : array_of(count, names, "the array of names")) {
      named.push_back({required(name, "a name"), value_of(handles[named.size()], "a tensor")});
    }
    save(required(path, "the path"), named);
  });
}
