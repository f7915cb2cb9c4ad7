#include "opencl/timing.hpp"

#include <algorithm>
#include <chrono>

namespace subtile::opencl {
namespace {

// Starting a queue and waiting for it takes some 10 µs, so a sample repeats its work for this long.
// Profiling events would time each command exactly, but they widen the gaps between commands.
constexpr double kSampleSeconds = 4e-3;
constexpr double kMostRunsASample = 256;
constexpr int kPeakRepeats = 5;

double best_seconds(const Session& session, FunctionRef<void(Stream)> enqueue) {
  return std::ranges::min(time_work(session, enqueue, kPeakRepeats));
}

}  // namespace

std::vector<double> time_work(const Session& session, FunctionRef<void(Stream)> enqueue,
                              int repeats) {
  const cl::CommandQueue queue = session.queue();
  const auto sample = [&](int runs) {
    const auto start = std::chrono::steady_clock::now();
    for (int run = 0; run < runs; ++run) enqueue({});
    check(queue.finish(), "finish the timed work");
    return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count() / runs;
  };
  double latest = sample(1);
  std::vector<double> samples;
  while (std::ssize(samples) < repeats) {
    latest = sample(static_cast<int>(std::clamp(kSampleSeconds / latest, 1.0, kMostRunsASample)));
    samples.push_back(latest);
  }
  return samples;
}

Peak measure_limits(Session& session, std::int64_t cache_bytes) {
  const Properties& device = session.properties();
  const cl::CommandQueue queue = session.queue();
  const int lanes = device.is_cpu ? std::clamp(device.vector_floats, 4, 16) : 4;
  const int steps = device.is_cpu ? 4096 : 16;
  const int chains = device.is_cpu ? 12 : 4;
  Kernel& read = session.kernel(peak_source("read_memory", lanes, steps, chains));
  Kernel& multiply_add = session.kernel(peak_source("multiply_add", lanes, steps, chains));
  const std::size_t items =
      device.is_cpu
          ? 1
          : std::min({256, device.most_items, read.most_items(), multiply_add.most_items()});

  const std::int64_t group_bytes = items * steps * lanes * sizeof(float);
  const std::int64_t room = session.device().getInfo<CL_DEVICE_MAX_MEM_ALLOC_SIZE>();
  const std::int64_t wanted = std::clamp<std::int64_t>(8 * cache_bytes, 64 << 20, 1 << 30);
  const std::int64_t groups = std::min(wanted, room) / group_bytes;
  const cl::Buffer memory = session.buffer(session.allocate(groups * group_bytes), "memory");
  const std::int64_t sink_bytes = chains * lanes * sizeof(float);
  const cl::Buffer sink = session.buffer(session.allocate(sink_bytes), "sink");
  check(queue.enqueueFillBuffer(memory, 0.3F, 0, groups * group_bytes), "fill a buffer");
  check(queue.enqueueFillBuffer(sink, 0.3F, 0, sink_bytes), "fill a buffer");

  const double read_seconds = best_seconds(
      session, [&](Stream) { read.launch(queue, groups * items, items, memory, sink); });
  const std::size_t busy_items = 16 * items * device.compute_units;
  const cl_uint rounds = device.is_cpu ? 1 << 16 : 1 << 12;
  const double arithmetic_seconds = best_seconds(
      session, [&](Stream) { multiply_add.launch(queue, busy_items, items, 0.3F, rounds, sink); });
  return {.read_bytes_per_second = groups * group_bytes / read_seconds,
          .operations_per_second = 2.0 * busy_items * rounds * chains * lanes / arithmetic_seconds};
}

}  // namespace subtile::opencl
