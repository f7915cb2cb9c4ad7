#include <algorithm>
#include <array>

#include "base/arithmetic.hpp"
#include "base/fail.hpp"
#include "io/containers/gguf.hpp"
#include "io/input_file.hpp"
#include "io/limits.hpp"
#include "io/text.hpp"
#include "runtime/tensor.hpp"

namespace subtile::io {
namespace {

// ggml refuses files past these two.
constexpr std::size_t kMostGgmlRank = 4;
constexpr std::size_t kMostGgmlNameBytes = 63;

constexpr std::uint32_t kVersion = 3;
// Of the block layouts. It has been 2 since May 2023.
constexpr std::uint32_t kQuantizationVersion = 2;

// llama.cpp's `llama_ftype`, which it only prints. Where it names mixtures, this is the plainest.
constexpr std::array<std::pair<std::string_view, std::uint32_t>, 17> kFileTypes = {{
    {"f32", 0},
    {"f16", 1},
    {"q4_0", 2},
    {"q4_1", 3},
    {"q8_0", 7},
    {"q5_0", 8},
    {"q5_1", 9},
    {"q2_k", 10},
    {"q3_k", 11},
    {"q4_k", 14},
    {"q5_k", 16},
    {"q6_k", 18},
    {"iq4_nl", 25},
    {"iq4_xs", 30},
    {"bf16", 32},
    {"mxfp4", 38},
    {"nvfp4", 39},
}};

class Header {
 public:
  template <class Number>
  void number(Number value) {
    bytes += bytes_of_number(value);
  }

  void string(std::string_view text) {
    number<std::uint64_t>(text.size());
    bytes += text;
  }

  std::string bytes;
};

std::vector<GgufKey> updated_keys(std::vector<GgufKey> keys, const std::optional<Format>& format,
                                  bool is_quantized) {
  constexpr std::string_view kArchitecture = "general.architecture";
  constexpr std::string_view kUnknown("\7\0\0\0\0\0\0\0unknown", 15);  // With its length.
  constexpr std::string_view kFileType = "general.file_type";
  constexpr std::string_view kLayoutVersion = "general.quantization_version";
  std::erase_if(keys, [&](const GgufKey& key) {
    return key.name.starts_with("split.") || key.name == "general.alignment" ||
           (format && (key.name == kFileType || key.name == kLayoutVersion ||
                       key.name.starts_with("quantize.imatrix.")));
  });
  // The specification requires these two.
  const auto require = [&](const GgufKey& key) {
    if (std::ranges::count(keys, key.name, &GgufKey::name) == 0) keys.push_back(key);
  };
  require({kArchitecture, GgufType::kString, kUnknown});
  if (format || is_quantized) {
    require({kLayoutVersion, GgufType::kU32, bytes_of_number(kQuantizationVersion)});
  }
  if (!format) return keys;
  for (const auto& [name, file_type] : kFileTypes) {
    if (name == format->name())
      keys.push_back({kFileType, GgufType::kU32, bytes_of_number(file_type)});
  }
  return keys;
}

void check_name(std::string_view name) {
  if (name.size() > kMostGgmlNameBytes) {
    fail("tensor {} has a longer name than GGUF's {} bytes; write safetensors instead", quote(name),
         kMostGgmlNameBytes);
  }
  // ggml keeps a name as a C string.
  if (!is_utf8(name) || name.find('\0') != std::string_view::npos) {
    fail("tensor {} has a name that is not UTF-8, or holds a NUL", quote(name));
  }
}

}  // namespace

std::string gguf_objection(const Extents& shape, const Format& format) {
  if (!format.codec().traits().ggml_type) return "GGUF has no " + format.name();
  if (shape.size() > kMostGgmlRank)
    return fmt::format("GGUF holds at most {} dimensions", kMostGgmlRank);
  return {};
}

void write_gguf(OutputFile& file, const std::vector<PlannedTensor>& tensors,
                FunctionRef<Tensor(std::size_t)> source, const std::vector<GgufKey>& keys,
                const std::optional<Format>& main_format,
                const std::vector<GgufSetting>& settings) {
  const bool is_quantized =
      std::ranges::any_of(tensors, &Format::is_quantized, &PlannedTensor::format);
  std::vector<GgufKey> written_keys = updated_keys(keys, main_format, is_quantized);
  std::erase_if(written_keys, [&](const GgufKey& key) {
    return std::ranges::count(settings, key.name, &GgufSetting::name) > 0;
  });
  Header header{std::string(kGgufMagic)};
  header.number(kVersion);
  header.number<std::uint64_t>(tensors.size());
  header.number<std::uint64_t>(written_keys.size() + settings.size());
  for (const GgufKey& key : written_keys) {
    header.string(key.name);
    header.number(key.type);
    header.bytes += key.value;
  }
  for (const auto& [name, value] : settings) {
    header.string(name);
    if (const auto* text = std::get_if<std::string>(&value)) {
      header.number(GgufType::kString);
      header.string(*text);
    } else {
      header.number(GgufType::kU32);
      header.number(std::get<std::uint32_t>(value));
    }
  }

  std::int64_t offset = 0;
  for (const PlannedTensor& tensor : tensors) {
    // A model that was GGUF before is for a reader that takes its names, whatever they are.
    if (keys.empty()) check_name(tensor.name);
    header.string(tensor.name);
    header.number<std::uint32_t>(tensor.shape.size());
    std::for_each(tensor.shape.rbegin(), tensor.shape.rend(),
                  [&](std::int64_t extent) { header.number(extent); });
    // NOLINTNEXTLINE(bugprone-unchecked-optional-access): the caller has asked `gguf_objection`.
    header.number(tensor.format.codec().traits().ggml_type.value());
    header.number(offset);
    offset += round_up(part_bytes(tensor.shape, tensor.format).front(), kGgufAlignment);
  }
  check_limit(tensors.size(), kMostTensorsInFile, "tensors");
  check_limit(header.bytes.size(), kMostGgufHeaderBytes, "bytes of header");

  // ggml reads the padding after the last tensor too.
  std::int64_t end = 0;
  const auto append_padded = [&](std::string_view bytes) {
    static constexpr std::array<char, kGgufAlignment> kZeros{};
    file.write(end, bytes);
    end += std::ssize(bytes);
    const std::size_t padding = round_up(end, kGgufAlignment) - end;
    file.write(end, {kZeros.data(), padding});
    end += padding;
  };
  append_padded(header.bytes);
  for (std::size_t index = 0; index < tensors.size(); ++index) {
    append_padded(text_of(source(index).state().parts.front()));
  }
}

}  // namespace subtile::io
