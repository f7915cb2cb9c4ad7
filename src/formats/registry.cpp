#include "base/fail.hpp"
#include "formats/families.hpp"
#include "formats/ggml/scaled.hpp"

namespace subtile {
namespace {

const std::vector<CodecPointer>& named_codecs() {
  // Never destroyed: another thread may still be in a call while the process exits.
  static const auto& codecs = *[] {
    std::vector<CodecPointer> all;
    for (const auto& family : {element_codecs(), ggml::block_codecs(), fp4_codecs()}) {
      all.insert(all.end(), family.begin(), family.end());
    }
    return new std::vector(std::move(all));
  }();
  return codecs;
}

constexpr std::pair<std::string_view, std::string_view> kOtherNames[] = {
    {"fp16", "f16"},     {"float16", "f16"},  {"bfloat16", "bf16"}, {"fp32", "f32"},
    {"float32", "f32"},  {"float64", "f64"},  {"e2m1", "f4"},       {"e4m3", "f8_e4m3"},
    {"e5m2", "f8_e5m2"}, {"e8m0", "f8_e8m0"}, {"e2m3", "f6_e2m3"},  {"e3m2", "f6_e3m2"}};

constexpr std::string_view kFamilyMembers[] = {"int4g128", "uint4g128", "int8",        "gptq4g128",
                                               "awq4g128", "fp8",       "fp8g128x128", "nf4",
                                               "fp4",      "mlx4g64",   "nvfp4-scaled"};

// Control codes become question marks, so that an error message stays one line.
std::string in_lower_case(std::string_view name) {
  std::string text(name);
  for (char& letter : text) {
    if (letter >= 'A' && letter <= 'Z') letter += 'a' - 'A';
    if (letter < ' ' || letter > '~') letter = '?';
  }
  return text;
}

}  // namespace

std::shared_ptr<const Codec> find_codec(std::string_view name) {
  std::string wanted = in_lower_case(name);
  for (const auto& [other, usual] : kOtherNames) {
    if (wanted == other) wanted = usual;
  }
  for (const CodecPointer& codec : named_codecs()) {
    const std::string& known = codec->traits().name;
    if (known == wanted) return codec;
    if (wanted.starts_with(known) && std::string_view(wanted).substr(known.size()) == kScaledSuffix)
      return make_scaled_codec(codec);
  }
  if (CodecPointer codec = parse_layout(wanted)) return codec;

  std::string known;
  for (const CodecPointer& codec : list_codecs()) known += " " + codec->traits().name;
  fail("unknown format '{}'; the formats are{}, and the like with other bits and groups", wanted,
       known);
}

std::shared_ptr<const Codec> find_ggml_codec(std::uint32_t type) {
  for (const CodecPointer& codec : named_codecs()) {
    if (codec->traits().ggml_type == type) return codec;
  }
  return nullptr;
}

std::vector<std::shared_ptr<const Codec>> list_codecs() {
  std::vector<CodecPointer> codecs = named_codecs();
  for (const std::string_view name : kFamilyMembers) codecs.push_back(find_codec(name));
  return codecs;
}

}  // namespace subtile
