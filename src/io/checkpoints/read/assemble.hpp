#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "io/checkpoints/read/config.hpp"
#include "io/containers/safetensors.hpp"

namespace subtile::io {

/// A model's tensors, and what keeps them from being the whole truth about it.
struct Checkpoint {
  std::vector<Entry> entries;
  std::vector<std::string> problems;
};

/// A safetensors model's tensors: one for the arrays of each quantised layer, and one for each
/// other array. A layer that cannot be read gets a problem, and does not hold up the rest.
Checkpoint assemble(const SafetensorsFile& contents, const QuantizationConfig& config);

/// Whether `assemble` could take such an array for a layer's, given the right neighbours.
bool could_start_layer(std::string_view name, std::string_view type, const Extents& shape);

}  // namespace subtile::io
