#pragma once

#include <vector>

#include "io/checkpoints/read/config.hpp"
#include "io/containers/safetensors.hpp"

namespace subtile::io {

/// A safetensors model's tensors: one for the arrays of each quantised layer, and one for each
/// other array. A layer that cannot be read gets a problem, and does not hold up the rest.
std::vector<Entry> assemble(const SafetensorsFile& contents, const QuantizationConfig& config);

}  // namespace subtile::io
