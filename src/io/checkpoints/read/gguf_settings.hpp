#pragma once

// What a GGUF file's keys say about its model, apart from the tensors.

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "io/containers/gguf.hpp"
#include "io/json.hpp"

namespace subtile::io {

/// The keys of a model's architecture, which are named here without that prefix.
class Hyperparameters {
 public:
  /// Borrows the keys.
  explicit Hyperparameters(const std::vector<GgufKey>& keys);

  /// Empty for a file that holds only tensors.
  const std::string& architecture() const { return architecture_; }

  /// Null if the key is absent.
  const GgufKey* find(std::string_view name) const;
  /// Empty if it is absent or is no one number.
  std::optional<double> number(std::string_view name) const;
  /// The same, but of a list with a number for each layer it gives the first.
  std::optional<double> first_number(std::string_view name) const;
  std::string text(std::string_view name) const;

 private:
  const std::vector<GgufKey>& keys_;
  std::string architecture_;
};

/// A sentence for each thing that the keys ask a reader to do and that is not implemented here.
std::vector<std::string> unknown_gguf_settings(const std::vector<GgufKey>& keys);

/// A sentence for each thing that the keys say otherwise than a Transformers configuration does.
/// `rope_factors` is the tensor `rope_freqs.weight`, if the file has it.
std::vector<std::string> contradictions(const std::vector<GgufKey>& keys,
                                        const std::optional<Tensor>& rope_factors, Json config);

}  // namespace subtile::io
