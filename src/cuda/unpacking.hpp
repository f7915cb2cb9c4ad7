#pragma once

#include <cstddef>
#include <memory>
#include <vector>

#include "formats/lowering.hpp"

namespace subtile::cuda {

/// The inverse of `pack`.
std::unique_ptr<Lowering> unpack(const LoweredMatrix& matrix, std::vector<std::byte> bytes);

}  // namespace subtile::cuda
