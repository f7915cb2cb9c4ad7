#pragma once

// What the files of `subtile._core` share. Each must see the same casters of standard types.

#include <nanobind/nanobind.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

#include <cstdint>
#include <optional>
#include <string>
#include <tuple>
#include <vector>

#include <subtile/subtile.hpp>

#include "capsules.hpp"
#include "gil.hpp"

namespace subtile::python {

namespace nb = nanobind;
using nb::literals::operator""_a;
using Name = const std::string&;
using Unlocked = nb::call_guard<ReleasedGil>;

inline Stream stream_of(std::uintptr_t handle) { return {reinterpret_cast<void*>(handle)}; }

inline nb::tuple tuple_of(const Extents& extents) { return nb::tuple(nb::cast(extents)); }

/// A file's text can hold any bytes, so it is decoded as `os.fsdecode` would.
inline nb::object text_of(Name bytes) {
  return nb::bytes(bytes.data(), bytes.size()).attr("decode")("utf-8", "surrogateescape");
}

inline std::string bytes_of(const nb::bytes& bytes) { return {bytes.c_str(), bytes.size()}; }

/// Takes a `Tensor` or a capsule.
inline Tensor tensor_of(nb::handle object) {
  return nb::isinstance<Tensor>(object) ? nb::cast<Tensor>(object) : from_capsule(object);
}

inline std::optional<Tensor> optional_tensor(nb::handle object) {
  if (object.is_none()) return std::nullopt;
  return tensor_of(object);
}

/// The properties that `Tensor` and `Weights` have in common.
template <class Class>
nb::class_<Class> bind_values(nb::class_<Class> bound) {
  return bound.def_prop_ro("shape", [](const Class& self) { return tuple_of(self.shape()); })
      .def_prop_ro("format", [](const Class& self) { return self.format().name(); })
      .def_prop_ro("device", [](const Class& self) { return self.device().name(); })
      .def_prop_ro("bytes", &Class::bytes);
}

void bind_tensors(nb::module_& module);
void bind_weights(nb::module_& module);
void bind_products(nb::module_& module);
void bind_files(nb::module_& module);

}  // namespace subtile::python
