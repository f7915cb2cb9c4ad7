#include "openmp.hpp"

#include <dlfcn.h>

#include <atomic>

#include <subtile/threads.hpp>

namespace subtile::python {
namespace {

/// Calls GCC's entry points, which LLVM's and Intel's runtimes have too. They are looked up and not
/// linked, because linking could load a second runtime.
class OpenMp : public Executor {
 public:
  explicit OpenMp(void* library)
      : parallel_(reinterpret_cast<Parallel>(dlsym(library, "GOMP_parallel"))),
        threads_(reinterpret_cast<Threads>(dlsym(library, "omp_get_max_threads"))) {}

  bool is_found() const { return parallel_ != nullptr && threads_ != nullptr; }

  int threads() const override { return threads_(); }

  void run(int count, Work work, void* context) override {
    Job job{count, work, context};
    // Always the whole team: libgomp ends the threads that a smaller one leaves out.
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

}  // namespace

bool use_openmp_of(const std::string& library) {
  void* const handle = dlopen(library.c_str(), RTLD_LAZY | RTLD_NOLOAD);
  if (handle == nullptr || !OpenMp(handle).is_found()) return false;
  // Never destroyed: another thread may still be in a call while the process exits.
  set_executor(new OpenMp(handle));
  return true;
}

}  // namespace subtile::python
