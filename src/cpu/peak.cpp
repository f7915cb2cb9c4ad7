#include "cpu/peak.hpp"

#include <algorithm>
#include <array>
#include <atomic>
#include <chrono>
#include <cstring>

#include "cpu/memory.hpp"
#include "cpu/processor.hpp"
#include "runtime/threads/thread_pool.hpp"

namespace subtile::cpu {
namespace {

/// The best of these counts: a limit is what the machine does when nothing else disturbs it.
constexpr int kTrials = 3;

struct Strategy {
  /// The bytes that one call reads.
  int span_bytes;
  ReadPattern pattern;
};

double read_rate(const Kernel& kernel) {
  // An eighth of it is no multiple of a page, or all streams would fall in one set of the cache.
  constexpr int kTaskBytes = 1061 << 10;
  // Which of these keeps the most misses in flight differs between processors. The last reads
  // neighbouring pages side by side, as products do.
  constexpr std::array kStrategies = {Strategy{kTaskBytes, {1, 4096}},
                                      Strategy{kTaskBytes, {4, 2048}}, Strategy{kTaskBytes, {8, 0}},
                                      Strategy{16 << 10, {4, 16 << 10}}};
  constexpr std::int64_t kLeastBytes = 256 << 20;
  constexpr std::int64_t kMostBytes = 1 << 30;
  const auto tasks = std::clamp(8 * last_cache_bytes(), kLeastBytes, kMostBytes) / kTaskBytes;
  const Region memory = allocate_memory(tasks * kTaskBytes);
  // Pages that were never written would all be the system's one page of zeros.
  parallel_for(tasks, threads(), [&](std::int64_t task, int) {
    std::memset(memory.address() + task * kTaskBytes, 1, kTaskBytes);
  });
  double best = 0;
  for (int trial = 0; trial < kTrials; ++trial) {
    for (const Strategy& strategy : kStrategies) {
      const int spans = kTaskBytes / strategy.span_bytes;
      const auto read = [&](std::int64_t task, int) {
        for (std::int64_t index = task * spans; index < (task + 1) * spans; ++index) {
          kernel.read(memory.address() + index * strategy.span_bytes, strategy.span_bytes,
                      strategy.pattern);
        }
      };
      const double seconds = seconds_of([&] { parallel_for(tasks, threads(), read); });
      best = std::max(best, tasks * spans * strategy.span_bytes / seconds);
    }
  }
  return best;
}

double operation_rate(const Kernel& kernel) {
  constexpr int kRounds = 20'000;
  constexpr int kTasksPerThread = 32;
  double best = 0;
  // These are short, and the first ones may find two threads on one core.
  for (int trial = 0; trial < 5 * kTrials; ++trial) {
    std::atomic<std::int64_t> multiply_adds = 0;
    const auto spin = [&](std::int64_t, int) { multiply_adds += kernel.spin(kRounds); };
    const double seconds =
        seconds_of([&] { parallel_for(kTasksPerThread * threads(), threads(), spin); });
    best = std::max(best, 2.0 * multiply_adds / seconds);
  }
  return best;
}

}  // namespace

double seconds_of(FunctionRef<void()> work) {
  const auto start = std::chrono::steady_clock::now();
  work();
  return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
}

Peak measure_limits(const Kernel& kernel) { return {read_rate(kernel), operation_rate(kernel)}; }

}  // namespace subtile::cpu
