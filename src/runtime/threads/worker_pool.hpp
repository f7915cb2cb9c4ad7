#pragma once

#include <atomic>
#include <condition_variable>
#include <cstdint>
#include <memory>
#include <mutex>
#include <vector>

#include <subtile/threads.hpp>

namespace subtile {

/// Standing threads that help a caller with its work. They run until the process ends, so a pool
/// that has any must not be destroyed.
class WorkerPool {
 public:
  /// Starts threads until there are `count` with the caller, or the system allows no more.
  void reserve(int count);

  /// Calls `work(context, 0)` and offers the indices from 1 to `count - 1` to the pool. There is no
  /// barrier: a thread that has not begun when the caller's own call returns is left out, as is the
  /// whole pool while it serves another caller. So any one call must be able to do all the work.
  void offer(int count, Executor::Work work, void* context);

 private:
  /// Where one thread waits for a condition: awake at first, then asleep.
  struct Waiter {
    template <class Condition>
    void sleep_until(const Condition& is_met);
    /// To be called after making the condition true.
    void wake();

    std::atomic<bool> is_asleep = false;
    std::mutex mutex;
    std::condition_variable signal;
  };

  struct alignas(64) Helper {
    /// The number of the latest offer to this thread.
    std::atomic<std::uint64_t> offer = 0;
    Waiter waiter;
  };

  void grow(int count);
  void serve(Helper& helper, int index);

  /// Set in `gate_` while helpers may join. The bits below it count those that are inside.
  static constexpr std::uint32_t kOpen = 1U << 31;

  // These belong to the caller that set `is_taken_`.
  std::atomic<bool> is_taken_ = false;
  std::vector<std::unique_ptr<Helper>> helpers_;
  std::uint64_t offers_ = 0;

  // The offer is written only while the gate is closed and empty, and read only inside it.
  alignas(64) std::atomic<std::uint32_t> gate_ = 0;
  int count_ = 0;
  Executor::Work work_ = nullptr;
  void* context_ = nullptr;
  Waiter caller_;
};

}  // namespace subtile
