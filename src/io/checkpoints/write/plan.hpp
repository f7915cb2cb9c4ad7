#pragma once

// How tensors are spelt in a model folder: as arrays, and in its configuration.

#include <optional>
#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "io/containers/safetensors.hpp"
#include "io/json.hpp"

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

// What the plans share.

inline constexpr std::string_view kWeightSuffix = ".weight";

inline bool is_layer_weight(const PlannedTensor& tensor) {
  return tensor.shape.size() == 2 && tensor.name.ends_with(kWeightSuffix);
}

inline std::string layer_of(const PlannedTensor& tensor) {
  return tensor.name.substr(0, tensor.name.size() - kWeightSuffix.size());
}

inline std::string json_list(const std::set<std::string>& names) {
  std::string items;
  for (const std::string& name : names) items += (items.empty() ? "" : ", ") + json_string(name);
  return "[" + items + "]";
}

}  // namespace subtile::io
