#include "ops/convert/importance_file.hpp"

#include <algorithm>
#include <cstdint>

#include "base/fail.hpp"
#include "io/input_file.hpp"
#include "io/text.hpp"
#include "runtime/mapped_file.hpp"
#include "runtime/tensor.hpp"

namespace subtile {
namespace {

Extents importance_shape(const Extents& weights) {
  if (weights.size() < 2) return {0};
  if (weights.size() == 2) return {weights.back()};
  return {size_of({weights.begin(), weights.end() - 2}), weights.back()};
}

}  // namespace

ImportanceFile::ImportanceFile(const std::string& path, const Model& model) : path_(path) {
  io::check_path(path);
  io::in_file(path, [&] {
    const Region file = io::map_file(path);
    const FileGuard guard({&file, 1});
    matrix_ = io::read_imatrix(file);
    for (const auto& [name, values] : matrix_.entries) {
      if (!model.contains(name)) {
        // One model may be stored with a copy of its embeddings as the output layer, or without.
        if (name == "output.weight") continue;
        fail("it is of another model: it has an entry for {}, and this model has no such tensor",
             io::quote(name));
      }
      const Extents& shape = model.info(name).shape;
      if (const std::int64_t wanted = size_of(importance_shape(shape));
          std::ssize(values) != wanted) {
        fail("it is of another model: it has {} values for {}, which is {} and needs {}",
             values.size(), io::quote(name), describe(shape), wanted);
      }
    }
  });
}

std::optional<Tensor> ImportanceFile::importance_of(const std::string& name,
                                                    const Extents& shape) const {
  const auto entry = matrix_.entries.find(name);
  if (entry == matrix_.entries.end()) return std::nullopt;
  Tensor importance = empty(importance_shape(shape), "f32");
  std::ranges::copy(std::as_bytes(std::span(entry->second)),
                    packed_matrix(importance).parts.front().begin());
  return importance;
}

std::vector<io::GgufSetting> ImportanceFile::settings() const {
  std::vector<io::GgufSetting> settings = {
      {"quantize.imatrix.file", io::name_of(path_)},
      {"quantize.imatrix.entries_count", static_cast<std::uint32_t>(matrix_.entries.size())}};
  if (!matrix_.dataset.empty())
    settings.push_back({"quantize.imatrix.dataset", io::name_of(matrix_.dataset)});
  if (matrix_.chunks > 0) {
    settings.push_back(
        {"quantize.imatrix.chunks_count", static_cast<std::uint32_t>(matrix_.chunks)});
  }
  return settings;
}

}  // namespace subtile
