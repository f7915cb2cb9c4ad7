#pragma once

// In some architectures AWQ multiplies the columns of an MLP's second layer by a vector, and keeps
// that vector as `scales`, by which the activation before the layer is to be divided. Only a reader
// of AWQ knows to do so, so a conversion divides the columns instead.

#include <map>
#include <string>

#include <subtile/model.hpp>

namespace subtile {

/// The name of each such vector, by the name of its layer's weight.
std::map<std::string, std::string> find_activation_scales(const Model& model);

struct FoldedWeights {
  /// In f32.
  Tensor values;
  /// What rounding the quotients cost, as in `relative_error`.
  double error;
};

FoldedWeights divide_columns(const Tensor& weights, const Tensor& scales);

}  // namespace subtile
