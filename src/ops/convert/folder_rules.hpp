#pragma once

// A model folder is for Transformers, which unpacks a layer only where its own module is a
// `Linear`. A checkpoint does not give the modules' classes, so they are told from names and from
// the model's type, and whatever is in doubt stays dense.

#include <string>
#include <string_view>
#include <vector>

#include <subtile/convert.hpp>

#include "io/containers/stored_array.hpp"

namespace subtile {

class FolderRules {
 public:
  /// Throws if Transformers could not load a folder that is made of the model in that way, or would
  /// get another model from it.
  FolderRules(const Model& model, const ConvertOptions& options);

  /// Why a dense tensor should not be packed, in any format. Empty if it may be.
  std::string reason_to_stay_dense(const std::string& name) const;
  /// Why Transformers could not unpack such a tensor. Empty if it could.
  std::string objection(const io::PlannedTensor& tensor) const;
  /// Throws if Transformers could not load the model with its tensors in these formats.
  void check(const std::vector<io::PlannedTensor>& tensors) const;

 private:
  /// The first of the model's types that matches, or null.
  const std::string* find_type(std::string_view patterns) const;

  /// Whether it is a language model with encoders of images or sound, which stay dense.
  bool has_towers_;
  /// Those of the configuration and of the ones inside it.
  std::vector<std::string> model_types_;
  bool has_blocks_ = false;
};

}  // namespace subtile
