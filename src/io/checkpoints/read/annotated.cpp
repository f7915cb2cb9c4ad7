#include "io/checkpoints/read/annotated.hpp"

#include "base/fail.hpp"
#include "io/checkpoints/read/assemble.hpp"
#include "io/text.hpp"
#include "runtime/tensor.hpp"

namespace subtile::io {
namespace {

constexpr std::string_view kVersionKey = "subtile.version";
constexpr std::string_view kVersion = "1";

std::string part_suffix(std::size_t part) { return part == 0 ? "" : fmt::format(".part{}", part); }

}  // namespace

void check_annotation_version(const TextMetadata& metadata) {
  for (const auto& [key, value] : metadata) {
    if (key == kVersionKey && value != kVersion) {
      fail("its {} is {}, and this subtile reads only {}", kVersionKey, quote(value), kVersion);
    }
  }
}

Tensor read_annotated(Layer& layer, std::string_view annotation) {
  std::vector<Region> parts = {layer.take(part_suffix(0)).data};
  const Json description = Json::parse(annotation);
  const Format format(description["format"].string());
  const Extents shape = description["shape"].counts("its shape");
  const std::size_t count = part_bytes(shape, format).size();
  while (parts.size() < count) parts.push_back(layer.take(part_suffix(parts.size())).data);
  return stored_tensor(shape, format, std::move(parts));
}

std::vector<PlannedArray> plan_arrays(const PlannedTensor& tensor, TextMetadata& metadata) {
  const auto& [name, shape, format] = tensor;
  // safetensors has 4- and 6-bit floats, but only where they end with a byte.
  const int bits = format.codec().traits().element_bits;
  const bool is_plain = is_safetensors_type(format.name()) && element_count(shape) * bits % 8 == 0;
  const PlannedArray plain{name, format.name(), shape};
  // A description keeps a plain array from being taken for a part of a quantised layer.
  if (is_plain && !could_start_layer(name, format.name(), shape)) return {plain};
  if (metadata.empty() || !metadata.back().first.starts_with(kTensorAnnotationPrefix)) {
    metadata.emplace_back(kVersionKey, kVersion);
  }
  metadata.emplace_back(
      std::string(kTensorAnnotationPrefix) + name,
      JsonObject().add_string("format", format.name()).add("shape", describe(shape)).text());
  if (is_plain) return {plain};
  std::vector<PlannedArray> arrays;
  for (const std::int64_t bytes : part_bytes(shape, format)) {
    arrays.push_back({name + part_suffix(arrays.size()), "u8", {bytes}});
  }
  return arrays;
}

}  // namespace subtile::io
