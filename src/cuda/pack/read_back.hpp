#pragma once

#include <cstddef>
#include <functional>
#include <memory>
#include <vector>

#include "formats/lowering.hpp"

namespace subtile::cuda {

/// Gives a prepared matrix's bytes on the host.
using Download = std::function<std::vector<std::byte>()>;

/// The rows that a prepared matrix was packed from. Its bytes are downloaded only if a row is read,
/// so `slice` and `join` can ask for its `matrix` alone.
std::unique_ptr<Lowering> read_back(const LoweredMatrix& matrix, Download download);

}  // namespace subtile::cuda
