#include "runtime/thread_pool.hpp"

#include <algorithm>
#include <atomic>
#include <future>
#include <thread>
#include <vector>

#include "base/fail.hpp"

namespace subtile {
namespace {

std::atomic<int> requested_threads = 0;

}  // namespace

void set_threads(int count) {
  if (count < 0) fail("the thread count is {}, but must not be negative", count);
  requested_threads = count;
}

int threads() {
  const int count = requested_threads;
  return count > 0 ? count : std::max<int>(1, std::thread::hardware_concurrency());
}

void parallel_for(std::int64_t count, int workers, FunctionRef<void(std::int64_t, int)> task) {
  std::atomic<std::int64_t> next = 0;
  const auto work = [&](int worker) {
    for (std::int64_t index = next++; index < count; index = next++) task(index, worker);
  };
  std::vector<std::future<void>> others;
  for (int worker = 1; worker < std::min<std::int64_t>(workers, count); ++worker) {
    others.push_back(std::async(std::launch::async, work, worker));
  }
  work(0);
  for (auto& other : others) other.get();
}

}  // namespace subtile
