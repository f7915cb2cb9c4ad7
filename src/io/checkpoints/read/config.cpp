#include "io/checkpoints/read/config.hpp"

#include <initializer_list>

#include "base/fail.hpp"
#include "io/limits.hpp"
#include "io/text.hpp"

namespace subtile::io {
namespace {

// Each layer tries every group size, so their number must not grow with the file.
constexpr std::int64_t kMostGroupSizes = 64;

using Keys = std::initializer_list<std::string_view>;

// An object whose settings have had several names over the years, read once, in any letter case.
class Settings {
 public:
  explicit Settings(Json object) {
    object.for_each_member([&](std::string_view key, Json value) {
      if (!value.is_null()) members_[lower_case(key)] = value;
      check_limit(members_.size(), kMostMetadataKeys, "keys or more in one object");
    });
  }

  Json value(Keys keys) const {
    for (const std::string_view key : keys) {
      if (const auto found = members_.find(key); found != members_.end()) return found->second;
    }
    return {};
  }

  std::string word(Keys keys) const {
    const Json found = value(keys);
    if (found.is_null()) return {};
    const std::string text = lower_case(found.string());
    const std::size_t first = text.find_first_not_of(' ');
    if (first == std::string::npos) return {};
    return text.substr(first, text.find_last_not_of(' ') + 1 - first);
  }

  std::int64_t integer(Keys keys) const {
    const Json found = value(keys);
    const std::optional<std::int64_t> number = found.is_null() ? 0 : found.integer();
    if (!number) fail("{} is {}, not a whole number", *keys.begin(), quote(found.text()));
    return *number;
  }

  bool flag(Keys keys, bool absent = false) const {
    const Json found = value(keys);
    const std::optional<bool> answer = found.is_null() ? absent : found.boolean();
    if (!answer) fail("{} is {}, not true or false", *keys.begin(), quote(found.text()));
    return *answer;
  }

 private:
  std::map<std::string, Json, std::less<>> members_;
};

void add_scale_shape(QuantizationConfig& config, const Settings& settings) {
  const std::int64_t group = settings.integer({"group_size", "q_group_size"});
  if (group > 0) config.groups.insert(group);
  check_limit(config.groups.size(), kMostGroupSizes, "group sizes or more");

  const Json block = settings.value({"weight_block_size", "block_structure"});
  if (!config.block.empty() || block.is_null()) return;
  std::string text =
      fmt::format("[{}]", block.string());  // compressed-tensors also takes "128x128".
  if (const std::size_t times = text.find('x'); times != std::string::npos) text[times] = ',';
  config.block = (block.is_string() ? Json::parse(text) : block).counts("weight_block_size");
  if (config.block.size() != 2 || config.block[0] == 0 || config.block[1] == 0) {
    fail("weight_block_size is {}, not a count of rows and one of columns", quote(block.text()));
  }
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
  const Json section = Settings(model_config).value(keys);
  return section.is_null() ? Settings(model_config["text_config"]).value(keys) : section;
}

void QuantizationConfig::add(Json object) {
  if (object.is_null()) return;
  if (!object.is_object()) fail("its quantisation settings are not a JSON object");
  is_present = true;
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

  // Methods that are not read here give fractions or tables as their bits.
  if (bits == 0) bits = settings.value({"bits", "w_bit", "wbits"}).integer().value_or(0);
  has_act_order |= settings.flag({"desc_act"}) && !settings.flag({"static_groups"});
  add_scale_shape(*this, settings);
  settings.value({"dynamic"}).for_each_member([&](std::string_view, Json layers) {
    add_scale_shape(*this, Settings(layers));
  });
  settings.value({"config_groups"}).for_each_member([&](std::string_view, Json group) {
    add_config_group(*this, group);
  });
}

}  // namespace subtile::io
