#include "openmp.hpp"

#include <dlfcn.h>
#include <pthread.h>

#include <atomic>

#include <subtile/threads.hpp>

namespace subtile::python {
namespace {

/// Calls GCC's entry points, which LLVM's and Intel's runtimes have too. They are looked up and not
/// linked, because linking could load a second runtime.
class OpenMp : public Executor {
 public:
  // OpenMP keeps its count for each thread, and PyTorch's `at::get_num_threads` gives a new thread
  // the program's count before it asks.
  explicit OpenMp(void* library)
      : parallel_(reinterpret_cast<Parallel>(dlsym(library, "GOMP_parallel"))),
        threads_(reinterpret_cast<Threads>(dlsym(library, "_ZN2at15get_num_threadsEv"))) {}

  bool is_found() const { return parallel_ != nullptr && threads_ != nullptr; }

  int threads() const override { return threads_(); }

  void run(int count, Work work, void* context) override {
    Job job{count, work, context};
    // Always every thread: libgomp ends those that a smaller parallel region leaves out.
    parallel_(take_calls, &job, 0, 0);
  }

 private:
  using Parallel = void (*)(void (*body)(void*), void* data, unsigned threads, unsigned flags);
  using Threads = int (*)();

  struct Job {
    int count;
    Work work;
    void* context;
    std::atomic<int> next = 0;
  };

  static void take_calls(void* data) {
    Job& job = *static_cast<Job*>(data);
    for (int index = job.next++; index < job.count; index = job.next++) {
      job.work(job.context, index);
    }
  }

  Parallel parallel_;
  Threads threads_;
};

/// A child of `fork` has none of the runtime's threads, and libgomp would wait for them for ever,
/// in our calls and in PyTorch's. So they are ended first, and each process starts its own again.
void end_threads_before_fork(void* library) {
  using Pause = int (*)(int kind);
  constexpr int kSoftPause = 1;
  static const auto kPause = reinterpret_cast<Pause>(dlsym(library, "omp_pause_resource_all"));
  if (kPause != nullptr) {
    pthread_atfork([] { kPause(kSoftPause); }, nullptr, nullptr);
  } else {  // The runtime is older than OpenMP 5.
    pthread_atfork(nullptr, nullptr, [] { set_executor(nullptr); });
  }
}

}  // namespace

bool use_openmp_of(const std::string& library) {
  void* const handle = dlopen(library.c_str(), RTLD_LAZY | RTLD_NOLOAD);
  if (handle == nullptr || !OpenMp(handle).is_found()) return false;
  end_threads_before_fork(handle);
  // Never destroyed: another thread may still be in a call while the process exits.
  set_executor(new OpenMp(handle));
  return true;
}

}  // namespace subtile::python
