#pragma once

// llama.cpp multiplies a layer's product by the tensor `<layer>.scale`, which has one number, or
// one for each expert. NVFP4 keeps its second level of scale there, and BitNet its only one.

#include <string>
#include <string_view>
#include <vector>

#include "io/containers/stored_array.hpp"

namespace subtile::io {

/// Makes each such tensor a part of its layer's weight, which then has a `-scaled` format.
void fold_scales(std::vector<Entry>& entries, std::string_view architecture);

/// The inverse, for a weight that `fold_scales` made: its own tensor, and its `.scale`.
std::vector<NamedTensor> unfold_scale(const std::string& name, const Tensor& weight);

}  // namespace subtile::io
