#include "io/model_files.hpp"

#include <algorithm>
#include <charconv>
#include <set>
#include <unordered_set>

#include "base/fail.hpp"
#include "io/checkpoints/read/layer.hpp"
#include "io/limits.hpp"
#include "io/text.hpp"
#include "runtime/out_of_memory.hpp"

namespace subtile::io {
namespace {

// One path for each model among the files: the parts of a split one count once.
std::vector<std::string> distinct_models(const std::vector<std::string>& paths) {
  std::vector<std::string> models;
  std::set<std::string> seen;
  for (const std::string& path : paths) {
    const auto numbered = NumberedPath::parse(path);
    if (seen.insert(numbered ? numbered->part(1) : path).second) models.push_back(path);
  }
  return models;
}

// Links are allowed to lead anywhere, since a Hugging Face cache is made of them.
bool stays_in_folder(const std::string& name) {
  return !name.empty() && !name.starts_with('/') && !contains("/" + name + "/", "/../") &&
         name.find_first_of(std::string_view("\\\0", 2)) == std::string::npos;
}

}  // namespace

std::string main_file_in(const Folder& folder) {
  for (const std::string_view usual : {std::string_view("model.safetensors"), kIndexName}) {
    if (std::string path = folder.find(usual); !path.empty()) return path;
  }
  for (const std::string_view suffix : {".safetensors.index.json", ".safetensors", ".gguf"}) {
    const std::vector<std::string> models = distinct_models(folder.ending_in(suffix));
    if (models.size() == 1) return models.front();
    if (models.size() > 1) {
      fail("the folder holds {} models, such as {} and {}; give the path of one", models.size(),
           quote(name_of(models[0])), quote(name_of(models[1])));
    }
  }
  const bool has_pickles = !folder.ending_in(".bin").empty() || !folder.ending_in(".pt").empty();
  fail("the folder holds no .safetensors or .gguf file{}",
       has_pickles ? ", and PyTorch's .bin and .pt files cannot be read" : "");
}

std::optional<NumberedPath> NumberedPath::parse(const std::string& path) {
  constexpr std::string_view kOf = "-of-";
  const std::size_t of = lower_case(path).rfind(kOf);
  if (of == std::string::npos || of == 0 || of < folder_of(path).size()) return {};
  const std::size_t start = path.find_last_not_of("0123456789", of - 1) + 1;

  NumberedPath result{path.substr(0, start), path.substr(of), of - start};
  std::from_chars(&path[start], &path[of], result.number);
  std::from_chars(&path[of + kOf.size()], &path[path.size()], result.count);
  if (result.digits == 0 || result.count < 1 || result.number > result.count) return {};
  return result;
}

std::string NumberedPath::part(std::int64_t other) const {
  return fmt::format("{}{:0{}}{}", before, other, digits, after);
}

ShardIndex::ShardIndex(const Region& text)
    : text_(json_text(text, kMostIndexBytes)),
      weight_map_(Json::parse(text_of(text_))["weight_map"]) {
  std::set<std::string> files;
  std::string_view previous;
  std::int64_t count = 0;
  weight_map_.for_each_member([&](std::string_view tensor, Json file) {
    check_limit(++count, kMostTensorsInModel, "tensors or more");
    if (std::exchange(previous, file.text()) == file.text()) return;
    check_limit(file.text().size(), kMostNameBytes, "bytes in one name");
    if (!file.is_string() || !stays_in_folder(file.string())) {
      fail("it puts tensor {} in {}, which is not a file inside its folder", quote(tensor),
           quote(file.string()));
    }
    files.insert(file.string());
    check_limit(files.size(), kMostFiles, "files or more");
  });
  if (files.empty()) fail("it has no weight_map that names a file");
  files_.assign(files.begin(), files.end());
}

std::vector<StoredArray> ShardIndex::join(std::vector<std::vector<StoredArray>> shards) const {
  // A pool for each shard stays in the cache, where one for the model would not.
  std::vector<ArrayPool> pools(shards.begin(), shards.end());
  weight_map_.for_each_member([&](std::string_view tensor, Json name) {
    const std::size_t file = std::ranges::lower_bound(files_, name.string()) - files_.begin();
    if (pools[file].take(tensor) == nullptr) {
      fail("it puts tensor {} in {}, which lacks it", quote(tensor), quote(files_[file]));
    }
  });

  // An array that the index passes over is kept, unless it is a copy of one that the index names.
  std::unordered_set<std::string> unlisted;
  std::size_t count = 0;
  for (std::size_t file = 0; file < shards.size(); ++file) {
    for (std::size_t position = 0; position < shards[file].size(); ++position, ++count) {
      if (!pools[file].is_taken(position)) unlisted.insert(shards[file][position].name);
    }
  }
  if (!unlisted.empty()) {
    weight_map_.for_each_member(
        [&](std::string_view tensor, Json) { unlisted.erase(std::string(tensor)); });
  }

  std::vector<StoredArray> arrays;
  arrays.reserve(count);
  for (std::size_t file = 0; file < shards.size(); ++file) {
    for (std::size_t position = 0; StoredArray& array : shards[file]) {
      if (pools[file].is_taken(position++) || unlisted.contains(array.name))
        arrays.push_back(std::move(array));
    }
  }
  return arrays;
}

Shards shards_of_index(const std::string& path) {
  Shards shards{.index_path = path};
  in_file(path, [&] {
    for (const std::string& name : shards.index.emplace(map_file(path)).files()) {
      shards.paths.push_back(folder_of(path) + name);
    }
  });
  return shards;
}

Shards shards_of_file(const std::string& path, const Folder& folder) {
  const std::optional<NumberedPath> numbered = NumberedPath::parse(path);
  for (const std::string& index_path : folder.ending_in(".safetensors.index.json")) {
    try {
      Shards shards = shards_of_index(index_path);
      if (std::ranges::find(shards.paths, path) != shards.paths.end()) return shards;
    } catch (const OutOfMemory&) {
      throw;
    } catch (const Error&) {
      // A damaged index is no reason to refuse a file that shows no sign of being a shard.
      if (numbered) throw;
    }
  }
  if (!numbered) return {{path}};

  in_file(path, [&] { check_limit(numbered->count, kMostFiles, "parts"); });
  Shards shards;
  // gpt-oss counts from 0, and still has a part with the last number.
  const std::int64_t first = is_regular_file(numbered->part(0)) ? 0 : 1;
  for (std::int64_t number = first; number <= numbered->count; ++number) {
    shards.paths.push_back(numbered->part(number));
  }
  return shards;
}

}  // namespace subtile::io
