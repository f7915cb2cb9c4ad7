#pragma once

#include <cassert>

/// Checks a promise in debug builds, in host, device and constexpr code. `NDEBUG` removes it.
#define SUBTILE_ASSERT(condition, message) assert((condition) && (message))
