// Times what lies around the CPU's products: starting the pool's threads, and preparing weights.

#include <algorithm>
#include <chrono>
#include <cstdio>
#include <vector>

#ifdef __GLIBC__
#include <malloc.h>
#endif

#include <subtile/subtile.hpp>

#include "cpu/peak.hpp"
#include "runtime/threads/thread_pool.hpp"

namespace subtile {
namespace {

double median_seconds(int repeats, FunctionRef<void()> work) {
  std::vector<double> seconds(repeats);
  for (double& elapsed : seconds) elapsed = cpu::seconds_of(work);
  std::ranges::sort(seconds);
  return seconds[repeats / 2];
}

void print_pool() {
  using Clock = std::chrono::steady_clock;
  struct alignas(64) Stamp {
    Clock::time_point time;
  };
  constexpr int kRepeats = 2001;
  const int count = threads();
  std::vector<Stamp> begun(count);
  std::vector<double> microseconds;
  for (int repeat = 0; repeat < kRepeats; ++repeat) {
    const auto start = Clock::now();
    // Tasks that did nothing would all be done by the caller. If it takes a second one anyway,
    // that shows as a start of 50 µs or more.
    parallel_for(count, count, [&](std::int64_t task, int) {
      const auto now = Clock::now();
      begun[task].time = now;
      while (Clock::now() < now + std::chrono::microseconds(50)) {
      }
    });
    auto last = start;
    for (const Stamp& stamp : begun) last = std::max(last, stamp.time);
    microseconds.push_back(std::chrono::duration<double, std::micro>(last - start).count());
  }
  std::ranges::sort(microseconds);
  std::printf("Until the last of %d warm threads begins: %.1f µs\n\n", count,
              microseconds[kRepeats / 2]);
}

void print_prepare() {
  constexpr int kRepeats = 5;
#ifdef __GLIBC__
  // Or the smaller matrices would get the used pages of those before them.
  mallopt(M_MMAP_THRESHOLD, 1 << 20);
#endif
  std::puts("| format | GB/s of file | of a copy into new pages | into used pages | size |");
  std::puts("|---|--:|--:|--:|--:|");
  for (const char* format : {"f16", "q8_0", "q6_k", "q5_k", "q4_k", "q4_0", "int4g128", "iq4_xs",
                             "mxfp4", "q3_k", "q2_k", "tq2_0", "iq2_xxs"}) {
    const Tensor tensor = random({14336, 4096}, format);
    // Nothing is freed until the end, so both sides pay for fresh pages.
    std::vector<Weights> prepared;
    std::vector<Tensor> copies;
    const double preparing = median_seconds(kRepeats, [&] { prepared.push_back(prepare(tensor)); });
    const double copying = median_seconds(kRepeats, [&] {
      copies.push_back(empty(tensor.shape(), format));
      copy(copies.back(), tensor);
    });
    const double recopying = median_seconds(kRepeats, [&] { copy(copies.back(), tensor); });
    const auto bytes = static_cast<double>(tensor.bytes());
    std::printf("| %s | %.1f | %.0f%% | %.0f%% | %+.1f%% |\n", format, bytes / preparing / 1e9,
                100 * copying / preparing, 100 * recopying / preparing,
                100 * (prepared.front().bytes() / bytes - 1));
  }
}

}  // namespace
}  // namespace subtile

int main() try {
  std::printf("%s\n\n", subtile::Device().description().c_str());
  subtile::print_pool();
  subtile::print_prepare();
  return 0;
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
