#include <subtile/benchmark.hpp>

#include <algorithm>

#include "base/fail.hpp"
#include "ops/copy/copy.hpp"
#include "ops/prepare/weights.hpp"
#include "runtime/out_of_memory.hpp"
#include "runtime/tensor.hpp"

namespace subtile {

struct detail::BenchmarkState {
  std::vector<Weights> copies;
  bool is_cold;
};

namespace {

constexpr std::int64_t kLeastRotationBytes = std::int64_t{512} << 20;
constexpr std::int64_t kMostCopies = 1024;

// A run is some calls in a row. It must be long beside the cost of starting it and of reading the
// clock, and once it is longer still, more calls only add waiting.
constexpr double kShortestRunSeconds = 1e-3;
constexpr double kLongestRunSeconds = 2e-2;
constexpr double kAllRunsSeconds = 0.15;
constexpr double kFewestRuns = 3;
constexpr double kMostRuns = 11;

/// The seconds of one call, in the median of `runs` runs of `calls` in a row.
double time_calls(Backend& timer, int calls, int runs, FunctionRef<void(Stream)> call) {
  const auto enqueue = [&](Stream stream) {
    for (int i = 0; i < calls; ++i) call(stream);
  };
  std::vector<double> seconds = timer.time(enqueue, runs);
  std::ranges::sort(seconds);
  return seconds[seconds.size() / 2] / calls;
}

detail::BenchmarkState fill_rotation(std::vector<Weights> copies) {
  if (copies.empty()) fail("a benchmark needs at least one matrix");
  const Weights first = copies.front();
  for (const Weights& weights : copies) {
    if (weights.shape() != first.shape() || weights.device() != first.device()) {
      fail("a benchmark's matrices must be alike, but one is {} on {} and another {} on {}",
           describe(first.shape()), first.device().name(), describe(weights.shape()),
           weights.device().name());
    }
  }
  // No cache drops exactly its oldest line, so it takes twice its size to be sure of a miss.
  const std::int64_t cache_bytes = backend_of(first.device()).cache_bytes();
  if (first.bytes() * std::max(kMostCopies, std::ssize(copies)) <= 2 * cache_bytes) {
    return {std::move(copies), false};
  }

  const std::int64_t rotation_bytes = std::max(kLeastRotationBytes, 4 * cache_bytes);
  for (std::size_t source = 0;
       std::ssize(copies) < kMostCopies && std::ssize(copies) * first.bytes() < rotation_bytes;
       ++source) {
    copies.push_back(copies[source].clone());
  }
  return {std::move(copies), true};
}

}  // namespace

Benchmark::Benchmark(std::vector<Weights> matrices) try
    : state_(std::make_shared<detail::BenchmarkState>(fill_rotation(std::move(matrices)))) {
} catch (...) {
  rethrow_as_error();
}

bool Benchmark::is_cold() const { return state_->is_cold; }

double Benchmark::seconds(const Tensor& x, const Tensor& y, MatmulOptions options) const try {
  const std::vector<Weights>& copies = state_->copies;
  const Device device = copies.front().device();
  std::int64_t scratch_bytes = 0;
  for (const Weights& weights : copies) {
    scratch_bytes = std::max(scratch_bytes, workspace_bytes(x, weights, options));
  }
  options.workspace = empty({scratch_bytes}, "u8", device);
  // A bad argument must be reported here, and not from the middle of a graph's capture.
  options.stream = {};
  matmul(x, copies.back(), y, options);
  synchronize(device);

  std::size_t next = 0;
  const auto time_runs = [&](int calls, int runs) {
    return time_calls(backend_of(device), calls, runs, [&](Stream stream) {
      options.stream = stream;
      matmul(x, copies[next++ % copies.size()], y, options);
    });
  };

  const double estimate = std::max(time_runs(1, 1), kShortestRunSeconds / kMostCopies);
  if (estimate > kAllRunsSeconds) return estimate;
  const double wanted_calls = std::max<double>(copies.size(), kShortestRunSeconds / estimate);
  const int calls = std::max<int>(1, std::min(wanted_calls, kLongestRunSeconds / estimate));
  return time_runs(calls, std::clamp(kAllRunsSeconds / (calls * estimate), kFewestRuns, kMostRuns));
} catch (...) {
  rethrow_as_error();
}

double copy_seconds(const Tensor& target, const Tensor& source) try {
  constexpr double kRunSeconds = 2e-3;
  constexpr double kMostCalls = 256;
  constexpr int kRuns = 7;
  if (target.device() != source.device()) fail("only a copy within one device can be timed");
  // A bad argument must be reported here, and not from the middle of a graph's capture.
  copy(target, source);
  synchronize(target.device());
  // A copy that waits cannot be recorded, and the host's clock serves for it.
  Backend& timer = backend_of(is_copy_queued(target, source) ? target.device() : Device());
  const auto time_runs = [&](int calls, int runs) {
    return time_calls(timer, calls, runs, [&](Stream stream) { copy(target, source, stream); });
  };
  return time_runs(std::clamp(kRunSeconds / time_runs(1, 1), 1.0, kMostCalls), kRuns);
} catch (...) {
  rethrow_as_error();
}

Limits measure_limits(Device device, const Format& input, Activations activations) try {
  const Peak peak = backend_of(device).measure_peak(real_type(input, "the input"), activations);
  return {peak.read_bytes_per_second, peak.operations_per_second};
} catch (...) {
  rethrow_as_error();
}

}  // namespace subtile
