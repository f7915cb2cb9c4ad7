#pragma once

#include <subtile/export.hpp>

namespace subtile {

/// Sets how many threads host work uses. Zero means every core that the process may use.
SUBTILE_API void set_threads(int count);

/// How many threads host work uses, the caller's included.
SUBTILE_API int threads();

}  // namespace subtile
