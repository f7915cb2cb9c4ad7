#pragma once

#include <optional>

#include "attention/problem.hpp"
#include "ggml/cuda/pass/step.hpp"

namespace subtile::ggml::cuda {

/// The tensor that owns the memory which `tensor` is a view of, or else `tensor` itself.
inline const ggml_tensor* owner_of(const ggml_tensor* tensor) {
  return tensor->view_src != nullptr ? tensor->view_src : tensor;
}

/// Whether a tensor that is a model's weight should be kept in the library's layout.
bool is_worth_preparing(const ggml_tensor& tensor);

/// The step for one node, whose operands have an `owner` and no `value` yet. It is `Erased` for a
/// node without work, and nothing for one that the card cannot run.
std::optional<Step> lower(const ggml_tensor& node);

attention::Problem problem_of(const Attention& step);

}  // namespace subtile::ggml::cuda
