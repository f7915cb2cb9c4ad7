// How a folder for compressed-tensors spells integers, FP8 and FP4.

#include <algorithm>
#include <map>
#include <set>

#include "base/arithmetic.hpp"
#include "base/fail.hpp"
#include "formats/safetensors/layouts.hpp"
#include "io/checkpoints/write/plain_layers.hpp"
#include "io/checkpoints/write/plan.hpp"
#include "io/input_file.hpp"
#include "runtime/tensor.hpp"

namespace subtile::io {
namespace {

// The first release whose 3-, 5-, 6- and 7-bit codes straddle words, as ours do.
constexpr std::string_view kRelease = "0.18.0";

// One entry of `config_groups`, and the arrays that go with it.
struct Scheme {
  std::string format;
  JsonObject weights;
  /// Named by what follows the layer's name.
  std::vector<PlannedArray> arrays;
};

std::string scale_type(Scales scales) {
  return scales == Scales::kF16 ? "f16" : scales == Scales::kBF16 ? "bf16" : "f32";
}

Scheme start_scheme(std::string format, std::string_view type, int bits, bool is_symmetric) {
  Scheme scheme{std::move(format)};
  scheme.weights.add("num_bits", std::to_string(bits))
      .add_string("type", type)
      .add("symmetric", is_symmetric ? "true" : "false")
      .add("dynamic", "false");
  return scheme;
}

// Describes scales that lie like the rows, and gives their shape. The package takes no short group.
std::optional<Extents> add_strategy(Scheme& scheme, std::int64_t group, const Extents& shape) {
  scheme.weights.add_string("strategy", group == kWholeTensor ? "tensor"
                                        : group == kWholeRow  ? "channel"
                                                              : "group");
  if (group == kWholeTensor) return Extents{1};
  if (group == kWholeRow) return Extents{shape[0], 1};
  if (shape[1] % group != 0) return {};
  scheme.weights.add("group_size", std::to_string(group));
  return Extents{shape[0], shape[1] / group};
}

std::optional<Scheme> integer_scheme(const IntegerLayout& layout, const Extents& shape) {
  Scheme scheme = start_scheme("pack-quantized", "int", layout.bits, !layout.has_zero_points);
  const std::optional<Extents> scales = add_strategy(scheme, layout.group, shape);
  if (!scales || layout.packing != Packing::kRows) return {};
  const auto words_for = [&](std::int64_t count) { return divide_up(count * layout.bits, 32); };
  scheme.arrays = {{".weight_packed", "i32", {shape[0], words_for(shape[1])}},
                   {".weight_scale", scale_type(layout.scales), *scales}};
  if (layout.has_zero_points && layout.group == kWholeTensor) {
    scheme.arrays.push_back({".weight_zero_point", "i8", {1}});
  } else if (layout.has_zero_points) {
    scheme.arrays.push_back({".weight_zero_point", "i32", {words_for(shape[0]), scales->back()}});
  }
  if (layout.has_group_indices) {
    scheme.weights.add_string("actorder", "group");
    scheme.arrays.push_back({".weight_g_idx", "i32", {shape[1]}});
  }
  scheme.arrays.push_back({".weight_shape", "i64", {2}});
  return scheme;
}

std::optional<Scheme> fp8_scheme(const Fp8Layout& layout, const Extents& shape) {
  Scheme scheme = start_scheme("naive-quantized", "float", 8, true);
  std::optional<Extents> scales;
  if (layout.group_rows == 1) {
    scales = add_strategy(scheme, layout.group, shape);
  } else if (layout.group > 0) {
    scheme.weights.add_string("strategy", "block")
        .add("block_structure", describe({layout.group_rows, layout.group}));
    scales = {divide_up(shape[0], layout.group_rows), divide_up(shape[1], layout.group)};
  }
  if (!scales || layout.values != Values::kE4M3 || layout.scales == Scales::kE8M0) return {};
  scheme.arrays = {{".weight", "f8_e4m3", shape},
                   {".weight_scale", scale_type(layout.scales), *scales}};
  return scheme;
}

Scheme fp4_scheme(bool is_nvfp4, const Extents& shape) {
  const int group = is_nvfp4 ? 16 : 32;
  Scheme scheme =
      start_scheme(is_nvfp4 ? "nvfp4-pack-quantized" : "mxfp4-pack-quantized", "float", 4, true);
  scheme.weights.add_string("strategy", is_nvfp4 ? "tensor_group" : "group")
      .add("group_size", std::to_string(group))
      .add_string("scale_dtype", is_nvfp4 ? "torch.float8_e4m3fn" : "torch.uint8");
  scheme.arrays = {{".weight_packed", "u8", {shape[0], shape[1] / 2}},
                   {".weight_scale", is_nvfp4 ? "f8_e4m3" : "u8", {shape[0], shape[1] / group}}};
  if (is_nvfp4) scheme.arrays.push_back({".weight_global_scale", "f32", {1}});
  return scheme;
}

std::optional<Scheme> scheme_of(const PlannedTensor& tensor) {
  const auto& [name, shape, format] = tensor;
  if (!is_layer_weight(tensor)) return {};
  if (const auto* layout = integer_layout(format.codec())) return integer_scheme(*layout, shape);
  if (const auto* layout = fp8_layout(format.codec())) return fp8_scheme(*layout, shape);
  if (format.name() != kNvfp4Compressed && format.name() != kMxfp4Safetensors) return {};
  return fp4_scheme(format.name() == kNvfp4Compressed, shape);
}

std::string compressed_tensors_objection(const PlannedTensor& tensor) {
  if (is_safetensors_type(tensor.format.name()) || scheme_of(tensor)) return {};
  if (!is_layer_weight(tensor))
    return "compressed-tensors packs only matrices named <layer>.weight";
  if (!scheme_of({tensor.name, {0, 0}, tensor.format}))
    return "compressed-tensors has no " + tensor.format.name();
  return fmt::format("{} columns are no whole number of groups", tensor.shape[1]);
}

std::vector<PlannedArray> compressed_tensors_arrays(const PlannedTensor& tensor) {
  std::optional<Scheme> scheme = scheme_of(tensor);
  if (!scheme) return {{tensor.name, tensor.format.name(), tensor.shape}};
  for (PlannedArray& array : scheme->arrays) array.name.insert(0, layer_of(tensor));
  return scheme->arrays;
}

std::string weight_shape(const PlannedTensor& tensor) {
  std::string bytes;
  for (const std::int64_t extent : tensor.shape) bytes += bytes_of_number(extent);
  return bytes;
}

std::optional<JsonObject> compressed_tensors_config(const std::vector<PlannedTensor>& tensors) {
  // The layers of each pair of a format and its settings.
  std::map<std::pair<std::string, std::string>, std::set<std::string>> groups;
  for (const PlannedTensor& tensor : tensors) {
    if (const std::optional<Scheme> scheme = scheme_of(tensor)) {
      groups[{scheme->format, scheme->weights.text()}].insert(layer_of(tensor));
    }
  }
  if (groups.empty()) return {};

  JsonObject config_groups;
  std::set<std::string> formats;
  for (int index = 0; const auto& [settings, layers] : groups) {
    formats.insert(settings.first);
    config_groups.add(
        fmt::format("group_{}", index++),
        JsonObject()
            .add("targets", groups.size() == 1 ? json_list({"Linear"}) : json_list(layers))
            .add_string("format", settings.first)
            .add("weights", settings.second)
            .text());
  }
  return JsonObject()
      .add_string("quant_method", "compressed-tensors")
      .add_string("version", kRelease)
      .add_string("format", formats.size() == 1 ? *formats.begin() : "mixed-precision")
      .add_string("quantization_status", "compressed")
      .add("config_groups", config_groups.text())
      .add("ignore", json_list(plain_layers(tensors, "re:")));
}

}  // namespace

const FolderPlan kCompressedTensorsPlan = {compressed_tensors_objection, compressed_tensors_arrays,
                                           weight_shape, compressed_tensors_config};

}  // namespace subtile::io
