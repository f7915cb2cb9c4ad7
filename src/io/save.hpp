#pragma once

#include <optional>
#include <string>
#include <vector>

#include "base/function_ref.hpp"
#include "io/containers/stored_array.hpp"
#include "io/model.hpp"

namespace subtile::io {

enum class Container { kGguf, kSafetensors, kNpy, kCompressedTensors, kBitsAndBytes };

constexpr bool is_folder(Container container) {
  return container == Container::kCompressedTensors || container == Container::kBitsAndBytes;
}

/// By the extension, and for a folder by the format that was asked for. Throws for an extension
/// that is not known.
Container container_of(const std::string& path, const std::optional<Format>& format = {});

/// Why the container cannot hold such a tensor. Empty if it can.
std::string objection(Container container, const PlannedTensor& tensor);

/// What to write. Only one tensor need exist at a time.
struct Output {
  std::vector<PlannedTensor> tensors;
  /// Gives each of `tensors` in turn, on the CPU.
  FunctionRef<Tensor(std::size_t)> source;
  /// The model whose metadata carries over, or an empty one.
  const ModelState& origin;
  /// The format that was asked for.
  std::optional<Format> main_format;
  /// For a GGUF, the keys to add to the origin's.
  std::vector<GgufSetting> gguf_settings;
};

/// Throws what `write_model` would throw before it asks for a tensor, and leaves nothing.
void check_output(const std::string& path, const Output& output);

/// Writes all or nothing, and names `path` in its errors.
void write_model(const std::string& path, const Output& output);

}  // namespace subtile::io
