#pragma once

#include <subtile/detail/export.hpp>

namespace subtile {

/// Sets how many threads the library's own pool uses. Zero, the default, means every core that the
/// process may use, within its affinity mask and its container's CPU limit. No result depends on
/// the count, but `workspace_bytes` does.
SUBTILE_API void set_threads(int count);

/// How many threads host work uses, the caller's included. With an executor, that is its count.
SUBTILE_API int threads();

/// A host program's own threads, for the library to use in place of its pool.
class SUBTILE_API Executor {
 public:
  /// One share of the library's work.
  using Work = void (*)(void* context, int index) noexcept;

  virtual ~Executor() = default;

  /// How many calls can run at once.
  virtual int threads() const = 0;

  /// Calls `work(context, index)` once for each index below `count`, and returns when all have
  /// returned. The calls never wait for each other, so any order on any threads will do. If the
  /// program calls the library from several threads, so is this called.
  virtual void run(int count, Work work, void* context) = 0;
};

/// Sends all later host work to `executor`, or with null back to the library's pool. The executor
/// must outlive every call that starts while it is set.
SUBTILE_API void set_executor(Executor* executor);

/// While it lives, the host work of the thread that made it goes to `executor`, whatever
/// `set_executor` says. That suits a program with several pools, or one that lends its threads for
/// a single call.
class SUBTILE_API ScopedExecutor {
 public:
  explicit ScopedExecutor(Executor& executor);
  ~ScopedExecutor();
  ScopedExecutor(const ScopedExecutor&) = delete;
  ScopedExecutor& operator=(const ScopedExecutor&) = delete;

 private:
  Executor* outer_;
};

}  // namespace subtile
