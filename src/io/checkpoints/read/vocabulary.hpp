#pragma once

// The methods, settings and spare arrays that the reader understands or knows to be harmless. Many
// checkpoints look like GPTQ or FP8 and also rotate or rescale x while the model runs, so whatever
// is not listed here is a problem of the model.

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include <subtile/tensor.hpp>

#include "io/json.hpp"

namespace subtile::io {

/// What a model's quantisation settings ask for that is not implemented here.
struct Unknowns {
  /// Looks through one configuration's settings, and those of its single layers.
  void add(Json settings);

  /// A sentence for each.
  std::vector<std::string> problems;
  /// The first of them that is a way to lay out weights, as in "format 'lut-b'". Empty if none is.
  std::string layout;
};

/// Whether a model gives the same results without this tensor. It may read the tensor's values.
bool is_harmless(std::string_view name, const std::optional<Tensor>& tensor);

/// Whether the name is that of a weight's scales, zero points or the like.
bool is_quantization_parameter(std::string_view name);

}  // namespace subtile::io
