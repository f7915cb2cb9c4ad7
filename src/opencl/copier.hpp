#pragma once

#include "copy/copier.hpp"

namespace subtile::opencl {

/// For a device that exists.
Copier& find_copier(int index);

}  // namespace subtile::opencl
