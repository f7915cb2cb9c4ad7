// `subtile._core`: the library's calls on its own types. Devices and formats are their names. The
// package's Python files add other libraries' arrays and streams.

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
#include "openmp.hpp"

namespace subtile::python {
namespace {

namespace nb = nanobind;
using namespace nb::literals;
using Name = const std::string&;
using Unlocked = nb::call_guard<ReleasedGil>;

Stream stream_of(std::uintptr_t handle) { return {reinterpret_cast<void*>(handle)}; }

nb::tuple tuple_of(const Extents& extents) { return nb::tuple(nb::cast(extents)); }

/// A file's text can hold any bytes, so it is decoded as `os.fsdecode` would.
nb::object text_of(Name bytes) {
  return nb::bytes(bytes.data(), bytes.size()).attr("decode")("utf-8", "surrogateescape");
}

std::string bytes_of(const nb::bytes& bytes) { return {bytes.c_str(), bytes.size()}; }

/// Takes a `Tensor` or a capsule.
Tensor tensor_of(nb::handle object) {
  return nb::isinstance<Tensor>(object) ? nb::cast<Tensor>(object) : from_capsule(object);
}

std::optional<Tensor> optional_tensor(nb::handle object) {
  if (object.is_none()) return std::nullopt;
  return tensor_of(object);
}

/// Indexes as NumPy does with integers and slices.
Tensor select(Tensor tensor, nb::handle key) {
  const auto keys =
      nb::isinstance<nb::tuple>(key) ? nb::borrow<nb::tuple>(key) : nb::make_tuple(key);
  if (keys.size() > tensor.shape().size()) throw nb::index_error("more indices than dimensions");
  int dimension = 0;
  for (const nb::handle each : keys) {
    Extents shape = tensor.shape();
    const std::int64_t extent = shape[dimension];
    if (nb::isinstance<nb::slice>(each)) {
      const auto [start, stop, step, count] = nb::borrow<nb::slice>(each).compute(extent);
      tensor =
          count == 0 ? tensor.slice(dimension, 0, 0) : tensor.slice(dimension, start, stop, step);
      ++dimension;
      continue;
    }
    std::int64_t index = 0;
    if (!nb::try_cast(each, index)) throw nb::type_error("an index must be an integer or a slice");
    if (index < -extent || index >= extent) {
      const std::string message =
          "index " + std::to_string(index) + " is outside an extent of " + std::to_string(extent);
      throw nb::index_error(message.c_str());
    }
    if (index < 0) index += extent;
    shape.erase(shape.begin() + dimension);
    tensor =
        dimension == 0 ? tensor[index] : tensor.slice(dimension, index, index + 1).reshape(shape);
  }
  return tensor;
}

using Pair = std::tuple<int, int>;

Pair dlpack_device(const Tensor& tensor) {
  return {static_cast<int>(tensor.device().kind()), tensor.device().index()};
}

nb::object export_tensor(Tensor tensor, std::optional<std::intptr_t> stream,
                         std::optional<Pair> max_version, std::optional<Pair> device,
                         std::optional<bool> wants_copy) try {
  const bool moves = device && *device != dlpack_device(tensor);
  if (moves && (*device != Pair(1, 0) || !wants_copy.value_or(true))) {
    throw nb::buffer_error("a tensor is exported on its own device, or as a copy on the CPU");
  }
  // PyTorch ignores the read-only flag, and no other library would notice that a file has changed
  // under a view of it. So read-only memory is lent only to a caller who forbids a copy.
  const bool is_protected = !moves && !wants_copy && tensor.device() == Device() &&
                            !tensor.format().is_quantized() && is_read_only(tensor);
  const bool is_copy = moves || wants_copy.value_or(is_protected);
  if (is_copy && !tensor.format().is_quantized()) {
    const ReleasedGil unlocked;
    const Tensor source = tensor;
    tensor = empty(source.shape(), source.format(), moves ? Device() : source.device());
    copy(tensor, source);
  }
  // Our work is on CUDA's default stream, which DLPack calls 1. With -1 the caller does the
  // waiting, but cannot know of a copy.
  const DeviceKind kind = tensor.device().kind();
  if (kind != DeviceKind::kCuda || (stream.value_or(1) != 1 && (stream != -1 || is_copy))) {
    const ReleasedGil unlocked;
    synchronize(tensor.device());
  }
  return to_capsule(tensor, max_version && std::get<0>(*max_version) >= 1,
                    (is_copy ? kIsCopied : 0) | (is_protected ? kReadOnly : 0));
} catch (const Error& error) {
  throw nb::buffer_error(error.what());  // The protocol's way to refuse.
}

Tensor view_bytes(const Tensor& buffer, const Extents& shape, Name format) {
  if (is_read_only(buffer)) throw Error("`view` needs writable memory; pass a copy of the array");
  Tensor result =
      view(buffer.data(), shape, format, buffer.device(), std::make_shared<Tensor>(buffer));
  if (result.bytes() != buffer.bytes()) {
    throw Error(format + " of this shape takes " + std::to_string(result.bytes()) +
                " bytes, but the array has " + std::to_string(buffer.bytes()));
  }
  return result;
}

Tensor take_rows(const Tensor& tensor, const std::vector<std::int64_t>& rows) {
  Extents shape = tensor.shape();
  shape.at(0) = std::ssize(rows);
  Tensor result = empty(shape, tensor.format(), tensor.device());
  for (std::int64_t row = 0; row < shape[0]; ++row) {
    copy(result.slice(0, row, row + 1), tensor.slice(0, rows[row], rows[row] + 1));
  }
  return result;
}

template <class Class>
nb::class_<Class> bind_values(nb::class_<Class> bound) {
  return bound.def_prop_ro("shape", [](const Class& self) { return tuple_of(self.shape()); })
      .def_prop_ro("format", [](const Class& self) { return self.format().name(); })
      .def_prop_ro("device", [](const Class& self) { return self.device().name(); })
      .def_prop_ro("bytes", &Class::bytes);
}

void bind_tensors(nb::module_& module) {
  bind_values(nb::class_<Tensor>(module, "Tensor", nb::dynamic_attr()))
      .def_prop_ro("strides", [](const Tensor& self) { return tuple_of(self.strides()); })
      .def_prop_ro("size", &Tensor::size)
      .def_prop_ro("is_dense", &Tensor::is_dense)
      .def_prop_ro("is_quantized", [](const Tensor& self) { return self.format().is_quantized(); })
      .def("permute", &Tensor::permute, "order"_a)
      .def("reshape", &Tensor::reshape, "shape"_a)
      .def("broadcast", &Tensor::broadcast, "shape"_a)
      .def("__getitem__", select)
      .def(
          "_show", [](const Tensor& self) { return to_string(self); }, Unlocked())
      .def("__dlpack_device__", dlpack_device)
      .def("_export", export_tensor, "stream"_a.none(), "max_version"_a.none(),
           "dl_device"_a.none(), "copy"_a.none());

  module.def("from_capsule", from_capsule);
  module.def("view", view_bytes);
  module.def("take_rows", take_rows, Unlocked());
  module.def("block_size", [](Name format) { return Format(format).block_size(); });
  module.def(
      "empty",
      [](const Extents& shape, Name format, Name device) { return empty(shape, format, device); },
      Unlocked());
  module.def(
      "random",
      [](const Extents& shape, Name format, std::uint64_t seed) {
        return random(shape, format, seed);
      },
      Unlocked());
  module.def(
      "copy",
      [](const Tensor& target, const Tensor& source, std::uintptr_t stream) {
        copy(target, source, stream_of(stream));
      },
      Unlocked());
  module.def(
      "to", [](const Tensor& tensor, Name device) { return to(tensor, device); }, Unlocked());
  module.def("dense", [](const Tensor& tensor) { return dense(tensor); }, Unlocked());
  module.def(
      "quantize",
      [](const Tensor& tensor, Name format, const std::optional<Tensor>& importance,
         const std::optional<Tensor>& covariance) {
        return quantize(tensor, format, {importance, covariance});
      },
      "tensor"_a, "format"_a, "importance"_a.none(), "covariance"_a.none(), Unlocked());
  module.def(
      "dequantize", [](const Tensor& tensor, Name format) { return dequantize(tensor, format); },
      Unlocked());
}

template <class Source>
void reload(const Weights& weights, const Source& source, std::uintptr_t stream) {
  weights.reload(source, stream_of(stream));
}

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

Activations activations_named(Name name) {
  if (name == "exact") return Activations::kExact;
  if (name == "int8") return Activations::kInt8;
  if (name == "fp8") return Activations::kFp8;
  throw Error("activations are '" + printable(name) + "', but must be exact, int8 or fp8");
}

Gate gate_named(const std::optional<std::string>& name) {
  if (!name) return Gate::kNone;
  if (name == "silu") return Gate::kSilu;
  if (name == "gelu") return Gate::kGelu;
  if (name == "gelu_tanh") return Gate::kGeluTanh;
  throw Error("the gate is '" + printable(*name) + "', but must be silu, gelu, gelu_tanh or None");
}

MatmulOptions with_operands(MatmulOptions options, nb::handle bias, nb::handle experts,
                            nb::handle routing_weights, nb::handle residual) {
  options.bias = optional_tensor(bias);
  options.experts = optional_tensor(experts);
  options.routing_weights = optional_tensor(routing_weights);
  options.residual = optional_tensor(residual);
  return options;
}

/// `given` is None, an array, or a function of a size and a device's index, which is called if
/// `count_bytes` says that a workspace is needed.
template <class CountBytes>
std::optional<Tensor> find_workspace(nb::handle given, Device device,
                                     const CountBytes& count_bytes) {
  if (PyCallable_Check(given.ptr()) == 0) return optional_tensor(given);
  const std::int64_t bytes = count_bytes();
  if (bytes == 0) return std::nullopt;
  return tensor_of(given(bytes, device.index()));
}

void multiply(nb::handle x, const Weights& weights, nb::handle y, const MatmulOptions& settings,
              nb::handle bias, nb::handle experts, nb::handle workspace, std::uintptr_t stream,
              nb::handle routing_weights, nb::handle residual) {
  const Tensor input = tensor_of(x);
  const Tensor output = tensor_of(y);
  MatmulOptions options = with_operands(settings, bias, experts, routing_weights, residual);
  options.stream = stream_of(stream);
  options.workspace = find_workspace(workspace, weights.device(),
                                     [&] { return workspace_bytes(input, weights, options); });
  const ReleasedGil unlocked;
  matmul(input, weights, output, options);
}

MoeOptions moe_options(const MatmulOptions& settings, nb::handle gate_up_bias, nb::handle down_bias,
                       nb::handle residual) {
  return {.activations = settings.activations,
          .gate = settings.gate,
          .gate_up_bias = optional_tensor(gate_up_bias),
          .down_bias = optional_tensor(down_bias),
          .residual = optional_tensor(residual),
          .batch_invariant = settings.batch_invariant,
          .overlap = settings.overlap};
}

void run_moe(nb::handle x, const Weights& gate_up, const Weights& down, nb::handle experts,
             nb::handle routing_weights, nb::handle y, const MatmulOptions& settings,
             nb::handle gate_up_bias, nb::handle down_bias, nb::handle residual,
             nb::handle workspace, std::uintptr_t stream) {
  const Tensor input = tensor_of(x);
  const Tensor indices = tensor_of(experts);
  const Tensor routing = tensor_of(routing_weights);
  const Tensor output = tensor_of(y);
  MoeOptions options = moe_options(settings, gate_up_bias, down_bias, residual);
  options.stream = stream_of(stream);
  options.workspace = find_workspace(workspace, gate_up.device(), [&] {
    return moe_workspace_bytes(input, gate_up, down, indices, routing, options);
  });
  const ReleasedGil unlocked;
  moe(input, gate_up, down, indices, routing, output, options);
}

void bind_products(nb::module_& module) {
  nb::class_<MatmulOptions>(module, "Options")
      .def(
          "__init__",
          [](MatmulOptions* self, Name activations, const std::optional<std::string>& gate,
             bool accumulate, bool transposed, bool batch_invariant, bool overlap, Name plan) {
            MatmulOptions options;
            options.activations = activations_named(activations);
            options.gate = gate_named(gate);
            options.accumulate = accumulate;
            options.transposed = transposed;
            options.batch_invariant = batch_invariant;
            options.overlap = overlap;
            options.plan = plan;
            new (self) MatmulOptions(std::move(options));
          },
          "activations"_a = "exact", "gate"_a = nb::none(), "accumulate"_a = false,
          "transposed"_a = false, "batch_invariant"_a = false, "overlap"_a = true, "plan"_a = "");

  module.def("multiply", multiply, "x"_a, "weights"_a, "y"_a, "options"_a, "bias"_a.none(),
             "experts"_a.none(), "workspace"_a.none(), "stream"_a, "routing_weights"_a = nb::none(),
             "residual"_a = nb::none());
  module.def(
      "explain",
      [](const Tensor& x, const Weights& weights, const MatmulOptions& options, nb::handle bias,
         nb::handle experts, nb::handle routing_weights, nb::handle residual) {
        const Explanation result =
            explain(x, weights, with_operands(options, bias, experts, routing_weights, residual));
        return std::tuple(result.kernel, result.plans, result.workspace_bytes);
      },
      "x"_a, "weights"_a, "options"_a, "bias"_a.none(), "experts"_a.none(),
      "routing_weights"_a = nb::none(), "residual"_a = nb::none());
  module.def("moe", run_moe, "x"_a, "gate_up"_a, "down"_a, "experts"_a, "routing_weights"_a, "y"_a,
             "options"_a, "gate_up_bias"_a.none(), "down_bias"_a.none(), "residual"_a.none(),
             "workspace"_a.none(), "stream"_a);
  module.def(
      "moe_workspace_bytes",
      [](const Tensor& x, const Weights& gate_up, const Weights& down, const Tensor& experts,
         const Tensor& routing_weights, const MatmulOptions& options, nb::handle gate_up_bias,
         nb::handle down_bias, nb::handle residual) {
        return moe_workspace_bytes(x, gate_up, down, experts, routing_weights,
                                   moe_options(options, gate_up_bias, down_bias, residual));
      },
      "x"_a, "gate_up"_a, "down"_a, "experts"_a, "routing_weights"_a, "options"_a,
      "gate_up_bias"_a.none(), "down_bias"_a.none(), "residual"_a.none());
}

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
