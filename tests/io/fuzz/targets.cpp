#include "io/fuzz/targets.hpp"

#include <algorithm>
#include <cmath>
#include <stdexcept>

#include <subtile/error.hpp>

#include "formats/ggml/scaled.hpp"
#include "io/checkpoints/read/assemble.hpp"
#include "io/checkpoints/read/gguf_scales.hpp"
#include "io/checkpoints/read/gguf_settings.hpp"
#include "io/checkpoints/read/vocabulary.hpp"
#include "io/containers/gguf.hpp"
#include "io/containers/imatrix.hpp"
#include "io/containers/npy.hpp"
#include "io/input_file.hpp"
#include "io/limits.hpp"
#include "io/model_files.hpp"
#include "runtime/tensor.hpp"

namespace subtile::io {
namespace {

std::int64_t decoded = 0;

void require(bool promise, const char* what) {
  if (!promise) throw std::logic_error(what);
}

void allowing_refusal(FunctionRef<void()> work) {
  try {
    work();
  } catch (const Error& error) {
    require(printable(error.what()) == error.what(), "a message holds control codes");
  }
}

void require_printable(const std::vector<std::string>& problems) {
  for (const std::string& problem : problems)
    require(printable(problem) == problem, "a problem holds control codes");
}

void require_ascii_json(const std::string& text) {
  require(std::ranges::all_of(text, [](char letter) { return letter >= ' ' && letter <= '~'; }),
          "JSON that we wrote is not ASCII");
  try {
    Json::parse(text);
  } catch (const Error&) {
    require(false, "JSON that we wrote is not JSON");
  }
}

// A block of its own with no slack, so that the sanitizer sees any read past either end.
Region exact_copy(std::string_view bytes) {
  const auto owner = std::make_shared<std::vector<char>>(bytes.begin(), bytes.end());
  return {owner, owner->data(), 0, std::ssize(bytes)};
}

// Reads the first and last rows in both ways, which touches both ends of each part.
void use(const Tensor& stored) {
  if (stored.size() == 0) return;
  TensorState state = stored.state();
  for (Region& part : state.parts) part = exact_copy(text_of(part));
  const Tensor tensor = make_tensor(std::move(state));
  const PackedMatrix matrix = packed_matrix(tensor);
  const Codec& codec = tensor.format().codec();
  allowing_refusal([&] {
    std::vector<float> values(matrix.columns);
    for (const std::int64_t row : {std::int64_t{0}, matrix.rows - 1})
      codec.decode_row(matrix, row, values);
    ++decoded;
  });
  allowing_refusal([&] {
    const std::unique_ptr<Lowering> lowering = codec.lower(matrix);
    LoweredRow lowered(lowering->matrix().encoding, lowering->matrix().columns);
    for (const std::int64_t row : {std::int64_t{0}, matrix.rows - 1})
      lowering->lower_row(row, lowered);
  });
}

void use(const Entry& entry) {
  require(entry.tensor.has_value() == entry.info.problem.empty(),
          "a tensor and its problem disagree");
  require(printable(entry.info.problem) == entry.info.problem, "a problem holds control codes");
  require_ascii_json(json_string(entry.info.name));
  if (entry.tensor) use(*entry.tensor);
  allowing_refusal([&] { is_harmless(entry.info.name, entry.tensor); });
}

void try_gguf(std::string_view input) {
  const Region bytes = exact_copy(input);
  const GgufFile file = read_gguf(bytes);
  for (const GgufKey& key : file.keys) require_ascii_json(key.json());
  std::vector<Entry> entries;
  entries.reserve(file.arrays.size());
  for (const StoredArray& array : file.arrays) entries.push_back(make_entry(array));
  fold_scales(entries, Hyperparameters(file.keys).architecture());
  for (const Entry& entry : entries) {
    use(entry);
    if (!entry.tensor || !scaled_base(entry.tensor->format().codec())) continue;
    for (const auto& [name, tensor] : unfold_scale(entry.info.name, *entry.tensor)) use(tensor);
  }
  file.integer("split.count");
  require_printable(unknown_gguf_settings(file.keys));
  const Json config = Json::parse(R"({"model_type": "llama", "num_hidden_layers": 2, "head_dim": 8,
      "hidden_act": "gelu", "rope_parameters": {"rope_type": "llama3", "rope_theta": 1e4}})");
  const auto factors = entries.empty() ? std::nullopt : entries.front().tensor;
  require_printable(contradictions(file.keys, factors, config));
}

void try_imatrix(std::string_view input) {
  for (const auto& [name, values] : read_imatrix(exact_copy(input)).entries) {
    require(
        std::ranges::all_of(values, [](float each) { return std::isfinite(each) && each >= 0; }),
        "an importance is no mean square");
    ++decoded;
  }
}

void try_settings(std::string_view input) {
  const Region text = json_text(exact_copy(input), kMostConfigBytes);
  const Json json = Json::parse(text_of(text));
  const std::uint32_t blocks = 2;
  const float base = 1e4;
  const std::vector<GgufKey> keys = {
      {"general.architecture", GgufType::kString, {"\5\0\0\0\0\0\0\0llama", 13}},
      {"llama.block_count", GgufType::kU32, bytes_of_number(blocks)},
      {"llama.rope.freq_base", GgufType::kF32, bytes_of_number(base)}};
  const Tensor factors = stored_tensor({1}, "f32", {exact_copy(bytes_of_number(base))});
  allowing_refusal([&] { require_printable(contradictions(keys, factors, json)); });
  QuantizationConfig config;
  config.add(quantization_section(json));
  require_printable(config.unknowns.problems);
  ++decoded;
}

std::string_view take_field(std::string_view& input) {
  const std::string_view field = input.substr(0, input.find('\0'));
  input.remove_prefix(std::min(field.size() + 1, input.size()));
  return field;
}

void try_safetensors(std::string_view input) {
  const std::string_view config_bytes = take_field(input);
  const std::string_view index_bytes = take_field(input);
  QuantizationConfig config;
  allowing_refusal([&] {
    const Region text = json_text(exact_copy(config_bytes), kMostConfigBytes);
    const Json json = Json::parse(text_of(text));
    require_ascii_json(json.portable_text());
    config.add(quantization_section(json));
  });

  SafetensorsFile file = read_safetensors(exact_copy(input));
  if (!index_bytes.empty()) {
    const ShardIndex index(exact_copy(index_bytes));
    for (const std::string& name : index.files()) {
      require(!name.starts_with('/') && !name.starts_with("../"), "an index leaves its folder");
      if (const auto numbered = NumberedPath::parse(name)) numbered->part(numbered->count);
    }
    file.arrays = index.join(std::vector(index.files().size(), file.arrays));
  }
  const Checkpoint checkpoint = assemble(file, config);
  for (const Entry& entry : checkpoint.entries) use(entry);
  require_printable(checkpoint.problems);
}

void try_npy(std::string_view input) { use(read_npy(exact_copy(input))); }

int run(void (*parse)(std::string_view), const std::uint8_t* data, std::size_t size) {
  allowing_refusal([&] { parse({reinterpret_cast<const char*>(data), size}); });
  return 0;
}

}  // namespace
}  // namespace subtile::io

int fuzz_gguf(const std::uint8_t* data, std::size_t size) {
  return subtile::io::run(subtile::io::try_gguf, data, size);
}

int fuzz_imatrix(const std::uint8_t* data, std::size_t size) {
  return subtile::io::run(subtile::io::try_imatrix, data, size);
}

int fuzz_settings(const std::uint8_t* data, std::size_t size) {
  return subtile::io::run(subtile::io::try_settings, data, size);
}

int fuzz_npy(const std::uint8_t* data, std::size_t size) {
  return subtile::io::run(subtile::io::try_npy, data, size);
}

int fuzz_safetensors(const std::uint8_t* data, std::size_t size) {
  return subtile::io::run(subtile::io::try_safetensors, data, size);
}

std::int64_t decoded_tensors() { return subtile::io::decoded; }
