#pragma once

#include <optional>
#include <string>

namespace subtile {

/// The cores that the calling thread may run on, or fewer if its control group has a CPU limit.
int usable_cores();

/// The tightest CPU limit on a process, in cores and rounded up, under either version of Linux's
/// control groups. `membership` is its `cgroup` file and `mount` the folder of the hierarchy.
std::optional<int> core_limit(const std::string& membership, const std::string& mount);

}  // namespace subtile
