// Threads race to make the defaults. Built with ThreadSanitizer, which fails the run on a race.
#include <atomic>
#include <thread>
#include <vector>

#include "plain_check.hpp"
#include "subtile/cl.hpp"

namespace cl = subtile::cl;

int main() {
  cl_uint platforms = 0;
  if (clGetPlatformIDs(0, nullptr, &platforms) != CL_SUCCESS || platforms == 0) {
    std::puts("skipped: no OpenCL driver is installed");
    return kSkipped;
  }

  struct Seen {
    cl::Context context;
    cl::Device device;
    cl::CommandQueue queue;
  };
  constexpr unsigned kThreads = 9;
  std::vector<Seen> seen(kThreads);
  std::vector<std::thread> threads(kThreads);
  std::atomic<unsigned> ready(0);
  for (unsigned i = 0; i < kThreads; ++i) {
    threads[i] = std::thread([&, i] {
      ++ready;
      while (ready < kThreads) std::this_thread::yield();
      // Each of the three is some thread's first.
      for (unsigned step = i; step < i + 3; ++step) {
        if (step % 3 == 0) seen[i].context = cl::Context::getDefault();
        if (step % 3 == 1) seen[i].device = cl::Device::getDefault();
        if (step % 3 == 2) seen[i].queue = cl::CommandQueue::getDefault();
      }
    });
  }
  for (std::thread& thread : threads) thread.join();

  for (const Seen& one : seen) {
    CHECK(one.context() != nullptr && one.context() == seen[0].context());
    CHECK(one.device() != nullptr && one.device() == seen[0].device());
    CHECK(one.queue() != nullptr && one.queue() == seen[0].queue());
  }
  return failure_count() == 0 ? 0 : 1;
}
