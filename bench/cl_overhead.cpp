// What the OpenCL bindings add to a kernel launch, beside the C calls that do the same work.
// The kernel has one work-item, so that nothing hides the difference.
#define __CL_ENABLE_EXCEPTIONS
#include <algorithm>
#include <array>
#include <chrono>
#include <cstdio>
#include <vector>

#include "subtile/cl.hpp"

namespace cl = subtile::cl;

namespace {

constexpr int kLaunches = 32;
constexpr int kRounds = 2001;

double median(std::vector<double> values) {
  std::sort(values.begin(), values.end());
  return values[values.size() / 2];
}

/// Nanoseconds a launch, up to the return of a batch's last call and up to the end of its work.
using Times = std::array<double, 2>;

template <typename Launch>
Times time_batch(const cl::CommandQueue& queue, Launch& launch) {
  const auto start = std::chrono::steady_clock::now();
  const auto so_far = [start] {
    const auto elapsed = std::chrono::steady_clock::now() - start;
    return std::chrono::duration<double, std::nano>(elapsed).count() / kLaunches;
  };
  for (int i = 0; i < kLaunches; ++i) launch();
  const double calls = so_far();
  queue.finish();
  return {calls, so_far()};
}

/// Times the two back to back, taking turns to go first, so that drift affects both alike.
/// Returns how many launches that took.
template <typename Plain, typename Wrapped>
int compare(const char* name, const cl::CommandQueue& queue, Plain plain, Wrapped wrapped) {
  std::array<std::vector<double>, 2> plain_times;
  std::array<std::vector<double>, 2> ratios;
  for (int round = 0; round < kRounds; ++round) {
    Times ours{};
    if (round % 2 == 0) ours = time_batch(queue, wrapped);
    const Times theirs = time_batch(queue, plain);
    if (round % 2 != 0) ours = time_batch(queue, wrapped);
    for (std::size_t i = 0; i < ours.size(); ++i) {
      plain_times[i].push_back(theirs[i]);
      ratios[i].push_back(ours[i] / theirs[i]);
    }
  }
  std::printf("%-44s", name);
  for (std::size_t i = 0; i < ratios.size(); ++i) {
    std::printf(" %12.0f %+7.2f%%", median(plain_times[i]), 100 * (median(ratios[i]) - 1));
  }
  std::printf("\n");
  return 2 * kRounds * kLaunches;
}

bool run() {
  const cl::CommandQueue queue = cl::CommandQueue::getDefault();
  const cl::Program program("kernel void add(global int* sum, int step) { *sum += step; }", true);
  cl::Kernel kernel(program, "add");
  int sum = 0;
  const cl::Buffer buffer(&sum, &sum + 1, false);
  cl::make_kernel<cl::Buffer, int> typed(kernel);
  cl::KernelFunctor bound = kernel.bind(queue, 1, 1);
  const cl::EnqueueArgs kept(queue, 1, 1);
  cl::Event latest = typed(kept, buffer, 0);

  // Unchecked, as the fastest C would be; the sum at the end shows that every launch ran.
  const auto launch_in_c = [&](cl_uint waits, const cl_event* list, cl_event* event) {
    cl_mem memory = buffer();
    const int step = 1;
    const std::size_t one = 1;
    clSetKernelArg(kernel(), 0, sizeof(cl_mem), static_cast<const void*>(&memory));
    clSetKernelArg(kernel(), 1, sizeof(step), &step);
    clEnqueueNDRangeKernel(queue(), kernel(), 1, nullptr, &one, &one, waits, list, event);
  };
  const auto without_event = [&] { launch_in_c(0, nullptr, nullptr); };
  const auto with_event = [&] {
    cl_event event = nullptr;
    launch_in_c(0, nullptr, &event);
    clReleaseEvent(event);
  };
  const auto chained = [&] {
    cl_event before = latest();
    launch_in_c(1, &before, &latest());
    clReleaseEvent(before);
  };

  std::printf("%s\n%-44s %12s %8s %12s %8s\n",
              cl::Device::getDefault().getInfo<CL_DEVICE_NAME>().c_str(), "launch", "C calls, ns",
              "added", "finished, ns", "added");
  int launches = compare("C against itself (the noise)", queue, without_event, without_event);
  launches += compare("setArg and enqueueNDRangeKernel", queue, without_event, [&] {
    kernel.setArg(0, buffer);
    kernel.setArg(1, 1);
    queue.enqueueNDRangeKernel(kernel, cl::NullRange, 1, 1);
  });
  launches += compare("KernelFunctor", queue, with_event, [&] { bound(buffer, 1); });
  launches +=
      compare("make_kernel, EnqueueArgs kept", queue, with_event, [&] { typed(kept, buffer, 1); });
  launches += compare("make_kernel, new EnqueueArgs", queue, with_event,
                      [&] { typed(cl::EnqueueArgs(queue, 1, 1), buffer, 1); });
  launches += compare("make_kernel, new EnqueueArgs with an event", queue, chained,
                      [&] { latest = typed(cl::EnqueueArgs(queue, latest, 1, 1), buffer, 1); });

  // The two calls that an EnqueueArgs makes for its `queue_`.
  launches += compare("C that retains and releases the queue", queue, with_event, [&] {
    clRetainCommandQueue(queue());
    with_event();
    clReleaseCommandQueue(queue());
  });

  cl::copy(buffer, &sum, &sum + 1);
  if (sum != launches) std::fprintf(stderr, "only %d of %d launches ran\n", sum, launches);
  return sum == launches;
}

}  // namespace

int main() try { return run() ? 0 : 1; } catch (const cl::Error& error) {
  std::fprintf(stderr, "%s\n", error.message().c_str());
  return 1;
}
