#pragma once

#include <optional>
#include <string>

#include <subtile/model.hpp>

#include "io/save.hpp"

namespace subtile {

/// What a conversion was asked for, with the format spelt as its container has it.
struct ConversionRequest {
  /// Throws if the container has no such format.
  ConversionRequest(io::Container target, const std::optional<Format>& wanted, bool named);

  io::Container container;
  std::optional<Format> format;
  /// Whether the user picked the tensors, which overrides what is usually left alone.
  bool are_tensors_named;
};

struct FormatChoice {
  Format format;
  /// Why it is not the format that was asked for, or not the tensor's own. Empty if it is.
  std::string note;
};

/// The format to write one tensor in. It reads no more than the tensor's zero points and groups.
FormatChoice choose_format(const ConversionRequest& request, const std::string& name,
                           const Tensor& tensor);

}  // namespace subtile
