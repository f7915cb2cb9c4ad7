#include "runtime/threads/worker_pool.hpp"

#include <algorithm>
#include <chrono>
#include <exception>
#include <thread>

namespace subtile {
namespace {

/// Longer than the gaps between a model's products, since waking a thread takes tens of
/// microseconds, and too short to matter to an idle program.
constexpr std::chrono::microseconds kAwakeTime{300};
/// One to three microseconds of pausing.
constexpr int kPausesPerLook = 64;

void pause_core() {
#if defined(__x86_64__)
  __builtin_ia32_pause();
#elif defined(__aarch64__)
  asm volatile("isb");
#endif
}

enum class Manners { kKeepCore, kYieldCore };

/// Whether the condition came true within `kAwakeTime`.
template <class Condition>
bool spin_until(const Condition& is_met, Manners manners) {
  if (is_met()) return true;
  const auto deadline = std::chrono::steady_clock::now() + kAwakeTime;
  do {
    for (int pause = 0; pause < kPausesPerLook; ++pause) {
      if (is_met()) return true;
      pause_core();
    }
    if (manners == Manners::kYieldCore) std::this_thread::yield();
  } while (std::chrono::steady_clock::now() < deadline);
  return false;
}

}  // namespace

// The sleeper writes the flag and then reads the condition; the waker does the reverse. Both orders
// are sequentially consistent, so at least one of them sees the other's write.
template <class Condition>
void WorkerPool::Waiter::sleep_until(const Condition& is_met) {
  std::unique_lock lock(mutex);
  is_asleep = true;
  signal.wait(lock, is_met);
  is_asleep = false;
}

void WorkerPool::Waiter::wake() {
  if (!is_asleep) return;
  // The sleeper holds the mutex from setting the flag until it really waits.
  mutex.lock();
  mutex.unlock();
  signal.notify_one();
}

void WorkerPool::reserve(int count) {
  if (is_taken_.exchange(true)) return;
  grow(count);
  is_taken_ = false;
}

void WorkerPool::grow(int count) {
  try {
    while (std::ssize(helpers_) + 1 < count) {
      helpers_.reserve(count);
      auto helper = std::make_unique<Helper>();
      const int index = static_cast<int>(helpers_.size()) + 1;
      std::thread(&WorkerPool::serve, this, std::ref(*helper), index).detach();
      helpers_.push_back(std::move(helper));
    }
  } catch (const std::exception&) {
    return;  // The threads that there are do the work.
  }
}

void WorkerPool::offer(int count, Executor::Work work, void* context) {
  if (is_taken_.exchange(true)) return work(context, 0);
  grow(count);
  count_ = count;
  work_ = work;
  context_ = context;
  gate_ |= kOpen;

  // One fence for all the stores lets their cache misses overlap.
  const auto invited = std::min<std::size_t>(count - 1, helpers_.size());
  ++offers_;
  for (std::size_t index = 0; index < invited; ++index) {
    helpers_[index]->offer.store(offers_, std::memory_order_release);
  }
  std::atomic_thread_fence(std::memory_order_seq_cst);
  for (std::size_t index = 0; index < invited; ++index) helpers_[index]->waiter.wake();

  work(context, 0);

  // If a helper lost its core in mid-task, going to sleep frees this core for it.
  gate_ &= ~kOpen;
  const auto is_empty = [&] { return gate_ == 0; };
  if (!spin_until(is_empty, Manners::kKeepCore)) caller_.sleep_until(is_empty);
  is_taken_ = false;
}

void WorkerPool::serve(Helper& helper, int index) {
  for (std::uint64_t seen = 0;;) {
    // On a core that another process wants, it is best to give way here, with no task in hand.
    const auto has_offer = [&] { return helper.offer != seen; };
    if (!spin_until(has_offer, Manners::kYieldCore)) helper.waiter.sleep_until(has_offer);
    seen = helper.offer;

    // A late helper may find a later offer than its own, which can be for fewer threads.
    if ((gate_++ & kOpen) != 0 && index < count_) work_(context_, index);
    if (--gate_ == 0) caller_.wake();
  }
}

}  // namespace subtile
