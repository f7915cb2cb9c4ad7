#pragma once

#include <cstdint>

#include <subtile/threads.hpp>

#include "base/function_ref.hpp"

namespace subtile {

/// Calls `task(index, worker)` for each index below `count`, in any order, and returns when all
/// are done. No two tasks run at once under one `worker`, which is below `workers`, so it can pick
/// a thread's scratch. If tasks throw, one of the exceptions is thrown here.
void parallel_for(std::int64_t count, int workers, FunctionRef<void(std::int64_t, int)> task);

}  // namespace subtile
