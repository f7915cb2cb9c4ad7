#pragma once

#include <cstdint>

#include "runtime/region.hpp"

namespace subtile::cpu {

/// Uninitialised memory that starts on a cache line. Throws `Error` if there is not enough.
Region allocate_memory(std::int64_t bytes);

/// `memcpy`, shared among the threads when there is enough to share.
void copy_memory(void* target, const void* source, std::int64_t bytes);

}  // namespace subtile::cpu
