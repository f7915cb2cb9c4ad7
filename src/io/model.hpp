#pragma once

#include <optional>
#include <string>
#include <vector>

#include <subtile/model.hpp>

#include "io/containers/gguf.hpp"
#include "io/containers/safetensors.hpp"
#include "io/json.hpp"

namespace subtile {

using detail::ModelState;

struct detail::ModelState {
  /// Sets the tensors, once. Throws if two have one name.
  void set_entries(std::vector<io::Entry> entries);

  std::string container;
  std::vector<std::string> files;
  /// One for each file.
  std::vector<Region> mappings;

  std::vector<io::GgufKey> gguf_keys;
  io::TextMetadata safetensors_metadata;
  /// The `config.json` beside a safetensors model, or null, and the text that it is a view of.
  io::Json config;
  Region config_text;

  /// Whether any file beside it has quantisation settings.
  bool is_quantized_checkpoint = false;

  /// Those of the model as a whole. Each tensor's own is in `infos`.
  std::vector<std::string> problems;

  std::vector<TensorInfo> infos;
  /// One for each of `infos`, and empty where that has a problem.
  std::vector<std::optional<Tensor>> tensors;

  struct Key {
    /// Of the name in lower case.
    std::size_t hash;
    std::size_t position;
  };
  /// Sorted by hash and then name, so that names made to collide still cost only a binary search.
  std::vector<Key> keys;
};

}  // namespace subtile
