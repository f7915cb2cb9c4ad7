#pragma once

#include "runtime/backend.hpp"

namespace subtile::cuda {

/// The device of that index, or null past the last one.
Backend* find_backend(int index);

}  // namespace subtile::cuda
