// `Tensor`, its views and its export through DLPack, and the calls that make or copy one.

#include "bindings.hpp"

namespace subtile::python {
namespace {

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

}  // namespace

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

}  // namespace subtile::python
