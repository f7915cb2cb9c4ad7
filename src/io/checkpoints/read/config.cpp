#include "io/checkpoints/read/config.hpp"

#include <algorithm>

#include "base/fail.hpp"
#include "io/checkpoints/read/settings.hpp"
#include "io/limits.hpp"
#include "io/text.hpp"

namespace subtile::io {
namespace {

// Each layer tries every group size, so their number must not grow with the file.
constexpr std::int64_t kMostGroupSizes = 64;

using Keys = Settings::Keys;

void add_scale_shape(QuantizationConfig& config, const Settings& settings) {
  Json block = settings.value({"weight_block_size", "block_structure"});
  if (const Json group = settings.value({"group_size"}); group.is_array()) {
    if (block.is_null()) block = group;  // AutoRound's block FP8.
  } else if (const std::int64_t size = settings.integer({"group_size", "q_group_size"}); size > 0) {
    config.groups.insert(size);
  }
  if (!block.is_null()) {
    std::string text = "[" + block.string() + "]";  // compressed-tensors also takes "128x128".
    std::ranges::replace(text, 'x', ',');
    const Extents tile =
        (block.is_string() ? Json::parse(text) : block).counts("weight_block_size");
    if (tile.size() != 2 || tile[0] == 0 || tile[1] == 0) {
      fail("weight_block_size is {}, not a count of rows and one of columns", quote(block.text()));
    }
    config.blocks.insert(tile);
  }
  check_limit(config.groups.size() + config.blocks.size(), kMostGroupSizes, "group sizes or more");
}

// AutoRound stores integers as GPTQ or AWQ does, and `packing_format` says which. Early releases
// had it in `backend`.
void add_auto_round(QuantizationConfig& config, const Settings& settings) {
  std::string packing = settings.word({"packing_format"});
  if (packing.empty()) packing = settings.word({"backend"});
  if (contains(packing, "awq")) {
    config.method = "awq";
    return;
  }
  config.method = "gptq";
  if (matches_any(packing, "auto_round auto_round:gptqmodel")) {
    config.formats = {"gptq_v2"};
  } else {
    const bool is_v1 = contains(packing, "gptq") || !contains(packing, "auto_round");
    config.formats = {is_v1 ? "gptq" : packing};
  }
}

// MLX lists the layers that differ from the rest by their names, among its settings.
void add_mlx(QuantizationConfig& config, Json object) {
  const auto read = [](Json settings, QuantizationConfig::MlxSettings usual) {
    return QuantizationConfig::MlxSettings{settings["bits"].integer().value_or(usual.bits),
                                           settings["group_size"].integer().value_or(usual.group)};
  };
  config.mlx_default = read(object, config.mlx_default);
  object.for_each_member([&](std::string_view layer, Json own) {
    if (own.is_object()) config.mlx_layers.emplace(layer, read(own, config.mlx_default));
  });
}

void add_config_group(QuantizationConfig& config, Json group) {
  const Settings weights(group["weights"]);
  add_scale_shape(config, weights);
  const std::int64_t bits = weights.integer({"num_bits"});
  if (weights.word({"type"}) == "float" || bits < 1 || bits > 8) return;
  (weights.flag({"symmetric"}, true) ? config.symmetric_bits : config.asymmetric_bits).set(bits);
  group["targets"].for_each_item([&](Json target) {
    config.bits_of_target.emplace(target.string(), bits);
    check_limit(config.bits_of_target.size(), kMostTensorsInFile, "targets or more");
  });
}

}  // namespace

Json quantization_section(Json model_config) {
  const Keys keys = {"quantization_config", "compression_config"};
  const Settings settings(model_config);
  if (const Json mlx = settings.value({"quantization"}); !mlx["group_size"].is_null()) return mlx;
  const Json section = settings.value(keys);
  return section.is_null() ? Settings(model_config["text_config"]).value(keys) : section;
}

void QuantizationConfig::add(Json object) {
  if (object.is_null()) return;
  if (!object.is_object()) fail("its quantisation settings are not a JSON object");
  is_present = true;
  unknowns.add(object);
  Settings settings(object);
  // Where hf_quant_config.json keeps them.
  const Json inner = settings.value({"quantization"});
  if (inner.is_object() && settings.value({"quant_method"}).is_null()) settings = Settings(inner);
  const auto fill = [&](std::string& field, Keys keys) {
    if (field.empty()) field = settings.word(keys);
  };
  fill(method, {"quant_method", "method"});
  fill(version, {"version"});
  fill(pack_type, {"pack_dtype"});
  fill(algorithm, {"quant_algo"});
  for (const std::string_view key : {"checkpoint_format", "format"}) {
    if (std::string word = settings.word({key}); !word.empty()) formats.insert(std::move(word));
  }
  if (settings.flag({"is_marlin_format"})) formats.insert("marlin");
  if (matches_any(settings.word({"quant_method"}), "*auto-round auto_round"))
    add_auto_round(*this, settings);
  // GPTQModel's FP8, for which `inverse` is the default and the only value.
  has_inverse_scales |=
      !settings.value({"weight_scale_semantics", "weight_scale_method"}).is_null();
  if (algorithm == "fp8_pb_wo") blocks.insert({128, 128});

  // Methods that are not read here give fractions or tables as their bits.
  if (bits == 0) bits = settings.value({"bits", "w_bit", "wbits"}).integer().value_or(0);
  has_act_order |= settings.flag({"desc_act"}) && !settings.flag({"static_groups"});
  add_scale_shape(*this, settings);
  settings.value({"dynamic", "extra_config"}).for_each_member([&](std::string_view, Json layers) {
    add_scale_shape(*this, Settings(layers));
  });
  if (method.empty() || method == "mlx" || matches_any(settings.word({"packing_format"}), "*mlx"))
    add_mlx(*this, object);
  settings.value({"config_groups"}).for_each_member([&](std::string_view, Json group) {
    add_config_group(*this, group);
  });
}

}  // namespace subtile::io
