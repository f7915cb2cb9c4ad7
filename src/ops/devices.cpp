#include <algorithm>
#include <array>
#include <charconv>

#include <subtile/opencl.hpp>

#include "base/fail.hpp"
#include "cpu/backend.hpp"
#include "cpu/copy/copier.hpp"
#include "io/text.hpp"
#include "runtime/backend.hpp"
#include "runtime/location.hpp"
#include "runtime/out_of_memory.hpp"
#include "runtime/tensor.hpp"
#ifdef SUBTILE_WITH_CUDA
#include "cuda/backend.hpp"
#include "cuda/copy/copier.hpp"
#endif
#ifdef SUBTILE_WITH_OPENCL
#include "opencl/backend.hpp"
#include "opencl/copier.hpp"
#endif

namespace subtile {
namespace {

struct Family {
  DeviceKind kind;
  std::string_view name;
  bool has_addresses;
  /// Null if the library was built without this back end.
  Backend* (*find)(int index) = nullptr;
  Copier& (*find_copier)(int index) = nullptr;
  /// Null where memory has addresses.
  Location (*locate)(void* handle) = nullptr;
};

// In the order that `devices` lists accelerators: a card that has both drivers is faster in CUDA.
constexpr std::array kFamilies = {
#ifdef SUBTILE_WITH_CUDA
    Family{DeviceKind::kCuda, "cuda", true, cuda::find_backend, cuda::find_copier},
#else
    Family{DeviceKind::kCuda, "cuda", true},
#endif
    Family{DeviceKind::kCpu, "cpu", true, cpu::find_backend, cpu::find_copier},
#ifdef SUBTILE_WITH_OPENCL
    Family{DeviceKind::kOpenCl, "opencl", false, opencl::find_backend, opencl::find_copier,
           opencl::locate_buffer},
#else
    Family{DeviceKind::kOpenCl, "opencl", false},
#endif
};

/// As in `cpu, cuda or opencl`.
std::string family_names() {
  auto sorted = kFamilies;
  std::ranges::sort(sorted, {}, &Family::name);
  std::string names(sorted.front().name);
  for (std::size_t i = 1; i < sorted.size(); ++i) {
    names.append(i + 1 < sorted.size() ? ", " : " or ").append(sorted[i].name);
  }
  return names;
}

const Family& family_of(DeviceKind kind) {
  const auto* family = std::ranges::find(kFamilies, kind, &Family::kind);
  if (family == kFamilies.end()) {
    fail("DLPack's device type {} is not {}", static_cast<int>(kind), family_names());
  }
  return *family;
}

Backend& find_or_fail(DeviceKind kind, int index) {
  const Family& family = family_of(kind);
  if (family.find == nullptr) {
    fail("there is no device {}:{}: this build has no {} back end", family.name, index,
         family.name);
  }
  if (Backend* backend = index < 0 ? nullptr : family.find(index)) return *backend;
  std::string found;
  for (const Device device : devices()) found += (found.empty() ? "" : ", ") + device.name();
  fail("there is no device {}:{}; this machine has {}", family.name, index, found);
}

Device parse_device(std::string_view text) {
  const std::size_t colon = std::min(text.find(':'), text.size());
  const std::string name = io::lower_case(text.substr(0, colon));
  const auto* family = std::ranges::find(kFamilies, name, &Family::name);

  int index = 0;
  bool has_index = true;
  if (colon < text.size()) {
    const auto [end, error] = std::from_chars(text.begin() + colon + 1, text.end(), index);
    has_index = error == std::errc() && end == text.end();
  }
  if (family == kFamilies.end() || !has_index) {
    fail("'{}' is not a device; use {}, with an optional :index", text, family_names());
  }
  return {family->kind, index};
}

}  // namespace

Backend& backend_of(Device device) { return find_or_fail(device.kind(), device.index()); }

bool has_addresses(Device device) { return family_of(device.kind()).has_addresses; }

Location locate(void* base, Device device) {
  const Family& family = family_of(device.kind());
  if (family.locate != nullptr) return family.locate(base);
  return {.start = reinterpret_cast<std::uintptr_t>(base)};
}

Copier& copier_of(Device device) { return family_of(device.kind()).find_copier(device.index()); }

Device::Device(DeviceKind kind, int index) try : kind_(kind), index_(index) {
  find_or_fail(kind, index);
} catch (...) {
  rethrow_as_error();
}

Device::Device(std::string_view name) try : Device(parse_device(name)) {
} catch (...) {
  rethrow_as_error();
}

std::string Device::name() const {
  return kind_ == DeviceKind::kCpu ? "cpu" : fmt::format("{}:{}", family_of(kind_).name, index_);
}

std::string Device::description() const try {
  return backend_of(*this).description();
} catch (...) {
  rethrow_as_error();
}

std::vector<Device> devices() try {
  std::vector<Device> found;
  for (const Family& family : kFamilies) {
    for (int index = 0; family.find != nullptr && family.find(index) != nullptr; ++index) {
      found.emplace_back(family.kind, index);
    }
  }
  std::ranges::stable_partition(found,
                                [](Device device) { return backend_of(device).is_accelerator(); });
  return found;
} catch (...) {
  rethrow_as_error();
}

void synchronize(Device device, Stream stream) try {
  backend_of(device).synchronize(stream);
} catch (...) {
  rethrow_as_error();
}

Device opencl_device([[maybe_unused]] _cl_context* context,
                     [[maybe_unused]] _cl_device_id* device) try {
#ifdef SUBTILE_WITH_OPENCL
  return {DeviceKind::kOpenCl, opencl::adopt_context(context, device)};
#else
  fail("this build has no opencl back end");
#endif
} catch (...) {
  rethrow_as_error();
}

OpenClHandles opencl_handles(Device device) try {
#ifdef SUBTILE_WITH_OPENCL
  if (device.kind() == DeviceKind::kOpenCl) return opencl::handles_of(device.index());
#endif
  fail("{} is not an OpenCL device", device.name());
} catch (...) {
  rethrow_as_error();
}

}  // namespace subtile
