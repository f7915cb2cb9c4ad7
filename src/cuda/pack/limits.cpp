#include <algorithm>

#include "base/fail.hpp"
#include "cuda/pack/packer.hpp"

namespace subtile::cuda {

Geometry geometry_of(const LoweredMatrix& matrix) {
  if (std::max(matrix.rows, matrix.columns) > kLargestExtent) {
    fail("weights of [{}, {}] exceed the CUDA limit of {} for an extent", matrix.rows,
         matrix.columns, kLargestExtent);
  }
  return make_geometry(matrix.encoding, matrix.rows, matrix.columns);
}

}  // namespace subtile::cuda
