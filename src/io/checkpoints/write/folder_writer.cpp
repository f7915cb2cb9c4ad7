#include "io/checkpoints/write/folder_writer.hpp"

#include <sys/stat.h>

#include <algorithm>
#include <array>

#include "base/fail.hpp"
#include "io/checkpoints/read/config.hpp"
#include "io/model_files.hpp"
#include "io/output_folder.hpp"
#include "io/text.hpp"
#include "runtime/mapped_file.hpp"
#include "runtime/tensor.hpp"

namespace subtile::io {
namespace {

constexpr std::int64_t kShardBytes = 5'000'000'000;
// With five arrays to a tensor, a shard's header stays well inside the limits.
constexpr std::size_t kShardTensors = 20'000;

// The origin's configuration with our quantisation in place of its own, at any depth.
std::string config_members(Json config, std::string_view separator) {
  std::string text;
  config.for_each_member([&](std::string_view key, Json value) {
    const std::string name = lower_case(key);
    if (matches_any(name, "quantization_config compression_config quantization")) return;
    const bool is_nested = name == "text_config" && value.is_object();
    text += fmt::format(
        "{}{}: {}", text.empty() ? "" : separator, json_string(key),
        is_nested ? fmt::format("{{{}}}", config_members(value, ", ")) : std::string(value.text()));
  });
  return text;
}

std::string config_text(const Output& output, const FolderPlan& plan) {
  constexpr std::string_view kSeparator = ",\n  ";
  std::string members = config_members(output.origin.config, kSeparator);
  const std::optional<JsonObject> quantization = plan.config(output.tensors);
  if (quantization) {
    members += fmt::format("{}\"quantization_config\": {}", members.empty() ? "" : kSeparator,
                           quantization->text());
  }
  return "{\n  " + members + "\n}\n";
}

// The tokenizer, the chat template, the model's own code and its licence.
bool travels_with_model(const std::string& file_name) {
  constexpr std::array<std::string_view, 6> kSuffixes = {".json",  ".txt",      ".model",
                                                         ".jinja", ".tiktoken", ".py"};
  const std::string name = lower_case(file_name);
  if (name.ends_with(".index.json") || std::ranges::count(kConfigNames, name) > 0) return false;
  return name.starts_with("license") || name.starts_with("notice") ||
         std::ranges::any_of(kSuffixes,
                             [&](std::string_view suffix) { return name.ends_with(suffix); });
}

void copy_companions(OutputFolder& folder, const ModelState& origin) {
  if (origin.config.is_null()) return;
  const Folder source(folder_of(origin.files.front()));
  for (const std::string& name : source.names()) {
    const std::string path = source.path() + name;
    struct stat status{};
    if (!travels_with_model(name) || stat(path.c_str(), &status) != 0 || !S_ISREG(status.st_mode))
      continue;
    OutputFile& copy = folder.add(name);
    if (status.st_size > 0) in_file(path, [&] { copy.write(0, text_of(map_file(path))); });
  }
}

struct Shard {
  std::size_t first_tensor = 0;
  std::vector<std::vector<PlannedArray>> arrays;
  std::int64_t bytes = 0;
};

std::vector<Shard> plan_shards(const std::vector<PlannedTensor>& tensors, const FolderPlan& plan) {
  std::vector<Shard> shards(1);
  for (std::size_t index = 0; index < tensors.size(); ++index) {
    if (shards.back().bytes >= kShardBytes || shards.back().arrays.size() == kShardTensors) {
      shards.push_back({.first_tensor = index});
    }
    for (const PlannedArray& array :
         shards.back().arrays.emplace_back(plan.arrays(tensors[index]))) {
      shards.back().bytes += part_bytes(array.shape, array.type).front();
    }
  }
  return shards;
}

void write_shard(OutputFile& file, const Shard& shard, const Output& output,
                 const FolderPlan& plan) {
  const auto parts_of = [&](std::size_t index) {
    std::vector<Region> parts = output.source(shard.first_tensor + index).state().parts;
    if (parts.size() < shard.arrays[index].size()) {
      parts.push_back(region_of(plan.description(output.tensors[shard.first_tensor + index])));
    }
    return parts;
  };
  write_safetensors(file, shard.arrays, parts_of, {{"format", "pt"}});
}

}  // namespace

void write_folder(const std::string& path, const Output& output, const FolderPlan& plan) {
  OutputFolder folder(path);
  folder.add("config.json").write(0, config_text(output, plan));
  copy_companions(folder, output.origin);

  const std::vector<Shard> shards = plan_shards(output.tensors, plan);
  JsonObject weight_map;
  std::int64_t bytes = 0;
  for (std::size_t number = 1; const Shard& shard : shards) {
    const std::string name = shards.size() == 1 ? "model.safetensors"
                                                : fmt::format("model-{:05}-of-{:05}.safetensors",
                                                              number++, shards.size());
    write_shard(folder.add(name), shard, output, plan);
    bytes += shard.bytes;
    for (const auto& arrays : shard.arrays) {
      for (const PlannedArray& array : arrays) weight_map.add_string(array.name, name);
    }
  }
  if (shards.size() > 1) {
    folder.add(std::string(kIndexName))
        .write(0, JsonObject()
                      .add("metadata", JsonObject().add("total_size", std::to_string(bytes)).text())
                      .add("weight_map", weight_map.text())
                      .text());
  }
  FileGuard::check(output.origin.mappings);
  folder.commit();
}

}  // namespace subtile::io
