#include "cpu/peak.hpp"

#include <algorithm>
#include <array>
#include <atomic>
#include <chrono>
#include <cstring>

#include "cpu/memory.hpp"
#include "cpu/processor.hpp"
#include "runtime/thread_pool.hpp"

namespace subtile::cpu {
namespace {

/// The best of these counts: a limit is what the machine does when nothing else disturbs it.
constexpr int kTrials = 3;

double read_rate(const Kernel& kernel) {
  // Which of these keeps the most misses in flight differs between processors.
  constexpr std::array kPatterns = {ReadPattern{1, 4096}, ReadPattern{4, 2048}, ReadPattern{8, 0}};
  // Not a power of two, or all streams would fall in one set of the cache.
  constexpr std::int64_t kPieceBytes = 1061 << 10;
  constexpr std::int64_t kLeastBytes = 256 << 20;
  constexpr std::int64_t kMostBytes = 1 << 30;
  const auto pieces = std::clamp(8 * last_cache_bytes(), kLeastBytes, kMostBytes) / kPieceBytes;
  const Region memory =
      allocate_memory((pieces + 1) * kPieceBytes);  // Prefetches run past the end.
  // Pages that were never written would all be the system's one page of zeros.
  parallel_for(pieces, threads(), [&](std::int64_t piece, int) {
    std::memset(memory.address() + piece * kPieceBytes, 1, kPieceBytes);
  });
  double best = 0;
  for (int trial = 0; trial < kTrials; ++trial) {
    for (const ReadPattern pattern : kPatterns) {
      const auto read = [&](std::int64_t piece, int) {
        kernel.read(memory.address() + piece * kPieceBytes, kPieceBytes, pattern);
      };
      const double seconds = seconds_of([&] { parallel_for(pieces, threads(), read); });
      best = std::max(best, pieces * kPieceBytes / seconds);
    }
  }
  return best;
}

double operation_rate(const Kernel& kernel) {
  constexpr int kRounds = 20'000;
  constexpr int kTasksPerThread = 32;
  double best = 0;
  for (int trial = 0; trial < kTrials; ++trial) {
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
