#pragma once

#include <array>
#include <cstddef>
#include <cstdint>

#include <subtile/device.hpp>

#include "cuda/arguments.hpp"

namespace subtile::cuda {

struct Dequantization {
  DeviceWeights weights;
  std::array<float, 16> table;
  const std::int32_t* column_sources;  ///< As in `LoweredMatrix`, or null.
  std::int64_t source_columns;
  std::byte* target;
  Real type;
};

void launch_dequantization(Dequantization work, Stream stream);

}  // namespace subtile::cuda
