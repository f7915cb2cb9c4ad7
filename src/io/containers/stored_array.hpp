#pragma once

#include <optional>
#include <string>
#include <vector>

#include <subtile/model.hpp>

#include "runtime/region.hpp"

namespace subtile::io {

/// The product of the extents of a shape that `part_bytes` has accepted.
std::int64_t element_count(const Extents& shape);

/// One tensor as a container sees it. A quantised weight can be several.
struct StoredArray {
  std::string name;
  /// A format's name if `is_known`, and otherwise the file's own word.
  std::string type;
  Extents shape;
  Region data;
  bool is_known = true;

  std::int64_t size() const { return element_count(shape); }
};

/// One tensor of a model. It lacks `tensor` exactly when it has a problem.
struct Entry {
  TensorInfo info;
  std::optional<Tensor> tensor;
};

/// A read-only tensor over a file's bytes. Throws unless the parts have the right sizes.
Tensor stored_tensor(Extents shape, const Format& format, std::vector<Region> parts);

Entry make_entry(std::string name, const Tensor& tensor);
Entry make_entry(const StoredArray& array);

/// A tensor that is about to be written: all that a header needs.
struct PlannedTensor {
  std::string name;
  Extents shape;
  Format format;
};

}  // namespace subtile::io
