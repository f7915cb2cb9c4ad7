#pragma once

#include "copy/copier.hpp"

namespace subtile::cuda {

/// For a device that exists.
Copier& find_copier(int index);

}  // namespace subtile::cuda
