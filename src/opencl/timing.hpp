#pragma once

#include <vector>

#include "opencl/session.hpp"
#include "runtime/backend.hpp"

namespace subtile::opencl {

/// As `Backend::time`, on the session's default queue.
std::vector<double> time_work(const Session& session, FunctionRef<void(Stream)> enqueue,
                              int repeats);

/// Times a kernel that only reads a buffer of several times `cache_bytes`, and one that only does
/// f32 multiply-adds.
Peak measure_limits(Session& session, std::int64_t cache_bytes);

}  // namespace subtile::opencl
