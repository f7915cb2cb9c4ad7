#pragma once

#include <optional>
#include <string>
#include <vector>

#include <subtile/model.hpp>

#include "io/containers/gguf.hpp"
#include "io/containers/imatrix.hpp"

namespace subtile {

/// An importance matrix that has been read, and found to fit a model.
class ImportanceFile {
 public:
  /// Throws, naming the tensor, for an entry that the model has no matrix of that size for.
  ImportanceFile(const std::string& path, const Model& model);

  bool contains(const std::string& name) const { return matrix_.entries.contains(name); }
  /// `[K]`, or `[E, K]` for a stack of E matrices. Nothing if the file has no entry for the tensor.
  std::optional<Tensor> importance_of(const std::string& name, const Extents& shape) const;

  /// The keys in which a GGUF records what it was quantised with.
  std::vector<io::GgufSetting> settings() const;

 private:
  std::string path_;
  io::ImportanceMatrix matrix_;
};

}  // namespace subtile
