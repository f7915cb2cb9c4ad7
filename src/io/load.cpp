#include <algorithm>
#include <iterator>

#include "base/fail.hpp"
#include "io/checkpoints/read/annotated.hpp"
#include "io/checkpoints/read/assemble.hpp"
#include "io/checkpoints/read/gguf_scales.hpp"
#include "io/checkpoints/read/gguf_settings.hpp"
#include "io/containers/npy.hpp"
#include "io/limits.hpp"
#include "io/model.hpp"
#include "io/model_files.hpp"
#include "io/text.hpp"
#include "runtime/mapped_file.hpp"
#include "runtime/out_of_memory.hpp"

namespace subtile {
namespace io {
namespace {

// Maps one more file of the model, and names it in any error of `read`.
void add_file(ModelState& state, const std::string& path, FunctionRef<void(const Region&)> read) {
  in_file(path, [&] {
    state.mappings.push_back(map_file(path));
    state.files.push_back(path);
    const FileGuard guard({&state.mappings.back(), 1});
    read(state.mappings.back());
    release_pages(state.mappings.back());
  });
}

void check_tensor_count(const std::string& path, std::size_t count) {
  in_file(path, [&] { check_limit(count, kMostTensorsInModel, "tensors or more"); });
}

// Which part of how many a GGUF file says it is. They count from 1.
std::pair<std::int64_t, std::int64_t> place_in_split(const GgufFile& file) {
  const std::int64_t count = file.integer("split.count").value_or(0);
  if (count < 2) return {1, 1};
  check_limit(count, kMostFiles, "parts");
  return {std::clamp<std::int64_t>(file.integer("split.no").value_or(0), -1, count) + 1, count};
}

void load_gguf(ModelState& state, const std::string& path) {
  std::vector<Entry> entries;
  std::optional<std::int64_t> promised;
  const auto keep = [&](const GgufFile& file) {
    if (state.files.size() == 1) state.gguf_keys = file.keys;
    for (const StoredArray& array : file.arrays) entries.push_back(make_entry(array));
  };

  std::optional<NumberedPath> split;
  add_file(state, path, [&](const Region& bytes) {
    const GgufFile file = read_gguf(bytes);
    const auto [number, count] = place_in_split(file);
    if (count == 1) return keep(file);
    promised = file.integer("split.tensors.count");
    split = NumberedPath::parse(path);
    if (!split || split->count != count || split->number != number) {
      fail("it is part {} of {}, so its name must end in -{:05}-of-{:05}.gguf", number, count,
           number, count);
    }
  });
  if (split) {
    state = {};
    for (std::int64_t number = 1; number <= split->count; ++number) {
      add_file(state, split->part(number), [&](const Region& bytes) {
        const GgufFile file = read_gguf(bytes);
        if (place_in_split(file) != std::pair(number, split->count)) {
          fail("it is not part {} of {}, as its name says", number, split->count);
        }
        keep(file);
      });
      check_tensor_count(path, entries.size());
    }
  }
  in_file(path, [&] {
    if (promised && *promised != std::ssize(entries)) {
      fail("its parts hold {} tensors, not {}; they are not all of one model", entries.size(),
           *promised);
    }
    const FileGuard guard(state.mappings);
    fold_scales(entries, Hyperparameters(state.gguf_keys).architecture());
    state.set_entries(std::move(entries));
    state.problems = unknown_gguf_settings(state.gguf_keys);
  });
  state.container = "gguf";
}

SafetensorsFile read_shards(ModelState& state, const Shards& shards) {
  SafetensorsFile contents;
  std::vector<std::vector<StoredArray>> arrays;
  std::set<std::string> keys;
  std::size_t count = 0;
  for (const std::string& path : shards.paths) {
    add_file(state, path, [&](const Region& bytes) {
      SafetensorsFile file = read_safetensors(bytes);
      check_annotation_version(file.metadata);
      for (auto& entry : file.metadata) {
        if (keys.insert(entry.first).second) contents.metadata.push_back(std::move(entry));
      }
      count += arrays.emplace_back(std::move(file.arrays)).size();
    });
    check_tensor_count(path, count);
  }
  if (shards.index) {
    in_file(shards.index_path, [&] { contents.arrays = shards.index->join(std::move(arrays)); });
    return contents;
  }
  contents.arrays = std::move(arrays.front());
  for (std::size_t file = 1; file < arrays.size(); ++file) {
    std::ranges::move(arrays[file], std::back_inserter(contents.arrays));
  }
  return contents;
}

QuantizationConfig read_config(ModelState& state, const Folder& folder) {
  QuantizationConfig config;
  for (const std::string_view name : kConfigNames) {
    const std::string path = folder.find(name);
    if (path.empty()) continue;
    in_file(path, [&] {
      const Region text = json_text(map_file(path), kMostConfigBytes);
      const Json json = Json::parse(text_of(text));
      if (!json.is_object()) fail("it is not a JSON object");
      if (name != kConfigNames.front()) return config.add(json);
      state.config = json;
      state.config_text = text;
      config.add(quantization_section(json));
    });
  }
  return config;
}

bool is_marked_whole(const std::string& path) {
  TextMetadata metadata;
  in_file(path, [&] {
    const Region file = map_file(path);
    const FileGuard guard({&file, 1});
    metadata = read_safetensors(file).metadata;
  });
  return std::ranges::count(metadata, kWholeFileKey, &TextMetadata::value_type::first) > 0;
}

// `is_whole_folder` is whether the user named the folder or its configuration. A lone file may lie
// beside a damaged one that has nothing to do with it, which then fails only the layers that ask.
void load_safetensors(ModelState& state, const std::string& path, bool is_whole_folder,
                      const LoadOptions& options) {
  const Folder folder(folder_of(path));
  const bool is_index = lower_case(path).ends_with(".index.json");
  Shards shards = is_index ? shards_of_index(path) : shards_of_file(path, folder);
  if (!is_whole_folder && !shards.index && shards.paths.size() > 1 && is_marked_whole(path))
    shards.paths = {path};
  SafetensorsFile contents = read_shards(state, shards);
  QuantizationConfig config;
  try {
    config = read_config(state, folder);
  } catch (const OutOfMemory&) {
    throw;
  } catch (const Error& error) {
    if (is_whole_folder || is_index) throw;
    config.problem = error.what();
  }
  state.is_quantized_checkpoint = config.is_present;
  config.gptq_version = options.gptq_version;
  config.was_postprocessed = std::ranges::any_of(contents.metadata, [](const auto& entry) {
    return entry.first == "quantization_config" || entry.first == "_quantization_metadata";
  });
  const FileGuard guard(state.mappings);
  in_file(path, [&] {
    Checkpoint checkpoint = assemble(contents, config);
    state.set_entries(std::move(checkpoint.entries));
    state.problems = std::move(checkpoint.problems);
  });
  state.safetensors_metadata = std::move(contents.metadata);
  state.container = "safetensors";
}

void load_npy(ModelState& state, const std::string& path) {
  add_file(state, path, [&](const Region& bytes) {
    const std::string name = name_of(path);
    state.set_entries({make_entry(name.substr(0, name.rfind('.')), read_npy(bytes))});
  });
  state.container = "npy";
}

enum class Kind { kGguf, kNpy, kSafetensors };

// By content, since a download may have lost its extension.
Kind kind_of_file(const std::string& path) {
  const Region file = map_file(path);
  const std::string_view start = text_of(file).substr(0, 16);
  const std::string name = lower_case(name_of(path));
  if (start.starts_with(kGgufMagic)) return Kind::kGguf;
  if (start.starts_with(kNpyMagic)) return Kind::kNpy;
  if (name.ends_with(".index.json") || (start.size() > 8 && start[8] == '{'))
    return Kind::kSafetensors;
  if (start.starts_with("PK\x03\x04")) {
    fail("it is a zip archive, as .npz and PyTorch files are; save it as safetensors or npy");
  }
  if (name.ends_with(".safetensors") && (start.size() <= 8 || contains(start.substr(8), "{"))) {
    return Kind::kSafetensors;
  }
  fail("it is not a GGUF, safetensors or npy file: it starts with {}", quote(start));
}

}  // namespace
}  // namespace io

Model load(const std::string& path, const LoadOptions& options) try {
  if (options.gptq_version < 0 || options.gptq_version > 2) {
    fail("the GPTQ version is 1 or 2, not {}", options.gptq_version);
  }
  io::check_path(path);
  const bool is_config =
      io::is_regular_file(path) &&
      std::ranges::count(io::kConfigNames, io::lower_case(io::name_of(path))) > 0;
  const bool is_whole_folder = is_config || io::is_folder(path);
  std::string file = path;
  if (is_whole_folder) {
    io::in_file(
        path, [&] { file = io::main_file_in(io::Folder(is_config ? io::folder_of(path) : path)); });
  }
  io::Kind kind{};
  io::in_file(file, [&] { kind = io::kind_of_file(file); });

  const auto state = std::make_shared<ModelState>();
  switch (kind) {
    case io::Kind::kGguf: io::load_gguf(*state, file); break;
    case io::Kind::kNpy: io::load_npy(*state, file); break;
    case io::Kind::kSafetensors:
      io::load_safetensors(*state, file, is_whole_folder, options);
      break;
  }
  return Model(state);
} catch (...) {
  rethrow_as_error();
}

}  // namespace subtile
