#pragma once

// From the path that a user gives to the files that make up the model.

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "io/containers/stored_array.hpp"
#include "io/input_file.hpp"
#include "io/json.hpp"

namespace subtile::io {

inline constexpr std::string_view kIndexName = "model.safetensors.index.json";

/// The file to start from in a folder: a safetensors file or index, or else a GGUF file. Throws if
/// the folder holds no model, or several.
std::string main_file_in(const Folder& folder);

/// A path such as `model-00002-of-00005.gguf`.
struct NumberedPath {
  static std::optional<NumberedPath> parse(const std::string& path);

  /// The path of another part. They count from 1.
  std::string part(std::int64_t other) const;

  std::string before;
  std::string after;
  std::size_t digits = 0;
  std::int64_t number = 0;
  std::int64_t count = 0;
};

/// `model.safetensors.index.json`: which file holds each tensor.
class ShardIndex {
 public:
  /// Throws if the index is damaged or names a file outside its folder.
  explicit ShardIndex(const Region& text);

  /// Relative to the index's folder, and sorted.
  const std::vector<std::string>& files() const { return files_; }

  /// Joins the arrays of `files`, in that order. Of a name in several, it keeps the one that the
  /// index means. Throws if a file lacks a tensor that the index promises.
  std::vector<StoredArray> join(std::vector<std::vector<StoredArray>> shards) const;

 private:
  Region text_;
  Json weight_map_;
  std::vector<std::string> files_;
};

/// The files of a safetensors model, and its index if it has one.
struct Shards {
  std::vector<std::string> paths;
  std::optional<ShardIndex> index;
  std::string index_path;
};

Shards shards_of_index(const std::string& path);

/// The model that one file of `folder` belongs to, by an index there or by its numbered name.
Shards shards_of_file(const std::string& path, const Folder& folder);

}  // namespace subtile::io
