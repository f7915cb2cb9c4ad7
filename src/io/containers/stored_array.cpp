#include "io/containers/stored_array.hpp"

#include "io/text.hpp"
#include "runtime/tensor.hpp"

namespace subtile::io {

std::int64_t element_count(const Extents& shape) {
  std::int64_t count = 1;
  for (const std::int64_t extent : shape) count *= extent;
  return count;
}

Tensor stored_tensor(Extents shape, const Format& format, std::vector<Region> parts) {
  return make_tensor({std::move(shape), format, Device(), std::move(parts), /*is_writable=*/false});
}

Entry make_entry(std::string name, const Tensor& tensor) {
  return {{std::move(name), tensor.shape(), tensor.format().name(), tensor.bytes()}, tensor};
}

Entry make_entry(const StoredArray& array) {
  if (array.is_known) {
    return make_entry(array.name, stored_tensor(array.shape, array.type, {array.data}));
  }
  return {{array.name, array.shape, printable(array.type), array.data.bytes,
           "it is of " + quote(array.type) + ", which this version cannot read"}};
}

}  // namespace subtile::io
