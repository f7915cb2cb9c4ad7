#pragma once

#include <cstddef>
#include <map>
#include <vector>

#include <subtile/tensor.hpp>

namespace subtile {

/// What `unprepare` must know of the tensor that a segment came from, beside its lowering.
struct Origin {
  Format format;
  /// Copies of the `Codec::side_parts`, by their place among the parts.
  std::map<int, std::vector<std::byte>> side_parts;
  /// Whether the segment is all of that tensor and no more, so that it surely fits the format.
  bool is_whole = false;
};

/// For weights of `shape` that are all of the tensor or a slice of it. A slice keeps only the side
/// parts whose size it does not change.
Origin origin_of(const Tensor& tensor, const Extents& shape);

}  // namespace subtile
