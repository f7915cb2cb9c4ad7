#pragma once

#include "cpu/kernel.hpp"
#include "runtime/backend.hpp"

namespace subtile::cpu {

/// The seconds that one call of `work` takes.
double seconds_of(FunctionRef<void()> work);

/// What all threads reach together: reading memory that no cache holds, and running the kernel's
/// multiplications on registers alone.
Peak measure_limits(const Kernel& kernel);

}  // namespace subtile::cpu
