// How a folder for bitsandbytes spells NF4.

#include <algorithm>
#include <bit>

#include <fmt/core.h>

#include "formats/safetensors/layouts.hpp"
#include "io/checkpoints/write/plain_layers.hpp"
#include "io/checkpoints/write/plan.hpp"
#include "runtime/tensor.hpp"

namespace subtile::io {
namespace {

std::string bitsandbytes_objection(const PlannedTensor& tensor) {
  constexpr std::int64_t kSmallestBlock = 32;
  if (is_safetensors_type(tensor.format.name())) return {};
  if (!is_layer_weight(tensor)) return "bitsandbytes packs only matrices named <layer>.weight";
  const BitsAndBytesLayout* layout = bitsandbytes_layout(tensor.format.codec());
  if (layout == nullptr || !layout->is_nf4 || layout->is_nested)
    return "a bitsandbytes folder is not written with " + tensor.format.name();
  if (layout->block < kSmallestBlock || !std::has_single_bit<std::uint64_t>(layout->block))
    return fmt::format("bitsandbytes' blocks are powers of two from {}", kSmallestBlock);
  // The layout allows it, but release 0.50 decodes such a matrix wrongly on AVX-512, even its own.
  if (tensor.shape[1] % layout->block != 0)
    return fmt::format("{} columns are no whole number of blocks", tensor.shape[1]);
  return {};
}

// `dtype` is what the package decodes to, and only f32 keeps the values.
std::string quant_state(const PlannedTensor& tensor) {
  return JsonObject()
      .add_string("quant_type", "nf4")
      .add("blocksize", std::to_string(bitsandbytes_layout(tensor.format.codec())->block))
      .add_string("dtype", "float32")
      .add("shape", describe(tensor.shape))
      .text();
}

std::vector<PlannedArray> bitsandbytes_arrays(const PlannedTensor& tensor) {
  constexpr std::int64_t kFloatBytes = sizeof(float);
  const auto& [name, shape, format] = tensor;
  if (!format.is_quantized()) return {{name, format.name(), shape}};
  const std::vector<std::int64_t> bytes = part_bytes(shape, format);
  return {{name, "u8", {bytes[0], 1}},
          {name + ".absmax", "f32", {bytes[1] / kFloatBytes}},
          {name + ".quant_map", "f32", {bytes[2] / kFloatBytes}},
          {name + ".quant_state.bitsandbytes__nf4", "u8", {std::ssize(quant_state(tensor))}}};
}

std::optional<JsonObject> bitsandbytes_config(const std::vector<PlannedTensor>& tensors) {
  if (std::ranges::none_of(tensors, &Format::is_quantized, &PlannedTensor::format)) return {};
  return JsonObject()
      .add_string("quant_method", "bitsandbytes")
      .add("load_in_4bit", "true")
      .add_string("bnb_4bit_quant_type", "nf4")
      .add("llm_int8_skip_modules", json_list(plain_layers(tensors, "")));
}

}  // namespace

const FolderPlan kBitsAndBytesPlan = {bitsandbytes_objection, bitsandbytes_arrays, quant_state,
                                      bitsandbytes_config};

}  // namespace subtile::io
