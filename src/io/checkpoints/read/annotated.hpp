#pragma once

// Tensors that safetensors has no type for, stored as arrays of bytes and described in the file's
// metadata. docs/files.md defines the scheme.

#include <string_view>
#include <vector>

#include "io/checkpoints/read/layer.hpp"
#include "io/containers/safetensors.hpp"

namespace subtile::io {

inline constexpr std::string_view kAnnotationPrefix = "subtile.";
/// Followed by a tensor's name.
inline constexpr std::string_view kTensorAnnotationPrefix = "subtile.tensor.";
/// Marks a file that is whole, though its name is like a shard's.
inline constexpr std::string_view kWholeFileKey = "subtile.whole";

/// Throws if the metadata is of a later version than this one.
void check_annotation_version(const TextMetadata& metadata);

/// The prefix is the tensor's name.
Tensor read_annotated(Layer& layer, std::string_view annotation);

/// The arrays that hold the tensor's parts. Adds to `metadata` what is needed to read them.
std::vector<PlannedArray> plan_arrays(const PlannedTensor& tensor, TextMetadata& metadata);

}  // namespace subtile::io
