// `Model`, and loading, saving and converting.

#include "bindings.hpp"

namespace subtile::python {
namespace {

nb::tuple row_of(const ConvertedTensor& tensor) {
  return nb::make_tuple(text_of(tensor.name), tuple_of(tensor.shape), text_of(tensor.source_format),
                        tensor.format, tensor.bytes, tensor.error, text_of(tensor.note));
}

nb::list convert_model(const Model& model, const nb::bytes& path,
                       const std::optional<std::string>& format, Name mixture,
                       const std::vector<nb::bytes>& tensors, bool pure, const nb::bytes& imatrix,
                       bool dry_run, const std::optional<nb::callable>& quantizer,
                       const std::optional<nb::callable>& progress) {
  ConvertOptions options{
      .mixture = mixture, .pure = pure, .imatrix = bytes_of(imatrix), .dry_run = dry_run};
  if (format) options.format = *format;
  for (const nb::bytes& name : tensors) options.tensors.push_back(bytes_of(name));
  if (quantizer) {
    options.quantizer = [&](Name name, const Tensor& source, const Format& wanted) {
      const nb::gil_scoped_acquire locked;
      return nb::cast<Tensor>((*quantizer)(text_of(name), Tensor(source), wanted.name()));
    };
  }
  options.progress = [&](const ConvertedTensor& tensor, std::int64_t done, std::int64_t count) {
    const nb::gil_scoped_acquire locked;
    if (PyErr_CheckSignals() != 0) throw nb::python_error();
    if (progress) (*progress)(row_of(tensor), done, count);
  };
  const std::string output = bytes_of(path);
  std::vector<ConvertedTensor> written;
  {
    const ReleasedGil unlocked;
    written = convert(model, output, options);
  }
  nb::list rows;
  for (const ConvertedTensor& tensor : written) rows.append(row_of(tensor));
  return rows;
}

}  // namespace

void bind_files(nb::module_& module) {
  nb::class_<Model>(module, "Model")
      .def("tensor", [](const Model& self, const nb::bytes& name) { return self[bytes_of(name)]; })
      .def("contains",
           [](const Model& self, const nb::bytes& name) { return self.contains(bytes_of(name)); })
      .def("container", &Model::container)
      .def("only_tensor", &Model::only_tensor)
      .def("problems", &Model::problems)
      .def("is_harmless", [](const Model& self,
                             const nb::bytes& name) { return self.is_harmless(bytes_of(name)); })
      .def("check",
           [](const Model& self, const std::vector<nb::bytes>& unused, const std::string& config) {
             std::vector<std::string> names;
             names.reserve(unused.size());
             for (const nb::bytes& name : unused) names.push_back(bytes_of(name));
             self.check(names, config);
           })
      .def("files",
           [](const Model& self) {
             nb::list paths;
             for (Name path : self.files()) paths.append(nb::bytes(path.data(), path.size()));
             return paths;
           })
      .def("tensors",
           [](const Model& self) {
             nb::list rows;
             for (const TensorInfo& info : self.tensors()) {
               rows.append(nb::make_tuple(text_of(info.name), tuple_of(info.shape),
                                          text_of(info.format), info.bytes, text_of(info.problem)));
             }
             return rows;
           })
      .def("metadata", [](const Model& self) {
        nb::dict entries;
        for (const auto& [key, json] : self.metadata()) entries[text_of(key)] = json;
        return entries;
      });

  module.def("load", [](const nb::bytes& path, int gptq_version) {
    const std::string name = bytes_of(path);
    const ReleasedGil unlocked;
    return load(name, {.gptq_version = gptq_version});
  });
  module.def("mixtures", &mixtures);
  module.def("convert", &convert_model, "model"_a, "path"_a, "format"_a.none(), "mixture"_a,
             "tensors"_a, "pure"_a, "imatrix"_a, "dry_run"_a, "quantizer"_a.none(),
             "progress"_a.none());
  module.def("save", [](const nb::bytes& path, const std::vector<nb::bytes>& names,
                        const std::vector<Tensor>& values) {
    const std::string name = bytes_of(path);
    std::vector<NamedTensor> tensors;
    tensors.reserve(names.size());
    for (const nb::bytes& key : names) {
      tensors.push_back({bytes_of(key), values.at(tensors.size())});
    }
    const ReleasedGil unlocked;
    save(name, tensors);
  });
}

}  // namespace subtile::python
