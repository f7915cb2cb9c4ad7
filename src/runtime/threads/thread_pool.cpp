#include "runtime/threads/thread_pool.hpp"

#include <pthread.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <exception>
#include <utility>

#include "base/fail.hpp"
#include "runtime/out_of_memory.hpp"
#include "runtime/threads/cores.hpp"
#include "runtime/threads/worker_pool.hpp"

namespace subtile {
namespace {

std::atomic<int> requested_threads = 0;
/// Zero until it is first needed.
std::atomic<int> default_threads = 0;
std::atomic<Executor*> host_executor = nullptr;
thread_local Executor* scoped_executor = nullptr;
/// Never destroyed: another thread may still be in a call while the process exits.
std::atomic<WorkerPool*> own_pool = nullptr;

/// Null where the library's own pool does the work.
Executor* current_executor() {
  return scoped_executor != nullptr ? scoped_executor : host_executor.load();
}

/// A child of `fork` has none of the pool's threads, and perhaps a lock that one of them held. So
/// it abandons the pool and later makes its own.
void forget_pool() {
  own_pool = nullptr;
  default_threads = 0;
}

// Registered at load time, because a fork could also fall in the middle of a first call.
[[maybe_unused]] const int kForkHandler = pthread_atfork(nullptr, nullptr, forget_pool);

WorkerPool& pool() {
  WorkerPool* current = own_pool;
  if (current != nullptr) return *current;
  auto fresh = std::make_unique<WorkerPool>();
  return own_pool.compare_exchange_strong(current, fresh.get()) ? *fresh.release() : *current;
}

/// The indices of one `parallel_for`, cut into a range for each worker. A worker that has finished
/// its own steals from the others, so one that is slow, or never comes, delays nobody.
class Loop {
 public:
  Loop(std::int64_t count, int workers, FunctionRef<void(std::int64_t, int)> task)
      : range_count_(std::min(workers, kMostRanges)), task_(task) {
    for (int range = 0; range < range_count_; ++range) {
      ranges_[range].next = count * range / range_count_;
      ranges_[range].end = count * (range + 1) / range_count_;
    }
  }

  void work(int worker) noexcept {
    try {
      for (int step = 0; step < range_count_; ++step) drain((worker + step) % range_count_, worker);
    } catch (...) {
      if (!has_failed_.exchange(true)) failure_ = std::current_exception();
    }
  }

  void rethrow_failure() const {
    if (failure_) std::rethrow_exception(failure_);
  }

 private:
  static constexpr int kMostRanges = 64;

  /// A cache line each. `next` is a plain integer so that unused ranges cost no initialisation.
  struct alignas(64) Range {
    std::int64_t next;
    std::int64_t end;
  };

  void drain(int range, int worker) {
    const std::atomic_ref next(ranges_[range].next);
    const std::int64_t end = ranges_[range].end;
    // Looking first keeps an empty range's line shared among the cores.
    while (next.load(std::memory_order_relaxed) < end && !has_failed_) {
      const std::int64_t index = next.fetch_add(1, std::memory_order_relaxed);
      if (index < end) task_(index, worker);
    }
  }

  std::array<Range, kMostRanges> ranges_;
  int range_count_;
  FunctionRef<void(std::int64_t, int)> task_;
  std::atomic<bool> has_failed_ = false;
  std::exception_ptr failure_;
};

}  // namespace

void set_threads(int count) try {
  if (count < 0) fail("the thread count is {}, but must not be negative", count);
  requested_threads = count;
  default_threads = 0;
} catch (...) {
  rethrow_as_error();
}

int threads() try {
  if (const Executor* executor = current_executor()) return std::max(1, executor->threads());
  if (const int count = requested_threads) return count;
  if (const int count = default_threads) return count;
  return default_threads = usable_cores();
} catch (...) {
  rethrow_as_error();
}

void set_executor(Executor* executor) { host_executor = executor; }

ScopedExecutor::ScopedExecutor(Executor& executor)
    : outer_(std::exchange(scoped_executor, &executor)) {}

ScopedExecutor::~ScopedExecutor() { scoped_executor = outer_; }

void start_threads() {
  if (current_executor() == nullptr) pool().reserve(threads());
}

void parallel_for(std::int64_t count, int workers, FunctionRef<void(std::int64_t, int)> task) {
  workers = static_cast<int>(std::min<std::int64_t>(workers, count));
  if (workers <= 1) {
    for (std::int64_t index = 0; index < count; ++index) task(index, 0);
    return;
  }
  Loop loop(count, workers, task);
  const Executor::Work work = [](void* context, int worker) noexcept {
    static_cast<Loop*>(context)->work(worker);
  };
  if (Executor* executor = current_executor()) {
    executor->run(workers, work, &loop);
  } else {
    pool().offer(workers, work, &loop);
  }
  loop.rethrow_failure();
}

}  // namespace subtile
