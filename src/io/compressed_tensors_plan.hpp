#pragma once

// How tensors are spelt in a compressed-tensors model: as arrays, and in its configuration.

#include <optional>
#include <string>
#include <vector>

#include "io/json.hpp"
#include "io/safetensors.hpp"

namespace subtile::io {

/// Why compressed-tensors cannot hold such a tensor. Empty if it can.
std::string compressed_tensors_objection(const PlannedTensor& tensor);

/// An array for each of the tensor's parts, then a `weight_shape` if its format needs one.
std::vector<PlannedArray> compressed_tensors_arrays(const PlannedTensor& tensor);

/// The model's `quantization_config`. Empty if no tensor is quantised.
std::optional<JsonObject> compressed_tensors_config(const std::vector<PlannedTensor>& tensors);

}  // namespace subtile::io
