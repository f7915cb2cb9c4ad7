// `subtile._core`: the library's calls on its own types. Devices and formats are their names. The
// package's Python files add other libraries' arrays and streams.

#include "bindings.hpp"
#include "openmp.hpp"

namespace subtile::python {
namespace {

void bind_machine(nb::module_& module) {
  module.def(
      "devices",
      [] {
        std::vector<std::string> names;
        for (const Device& device : devices()) names.push_back(device.name());
        return names;
      },
      Unlocked());
  module.def("device_name", [](Name device) { return Device(device).name(); }, Unlocked());
  module.def("formats", [] {
    std::vector<std::string> names;
    for (const Format& format : formats()) names.push_back(format.name());
    return names;
  });
  module.def(
      "synchronize",
      [](Name device, std::uintptr_t stream) { synchronize(device, stream_of(stream)); },
      Unlocked());
  module.def("threads", threads);
  module.def("set_threads", [](int count) {
    set_threads(count);
    set_executor(nullptr);
  });
  module.def("use_openmp_of", [](const nb::bytes& path) { return use_openmp_of(bytes_of(path)); });
}

void bind(nb::module_& module) {
  // A model that lives until the interpreter ends is no leak.
  nb::set_leak_warnings(false);
  ReleasedGil::await_calls_at_exit();
  module.attr("version") = std::string(version());
  const nb::exception<Error> error(module, "Error", PyExc_RuntimeError);
  bind_tensors(module);
  bind_weights(module);
  bind_products(module);
  bind_files(module);
  bind_machine(module);
}

}  // namespace
}  // namespace subtile::python

NB_MODULE(_core, module) { subtile::python::bind(module); }
