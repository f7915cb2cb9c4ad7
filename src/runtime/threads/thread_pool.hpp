#pragma once

#include <cstdint>

#include <subtile/threads.hpp>

#include "base/function_ref.hpp"

namespace subtile {

/// Calls `task(index, worker)` for each index below `count`, in any order, and returns when all
/// are done. No two tasks run at once under one `worker`, which is below `workers`, so it can pick
/// a thread's scratch. If tasks throw, one of the exceptions is thrown here, and tasks that had not
/// begun may be left out.
///
/// A worker mostly gets neighbouring indices in rising order, so it can prefetch for the next.
void parallel_for(std::int64_t count, int workers, FunctionRef<void(std::int64_t, int)> task);

/// Creates the threads now, so that a later `parallel_for` allocates nothing.
void start_threads();

}  // namespace subtile
