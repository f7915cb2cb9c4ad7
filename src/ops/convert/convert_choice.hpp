#pragma once

#include <optional>
#include <string>
#include <unordered_map>
#include <vector>

#include <subtile/convert.hpp>

#include "io/save.hpp"
#include "ops/convert/folder_rules.hpp"
#include "ops/convert/mixture.hpp"

namespace subtile {

struct FormatChoice {
  Format format;
  /// Why it is not the format that was asked for, or not the tensor's own. Empty if it is.
  std::string note;
};

/// What a conversion was asked for, and what that means for each tensor.
class ConversionRequest {
 public:
  /// Throws if the output has no such format, or cannot hold the model.
  ConversionRequest(const Model& model, const std::string& path, const ConvertOptions& options);

  io::Container container() const { return container_; }
  /// The format that was asked for as the container spells it, or the mixture's base.
  const std::optional<Format>& format() const { return format_; }
  /// Null for one format throughout.
  const Mixture* mixture() const { return mixture_; }

  /// It reads no more than the tensor's zero points and groups.
  FormatChoice choose(const std::string& name, const Tensor& tensor) const;
  /// Whether a GGUF model's scaled weight goes to a GGUF unchanged, and so with its `.scale`.
  bool keeps_scale(const std::string& name, const Tensor& tensor) const;
  /// Throws if the tensors, in the formats that were chosen, do not make a model together.
  void check(const std::vector<io::PlannedTensor>& tensors) const {
    if (folder_) folder_->check(tensors);
  }

 private:
  std::optional<Format> wanted_format(const std::string& name) const;
  std::string reason_to_keep(const std::string& name, const Tensor& tensor) const;
  FormatChoice fitted_to_rows(const Format& wanted, std::int64_t columns) const;
  std::string objection(const io::PlannedTensor& tensor) const;
  /// Without a change of values: the tensor's own format if the container has it, or else f32.
  FormatChoice keep(const std::string& name, const Tensor& tensor, const std::string& note) const;

  std::optional<Format> format_;
  io::Container container_;
  const Mixture* mixture_ = nullptr;
  std::unordered_map<std::string, Format> formats_in_mixture_;
  /// Whether the user picked the tensors, which overrides what is usually left alone.
  bool are_tensors_named_;
  /// That of a GGUF model.
  std::string architecture_;
  std::optional<FolderRules> folder_;
};

}  // namespace subtile
