// Times what lies around the CPU's products: starting the pool's threads, and preparing weights.

#include <algorithm>
#include <atomic>
#include <chrono>
#include <cstdio>
#include <vector>

#include <subtile/subtile.hpp>

#include "cpu/peak.hpp"
#include "runtime/thread_pool.hpp"

namespace subtile {
namespace {

double median_seconds(int repeats, FunctionRef<void()> work) {
  std::vector<double> seconds(repeats);
  for (double& elapsed : seconds) elapsed = cpu::seconds_of(work);
  std::ranges::sort(seconds);
  return seconds[repeats / 2];
}

void print_pool() {
  const int count = threads();
  // Tasks that did nothing would all be done by the caller, so each waits for the others to begin.
  const double seconds = median_seconds(2001, [&] {
    std::atomic<int> begun = 0;
    const auto deadline = std::chrono::steady_clock::now() + std::chrono::milliseconds(1);
    parallel_for(count, count, [&](std::int64_t, int) {
      ++begun;
      while (begun < count && std::chrono::steady_clock::now() < deadline) {
      }
    });
  });
  std::printf("Starting and joining %d warm threads: %.1f µs\n\n", count, seconds * 1e6);
}

void print_prepare() {
  constexpr int kRepeats = 5;
  std::puts("| format | prepare, GB/s of file | copy into new memory | share | size over file |");
  std::puts("|---|--:|--:|--:|--:|");
  for (const char* format : {"f16", "q8_0", "q6_k", "q5_0", "q4_k", "q4_0", "int4g128", "q2_k"}) {
    const Tensor tensor = random({14336, 4096}, format);
    // Nothing is freed until the end, so both sides pay for fresh pages.
    std::vector<Weights> prepared;
    std::vector<Tensor> copies;
    const double preparing = median_seconds(kRepeats, [&] { prepared.push_back(prepare(tensor)); });
    const double copying = median_seconds(kRepeats, [&] {
      copies.push_back(empty(tensor.shape(), format));
      copy(copies.back(), tensor);
    });
    const auto bytes = static_cast<double>(tensor.bytes());
    std::printf("| %s | %.1f | %.1f | %.0f%% | %+.1f%% |\n", format, bytes / preparing / 1e9,
                bytes / copying / 1e9, 100 * copying / preparing,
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
