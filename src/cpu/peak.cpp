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

struct Way {
  /// The bytes that one call reads.
  int window;
  ReadPattern pattern;
};

double read_rate(const Kernel& kernel) {
  // An eighth of it is no multiple of a page, or all streams would fall in one set of the cache.
  constexpr int kPieceBytes = 1061 << 10;
  // Which of these keeps the most misses in flight differs between processors. The last reads
  // neighbouring pages side by side, as products do.
  constexpr std::array kWays = {Way{kPieceBytes, {1, 4096}}, Way{kPieceBytes, {4, 2048}},
                                Way{kPieceBytes, {8, 0}}, Way{16 << 10, {4, 16 << 10}}};
  constexpr std::int64_t kLeastBytes = 256 << 20;
  constexpr std::int64_t kMostBytes = 1 << 30;
  const auto pieces = std::clamp(8 * last_cache_bytes(), kLeastBytes, kMostBytes) / kPieceBytes;
  const Region memory = allocate_memory(pieces * kPieceBytes);
  // Pages that were never written would all be the system's one page of zeros.
  parallel_for(pieces, threads(), [&](std::int64_t piece, int) {
    std::memset(memory.address() + piece * kPieceBytes, 1, kPieceBytes);
  });
  double best = 0;
  for (int trial = 0; trial < kTrials; ++trial) {
    for (const Way& way : kWays) {
      const int windows = kPieceBytes / way.window;
      const auto read = [&](std::int64_t piece, int) {
        for (std::int64_t index = piece * windows; index < (piece + 1) * windows; ++index) {
          kernel.read(memory.address() + index * way.window, way.window, way.pattern);
        }
      };
      const double seconds = seconds_of([&] { parallel_for(pieces, threads(), read); });
      best = std::max(best, pieces * windows * way.window / seconds);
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
