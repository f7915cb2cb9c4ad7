// What ggml calls when it loads the plug-in, and the list of devices that it gets.

#include <ggml-backend-impl.h>

#include <string_view>
#include <vector>

#include "ggml/cpu/backend.hpp"
#include "ggml/cpu/device.hpp"
#include "ggml/guard.hpp"
#include "ggml/version.hpp"
#ifdef SUBTILE_GGML_CUDA
#include "ggml/cuda/devices.hpp"
#endif

namespace subtile::ggml {
namespace {

using Devices = std::vector<ggml_backend_dev_t>;

/// The cards come first, since ggml takes the order for a ranking.
Devices find_devices(ggml_backend_reg_t registry) {
  Devices devices;
#ifdef SUBTILE_GGML_CUDA
  devices = cuda_devices(registry);
#endif
  if (ggml_backend_dev_t device = cpu::find_device(registry)) devices.push_back(device);
  return devices;
}

const Devices& devices_of(ggml_backend_reg_t registry) {
  return *static_cast<const Devices*>(registry->context);
}

void* find_function(ggml_backend_reg_t, const char* name) {
  if (std::string_view(name) != "ggml_backend_set_n_threads") return nullptr;
  return reinterpret_cast<void*>(cpu::set_threads);
}

ggml_backend_reg_t make_registry() {
  if (!matches_host_version()) return nullptr;
  static ggml_backend_reg registry = {
      .api_version = GGML_BACKEND_API_VERSION,
      .iface = {
          .get_name = [](ggml_backend_reg_t) { return "subtile"; },
          .get_device_count = [](ggml_backend_reg_t self) { return devices_of(self).size(); },
          .get_device = [](ggml_backend_reg_t self,
                           size_t index) { return devices_of(self)[index]; },
          .get_proc_address = find_function,
      }};
  static Devices devices = find_devices(&registry);
  registry.context = &devices;
  return &registry;
}

}  // namespace
}  // namespace subtile::ggml

extern "C" [[gnu::visibility("default")]] ggml_backend_reg_t ggml_backend_init() {
  // Some programs load their back ends more than once.
  static ggml_backend_reg* const registry =
      subtile::ggml::guard("load the plug-in", nullptr, subtile::ggml::make_registry);
  return registry;
}
