#include "capsules.hpp"

#include <nanobind/ndarray.h>

#include <cstdint>
#include <memory>
#include <optional>

#include <subtile/dlpack.hpp>

namespace subtile::python {
namespace {

namespace nb = nanobind;
using nb::dlpack::dltensor;
using nb::dlpack::dtype_code;

/// `DLManagedTensor`.
struct Unversioned {
  static constexpr const char* kName = "dltensor";

  dltensor tensor;
  void* context = nullptr;
  void (*deleter)(Unversioned*) = nullptr;
};

/// `DLManagedTensorVersioned`.
struct Versioned {
  static constexpr const char* kName = "dltensor_versioned";

  std::uint32_t major = 1;
  std::uint32_t minor = 0;
  void* context = nullptr;
  void (*deleter)(Versioned*) = nullptr;
  std::uint64_t flags = 0;
  dltensor tensor;
};

template <class Managed>
void release(void* pointer) {
  auto* const managed = static_cast<Managed*>(pointer);
  if (managed->deleter != nullptr) managed->deleter(managed);
}

/// The same tensor as the other kind, whose deleter releases both.
template <class Outer, class Inner>
std::unique_ptr<Outer> wrap(Inner* inner) {
  auto outer = std::make_unique<Outer>();
  outer->tensor = inner->tensor;
  outer->context = inner;
  outer->deleter = [](Outer* self) {
    release<Inner>(self->context);
    delete self;
  };
  return outer;
}

/// Null unless the capsule is of this kind and unused.
template <class Managed>
Managed* held_by(PyObject* capsule) {
  if (PyCapsule_IsValid(capsule, Managed::kName) == 0) return nullptr;
  return static_cast<Managed*>(PyCapsule_GetPointer(capsule, Managed::kName));
}

template <class Managed>
nb::object make_capsule(Managed* managed) {
  PyObject* const capsule = PyCapsule_New(managed, Managed::kName, [](PyObject* self) {
    if (auto* const unused = held_by<Managed>(self)) release<Managed>(unused);
  });
  if (capsule != nullptr) return nb::steal(capsule);
  release<Managed>(managed);
  throw nb::python_error();
}

Versioned* describe(const Tensor& tensor) {
  return reinterpret_cast<Versioned*>(to_dlpack(tensor));
}

Tensor adopt(Versioned* managed) {
  return from_dlpack(reinterpret_cast<DLManagedTensorVersioned*>(managed));
}

const Format* activation_format(nb::dlpack::dtype type) {
  static const Format kF16 = "f16";
  static const Format kBf16 = "bf16";
  static const Format kF32 = "f32";
  if (type.lanes != 1) return nullptr;
  const auto code = static_cast<dtype_code>(type.code);
  if (code == dtype_code::Bfloat && type.bits == 16) return &kBf16;
  if (code == dtype_code::Float && type.bits == 16) return &kF16;
  return code == dtype_code::Float && type.bits == 32 ? &kF32 : nullptr;
}

/// A shortcut for what every product of a PyTorch layer passes twice: dense activations.
std::optional<Tensor> view_activations(Unversioned* managed) {
  const dltensor& source = managed->tensor;
  const Format* const format = activation_format(source.dtype);
  const bool is_cuda = source.device.device_type == nb::device::cuda::value;
  if (format == nullptr || source.ndim < 1 || source.data == nullptr ||
      (!is_cuda && source.device.device_type != nb::device::cpu::value)) {
    return {};
  }
  std::int64_t dense_stride = 1;
  for (int i = source.ndim - 1; i >= 0 && source.strides != nullptr; --i) {
    if (source.shape[i] != 1 && source.strides[i] != dense_stride) return {};
    dense_stride *= source.shape[i];
  }
  // Until the view exists, the capsule is still the owner.
  struct Owner {
    Unversioned* managed = nullptr;
    ~Owner() {
      if (managed != nullptr) release<Unversioned>(managed);
    }
  };
  const auto owner = std::make_shared<Owner>();
  Tensor tensor =
      view(static_cast<std::byte*>(source.data) + source.byte_offset,
           {source.shape, source.shape + source.ndim}, *format,
           is_cuda ? Device(DeviceKind::kCuda, source.device.device_id) : Device(), owner);
  owner->managed = managed;
  return tensor;
}

}  // namespace

Tensor from_capsule(nb::handle capsule) {
  if (auto* const managed = held_by<Versioned>(capsule.ptr())) {
    Tensor tensor = adopt(managed);
    PyCapsule_SetName(capsule.ptr(), "used_dltensor_versioned");
    return tensor;
  }
  auto* const managed = held_by<Unversioned>(capsule.ptr());
  if (managed == nullptr) throw nb::type_error("expected a DLPack capsule that is not yet used");
  std::optional<Tensor> tensor = view_activations(managed);
  if (!tensor) {
    std::unique_ptr<Versioned> wrapper = wrap<Versioned>(managed);
    tensor = adopt(wrapper.get());
    [[maybe_unused]] const Versioned* const owned_by_tensor = wrapper.release();
  }
  PyCapsule_SetName(capsule.ptr(), "used_dltensor");
  return *std::move(tensor);
}

nb::object to_capsule(const Tensor& tensor, bool is_versioned, std::uint64_t flags) {
  if (is_versioned) {
    Versioned* const managed = describe(tensor);
    managed->flags |= flags;
    return make_capsule(managed);
  }
  if (is_read_only(tensor)) {
    throw nb::buffer_error("DLPack before 1.0 cannot mark a tensor as read-only; pass a copy");
  }
  return make_capsule(wrap<Unversioned>(describe(tensor)).release());
}

bool is_read_only(const Tensor& tensor) {
  const std::unique_ptr<Versioned, void (*)(void*)> managed(describe(tensor), release<Versioned>);
  return (managed->flags & kReadOnly) != 0;
}

}  // namespace subtile::python
