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
std::atomic<ThreadTeam*> own_team = nullptr;

/// Null where the library's own pool does the work.
Executor* current_executor() {
  return scoped_executor != nullptr ? scoped_executor : host_executor.load();
}

/// A child of `fork` has none of the team's threads, and perhaps a lock that one of them held. So
/// it abandons the team and later makes its own.
void forget_team() {
  own_team = nullptr;
  default_threads = 0;
}

// Registered at load time, because a fork could also fall in the middle of a first call.
[[maybe_unused]] const int kForkHandler = pthread_atfork(nullptr, nullptr, forget_team);

ThreadTeam& team() {
  ThreadTeam* current = own_team;
  if (current != nullptr) return *current;
  auto fresh = std::make_unique<ThreadTeam>();
  return own_team.compare_exchange_strong(current, fresh.get()) ? *fresh.release() : *current;
}

/// The indices of one `parallel_for`, cut into a share for each worker. A worker that has finished
/// its own takes from the others, so one that is slow, or never comes, delays nobody.
class Loop {
 public:
  Loop(std::int64_t count, int workers, FunctionRef<void(std::int64_t, int)> task)
      : share_count_(std::min(workers, kMostShares)), task_(task) {
    for (int share = 0; share < share_count_; ++share) {
      shares_[share].next = count * share / share_count_;
      shares_[share].end = count * (share + 1) / share_count_;
    }
  }

  void work(int worker) noexcept {
    try {
      for (int turn = 0; turn < share_count_; ++turn) drain((worker + turn) % share_count_, worker);
    } catch (...) {
      if (!has_failed_.exchange(true)) failure_ = std::current_exception();
    }
  }

  void rethrow_failure() const {
    if (failure_) std::rethrow_exception(failure_);
  }

 private:
  static constexpr int kMostShares = 64;

  /// A cache line each. `next` is a plain integer so that unused shares cost no initialisation.
  struct alignas(64) Share {
    std::int64_t next;
    std::int64_t end;
  };

  void drain(int share, int worker) {
    const std::atomic_ref next(shares_[share].next);
    const std::int64_t end = shares_[share].end;
    // Looking first keeps an empty share's line shared among the cores.
    while (next.load(std::memory_order_relaxed) < end && !has_failed_) {
      const std::int64_t index = next.fetch_add(1, std::memory_order_relaxed);
      if (index < end) task_(index, worker);
    }
  }

  std::array<Share, kMostShares> shares_;
  int share_count_;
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
  if (current_executor() == nullptr) team().reserve(threads());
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
    team().offer(workers, work, &loop);
  }
  loop.rethrow_failure();
}

}  // namespace subtile
