#include "ops/public_calls.hpp"

#include <filesystem>
#include <optional>

#include <subtile/subtile.hpp>

#include "ops/inputs.hpp"
#include "runtime/tensor.hpp"

namespace subtile::testing {
namespace {

using enum Pace;

std::string text_of(const std::string& text) { return text; }
std::string text_of(double number) { return std::to_string(number); }

std::string text_of(const Tensor& tensor) {
  const std::vector<float> values = values_of(tensor);
  return describe(tensor.shape()) +
         std::string(reinterpret_cast<const char*>(values.data()), values.size() * sizeof(float));
}

std::string text_of(const Weights& weights) { return text_of(dequantize(weights)); }

std::string text_of(const Model& model) {
  std::string text;
  for (const TensorInfo& info : model.tensors()) {
    text += info.name + info.format + (info.problem.empty() ? text_of(model[info.name]) : "?");
  }
  return text + std::to_string(model.metadata().size());
}

/// A file that a call wrote.
struct Written {
  const std::string* path;
};

std::string text_of(Written file) { return text_of(load(*file.path)); }

/// A copy for a parameter that is taken by value, whose allocation is not the library's.
template <class Value>
Value own(const Value& value) {
  const OwnAllocations scope;
  return value;
}

class List {
 public:
  template <class Call>
  void add(std::string name, Pace pace, Call call) {
    calls.push_back({std::move(name), pace, [call](Shortage shortage) {
                       std::optional<decltype(call())> result;
                       run_short(shortage, [&] { result = call(); });
                       return [result] { return text_of(*result); };
                     }});
  }

  /// For a call that allocates only to word its refusal.
  template <class Call>
  void add_refused(std::string name, const Call& call) {
    add(std::move(name), kSlow, [call] {
      try {
        call();
      } catch (const Error& error) {
        if (std::string_view(error.what()).ends_with("out of memory")) throw;
        const OwnAllocations scope;
        return std::string(error.what());
      }
      return std::string("not refused");
    });
  }

  std::vector<PublicCall> calls;
};

void add_names(List& list, Device device) {
  list.add("devices", kQuick, [] { return double(devices().size()); });
  list.add("Device::description", kSlow, [=] { return double(device.description().empty()); });
  list.add("formats", kSlow, [] { return double(formats().size()); });
  list.add("Format", kQuick, [] { return double(Format("uint3g64-bf16-gidx").block_size()); });
  list.add("printable", kQuick, [] { return printable("a name that is long and has a \x1b"); });
  list.add_refused("Device of a bad name", [] { Device("a device that is not there"); });
  list.add_refused("Device of a bad index", [] { Device(DeviceKind::kCpu, 9); });
  list.add_refused("set_threads", [] { set_threads(-1); });
  list.add_refused("opencl_handles", [] { opencl_handles(Device()); });
}

void add_tensors(List& list, Device device) {
  const Extents shape{8, 64};
  const Extents longer{2, 8, 64};
  const Extents flat{512};
  const Extents strides{1, 8};
  const std::vector<int> order{1, 0};
  const Tensor host = random(shape, "f32");
  const Tensor source = to(host, device);
  const Tensor permuted = source.permute(order);
  const Tensor target = empty(permuted.shape(), "f16", device);
  const Tensor blocks = quantize(source, "q4_0");
  list.add("empty", kQuick, [=] { return double(empty(own(shape), "nf4", device).bytes()); });
  list.add("view", kQuick, [=] { return view(host.data(), own(shape), "f32"); });
  list.add("view of a rectangle", kQuick, [=] { return view(source, {.region = {3, 2, 2}}); });
  list.add("Tensor::strides", kQuick, [=] { return double(permuted.strides().back()); });
  list.add("Tensor::operator[]", kQuick, [=] { return blocks[3]; });
  list.add("Tensor::slice", kQuick, [=] { return source.slice(1, 60, 2, -3); });
  list.add("Tensor::permute", kQuick, [=] { return source.permute(order); });
  list.add("Tensor::reshape", kQuick, [=] { return source.reshape(own(flat)); });
  list.add("Tensor::broadcast", kQuick, [=] { return source.broadcast(own(longer)); });
  list.add("Tensor::strided", kQuick, [=] { return source.strided(own(shape), own(strides)); });
  list.add_refused("Tensor::data", [=] { permuted.data(); });
  list.add("fill", kQuick, [=] { return fill(target, 3), target; });
  list.add("copy", kQuick, [=] { return copy(target, permuted), target; });
  list.add("explain of a copy", kQuick, [=] { return explain(target, permuted); });
  list.add("to the device", kQuick, [=] { return to(host, device); });
  list.add("to the host", kQuick, [=] { return to(permuted.slice(0, 0, 64, 2), Device()); });
  list.add("dense", kQuick, [=] { return dense(source.slice(1, 0, 64, 2)); });
  list.add("quantize", kQuick, [=] { return quantize(source, "q4_0"); });
  list.add("dequantize", kQuick, [=] { return dequantize(blocks); });
  list.add("random", kQuick, [=] { return random(own(shape), "gptq4g32"); });
  list.add("to_string", kSlow, [=] { return to_string(blocks[1].slice(0, 0, 64)); });
  list.add("DLPack", kQuick, [=] {
    DLManagedTensorVersioned* const managed = to_dlpack(permuted);
    try {
      return from_dlpack(managed);
    } catch (const Error&) {
      const OwnAllocations scope;
      from_dlpack(managed);  // It is still the caller's, and this ends it.
      throw;
    }
  });
  list.add("copy_seconds", kTimed, [=] { return double(copy_seconds(target, permuted) > 0); });
  if (device != Device()) return;
  // Enough rows for the pool's threads to take some.
  const Tensor large = random({512, 256}, "int4g32");
  list.add("quantize in row chunks", kSlow, [=] { return quantize(large, "uint8g48"); });
}

void add_products(List& list, Device device) {
  const Tensor source = random({72, 256}, "int4g128");
  const Tensor moved = to(source, device);
  const Tensor gathered = random({72, 256}, "gptq4g128-gidx");
  const Weights weights = prepare(source, device);
  const Weights reloaded = weights.clone();
  const std::vector<Weights> parts = {weights, weights, prepare(random({8, 256}, "q4_0"), device)};
  const Weights joined = join(parts);
  const Weights stack = prepare(random({3, 24, 256}, "int4g128"), device);
  const Tensor x = to(random({3, 256}, "f16"), device);
  const Tensor strided = to(random({3, 512}, "f32"), device).slice(1, 0, 512, 2);
  const Tensor y = matmul(x, weights);
  const Tensor gradient = matmul(x, joined);
  const Tensor experts = empty({3, 2}, "i32", device);
  fill(experts, 1);
  const Weights grouped = group(parts);
  const Tensor storage = empty({prepared_bytes(source, device)}, "u8", device);
  const Tensor rows = empty({3, 2, 256}, "f16", device);
  const Tensor routing = to(random({3, 2}, "f32"), device);
  const Tensor residual = to(random({3, 24}, "f32"), device);
  const Reference reference(x, source);

  list.add("prepare", kSlow, [=] { return prepare(source, device); });
  list.add("prepare on the device", kSlow, [=] { return prepare(moved); });
  list.add("prepare a shard", kSlow, [=] { return prepare(source, device, Shard{1, 130, 200}); });
  if (device.kind() != DeviceKind::kOpenCl) {
    list.add("prepare with act-order", kSlow, [=] { return prepare(gathered, device); });
  }
  list.add("prepared_bytes", kQuick, [=] { return double(prepared_bytes(source, device)); });
  list.add("prepared_bytes of a shape", kQuick,
           [=] { return double(prepared_bytes(source.shape(), source.format(), device)); });
  list.add("prepare into storage", kSlow, [=] { return prepare(source, storage); });
  list.add("Weights::clone", kQuick, [=] { return joined.clone(); });
  list.add("Weights::slice", kSlow, [=] { return joined.slice(0, 140, 150); });
  list.add("Weights::reload", kSlow, [=] { return reloaded.reload(source), reloaded; });
  list.add_refused("Weights::reload of others", [=] { reloaded.reload(stack); });
  list.add("join", kSlow, [=] { return join(parts); });
  list.add("group", kQuick, [=] { return group(parts); });
  list.add("gather_rows", kQuick, [=] { return gather_rows(grouped, experts, rows), rows; });
  list.add("dequantize weights", kQuick, [=] { return dequantize(stack); });
  list.add("matmul", kQuick, [=] { return matmul(x, weights); });
  list.add("matmul into y", kQuick, [=] { return matmul(x, weights, y), y; });
  list.add_refused("matmul into a bad y", [=] { matmul(x, weights, x); });
  list.add("matmul of a view", kQuick,
           [=] { return matmul(strided, weights, {.activations = Activations::kInt8}); });
  list.add("matmul of experts", kQuick,
           [=] { return matmul(x, stack, {.gate = Gate::kSilu, .experts = experts}); });
  list.add("matmul of a group", kQuick, [=] { return matmul(x, grouped); });
  list.add("matmul with routing weights", kQuick, [=] {
    return matmul(x, stack, {.experts = experts, .routing_weights = routing, .residual = residual});
  });
  const Weights down = prepare(random({3, 8, 12}, "f16"), device);
  list.add("moe", kQuick, [=] { return moe(x, stack, down, experts, routing); });
  list.add_refused("moe_workspace_bytes",
                   [=] { moe_workspace_bytes(x, stack, stack, experts, routing); });
  list.add("matmul transposed", kQuick,
           [=] { return matmul(gradient, joined, {.transposed = true}); });
  list.add_refused("workspace_bytes", [=] { workspace_bytes(y, weights); });
  list.add("explain", kQuick, [=] { return explain(x, weights).kernel; });
  list.add("Reference", kSlow, [=] { return Reference(x, source).check(y).error; });
  list.add("Reference::check", kQuick, [=] { return reference.check(y).error; });

  const std::vector<Weights> tiny = {prepare(random({1, 128}, "int4g128"), device)};
  const Benchmark benchmark(tiny);
  const Tensor tiny_x = dense(x.slice(1, 0, 128));
  const Tensor tiny_y = matmul(tiny_x, tiny.front());
  list.add("Benchmark", kTimed, [=] { return double(Benchmark(own(tiny)).is_cold()); });
  list.add("Benchmark::seconds", kTimed,
           [=] { return double(benchmark.seconds(tiny_x, tiny_y) > 0); });
  list.add("measure_limits", kTimed,
           [=] { return double(measure_limits(device, "f32").operations_per_second > 0); });
}

void add_files(List& list, Device device, const std::string& folder) {
  const Tensor plain = to(random({8, 64}, "f16"), device);
  const std::string name = "model.layers.0.mlp.up_proj.weight";
  const std::vector<NamedTensor> tensors = {{name, quantize(plain, "q4_0")}, {"norm", plain[0]}};
  const std::string array = folder + "/array.npy";
  list.add("save an array", kSlow, [=] { return save(array, plain), Written{&array}; });
  if (device != Device()) return;

  save(array, plain);
  list.add("load an array", kSlow, [=] { return load(array).only_tensor(); });
  for (const std::string& path : {folder + "/model.gguf", folder + "/model.safetensors"}) {
    save(path, tensors);
    list.add("save " + path, kSlow, [=] { return save(path, tensors), Written{&path}; });
    list.add("load " + path, kSlow, [=] { return load(path); });
  }
  const Model model = load(folder + "/model.gguf");
  const ConvertOptions options{.format = "uint4g32"};
  const std::string layers = folder + "/layers";
  convert(model, layers, options);
  const Model configured = load(layers);
  for (const std::string& path : {layers, layers + "/model.safetensors"}) {
    list.add("load " + path, kSlow, [=] { return load(path); });
  }
  list.add("Model::operator[]", kQuick, [=] { return model[name]; });
  list.add("Model::contains", kQuick, [=] { return double(model.contains(name)); });
  list.add("Model::metadata", kQuick, [=] { return double(configured.metadata().size()); });
  list.add_refused("Model::info", [=] { model.info("up_proj"); });
  list.add_refused("Model::only_tensor", [=] { model.only_tensor(); });
  const std::string output = folder + "/converted";
  list.add("convert", kSlow, [=] {
    {
      const OwnAllocations scope;
      std::filesystem::remove_all(output);
    }
    return convert(configured, output, options), Written{&output};
  });
}

}  // namespace

std::vector<PublicCall> public_calls(Device device, const std::string& folder) {
  List list;
  add_names(list, device);
  add_tensors(list, device);
  add_products(list, device);
  add_files(list, device, folder);
  return list.calls;
}

}  // namespace subtile::testing
