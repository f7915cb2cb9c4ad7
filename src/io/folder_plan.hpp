#pragma once

// How tensors are spelt in a model folder: as arrays, and in its configuration.

#include <optional>
#include <string>
#include <vector>

#include "io/json.hpp"
#include "io/safetensors.hpp"

namespace subtile::io {

/// One package's way to store quantised layers. A folder has only one.
struct FolderPlan {
  /// Why the package cannot hold such a tensor. Empty if it can.
  std::string (*objection)(const PlannedTensor& tensor);
  /// An array for each of the tensor's parts, then one for `description` if its format needs that.
  std::vector<PlannedArray> (*arrays)(const PlannedTensor& tensor);
  /// The bytes from which a reader learns the shape of a packed tensor.
  std::string (*description)(const PlannedTensor& tensor);
  /// The model's `quantization_config`. Empty if no tensor is quantised.
  std::optional<JsonObject> (*config)(const std::vector<PlannedTensor>& tensors);
};

extern const FolderPlan kCompressedTensorsPlan;
extern const FolderPlan kBitsAndBytesPlan;

}  // namespace subtile::io
