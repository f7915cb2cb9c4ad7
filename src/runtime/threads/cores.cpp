#include "runtime/threads/cores.hpp"

#include <sched.h>

#include <algorithm>
#include <array>
#include <cstdint>
#include <fstream>
#include <thread>

#include "base/arithmetic.hpp"

namespace subtile {
namespace {

int allowed_cores() {
#ifdef __linux__
  std::array<cpu_set_t, 8> mask{};  // One set holds only 1024 cores.
  if (sched_getaffinity(0, sizeof mask, mask.data()) == 0) {
    return CPU_COUNT_S(sizeof mask, mask.data());
  }
#endif
  return std::max(1, static_cast<int>(std::thread::hardware_concurrency()));
}

/// One group's own limit. Version 2 writes "max" for none, and version 1 writes -1.
std::optional<int> group_limit(const std::string& folder) {
  std::int64_t quota = 0;
  std::int64_t period = 0;
  if (std::ifstream file(folder + "/cpu.max"); file) {
    file >> quota >> period;
  } else {
    std::ifstream(folder + "/cpu.cfs_quota_us") >> quota;
    std::ifstream(folder + "/cpu.cfs_period_us") >> period;
  }
  if (quota <= 0 || period <= 0) return std::nullopt;
  return static_cast<int>(divide_up(quota, period));
}

}  // namespace

std::optional<int> core_limit(const std::string& membership, const std::string& mount) {
  std::optional<int> tightest;
  std::ifstream file(membership);
  // Each line is "id:controllers:path". Version 2 lists no controllers.
  for (std::string id, controllers, path; std::getline(file, id, ':') &&
                                          std::getline(file, controllers, ':') &&
                                          std::getline(file, path);) {
    const bool is_version_2 = controllers.empty();
    if (!is_version_2 && (',' + controllers + ',').find(",cpu,") == std::string::npos) continue;
    const std::string root = is_version_2 ? mount : mount + "/cpu";
    // Every ancestor's limit applies. In a container, the group itself is mounted as the root.
    for (path += '/'; path.find('/') != std::string::npos;) {
      path.erase(path.rfind('/'));
      const std::optional<int> limit = group_limit(root + path);
      if (limit && (!tightest || *limit < *tightest)) tightest = limit;
    }
  }
  return tightest;
}

int usable_cores() {
  const int allowed = allowed_cores();
  return std::min(allowed, core_limit("/proc/self/cgroup", "/sys/fs/cgroup").value_or(allowed));
}

}  // namespace subtile
