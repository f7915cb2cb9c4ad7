// `Weights`, and the calls that prepare, combine and read them.

#include "bindings.hpp"

namespace subtile::python {
namespace {

template <class Source>
void reload(const Weights& weights, const Source& source, std::uintptr_t stream) {
  weights.reload(source, stream_of(stream));
}

}  // namespace

void bind_weights(nb::module_& module) {
  bind_values(nb::class_<Weights>(module, "Weights", nb::dynamic_attr()))
      .def("_clone", &Weights::clone, Unlocked())
      .def("_slice", &Weights::slice, Unlocked())
      .def("_reload", reload<Weights>, Unlocked())
      .def("_reload", reload<Tensor>, Unlocked())
      .def("__repr__", [](const Weights& self) {
        return nb::str("<Weights {} {} on {}>")
            .format(self.format().name(), self.shape(), self.device().name());
      });

  module.def(
      "prepare", [](const Tensor& tensor, Name device) { return prepare(tensor, device); },
      Unlocked());
  module.def(
      "prepare_shard",
      [](const Tensor& tensor, Name device, int dimension, std::int64_t start, std::int64_t stop) {
        return prepare(tensor, device, {dimension, start, stop});
      },
      Unlocked());
  module.def(
      "prepared_bytes",
      [](const Tensor& tensor, Name device) { return prepared_bytes(tensor, device); }, Unlocked());
  module.def(
      "prepared_bytes_of_shape",
      [](const Extents& shape, Name format, Name device) {
        return prepared_bytes(shape, format, device);
      },
      Unlocked());
  module.def(
      "prepare_into",
      [](const Tensor& tensor, const Tensor& storage) { return prepare(tensor, storage); },
      Unlocked());
  module.def("group", [](const std::vector<Weights>& parts) { return group(parts); }, Unlocked());
  module.def("gather_rows", [](const Weights& weights, nb::handle indices, nb::handle rows,
                               std::uintptr_t stream) {
    const Tensor source = tensor_of(indices);
    const Tensor target = tensor_of(rows);
    const ReleasedGil unlocked;
    gather_rows(weights, source, target, stream_of(stream));
  });
  module.def("unprepare", unprepare, Unlocked());
  module.def("join", [](const std::vector<Weights>& parts) { return join(parts); }, Unlocked());
  module.def(
      "dequantize_weights",
      [](const Weights& weights, Name format, std::uintptr_t stream) {
        return dequantize(weights, format, stream_of(stream));
      },
      Unlocked());
}

}  // namespace subtile::python
