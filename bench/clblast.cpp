// Times a product on an OpenCL device beside CLBlast's dense f32 product of the same values.
//
//     bench_clblast DEVICE FORMAT N K M...
//
// CLBlast is opened at run time. It gets its best case: the faster of W and Wᵀ in memory, of GEMM
// and GEMV at M=1, and its scratch allocated beforehand. Both results are checked.

#include <dlfcn.h>

#include <algorithm>
#include <chrono>
#include <cstdio>
#include <cstdlib>
#include <functional>
#include <limits>
#include <string>
#include <vector>

#include <subtile/benchmark.hpp>
#include <subtile/check.hpp>
#include <subtile/subtile.hpp>

namespace {

using namespace subtile;
using Size = std::size_t;
using Queue = _cl_command_queue*;

constexpr std::int64_t kCheckedOutputs = 256;

/// The part of CLBlast's C interface that is used here. Buffers are `cl_mem`s.
class ClBlast {
 public:
  explicit ClBlast(Device device)
      : device_(device),
        queue_(opencl_handles(device).queue),
        library_(dlopen("libclblast.so.1", RTLD_NOW)) {
    if (library_ == nullptr) throw Error(std::string("cannot open CLBlast: ") + dlerror());
  }

  /// Ways to queue y = x · Wᵀ. `w` is `[N, K]`, or `[K, N]` if it is transposed.
  std::vector<std::function<void()>> products(const Tensor& x, const Tensor& w, bool is_transposed,
                                              const Tensor& y) {
    const Size m = x.shape()[0];
    const Size k = x.shape()[1];
    const Size n = y.shape()[1];
    const Size pitch = w.shape()[1];
    const Size zero = 0;
    const int order = is_transposed ? kAsStored : kTranspose;
    Size scratch_bytes = 0;
    call("CLBlastSGemmTempBufferSize", kRowMajor, kAsStored, order, m, n, k, zero, k, zero, pitch,
         zero, n, &queue_, &scratch_bytes);
    const Tensor scratch = empty({static_cast<std::int64_t>(scratch_bytes)}, "u8", device_);

    std::vector<std::function<void()>> ways;
    ways.emplace_back([=, this] {
      call("CLBlastSgemmWithTempBuffer", kRowMajor, kAsStored, order, m, n, k, 1.0F, x.data(), zero,
           k, w.data(), zero, pitch, 0.0F, y.data(), zero, n, &queue_, kNoEvent, scratch.data());
    });
    if (m > 1) return ways;
    ways.emplace_back([=, this] {
      call("CLBlastSgemv", kRowMajor, is_transposed ? kTranspose : kAsStored, n * k / pitch, pitch,
           1.0F, w.data(), zero, pitch, x.data(), zero, Size{1}, 0.0F, y.data(), zero, Size{1},
           &queue_, kNoEvent);
    });
    return ways;
  }

 private:
  static constexpr int kRowMajor = 101;
  static constexpr int kAsStored = 111;
  static constexpr int kTranspose = 112;
  static constexpr void* kNoEvent = nullptr;

  template <class... Arguments>
  void call(const char* name, Arguments... arguments) const {
    auto* const function = reinterpret_cast<int (*)(Arguments...)>(dlsym(library_, name));
    if (function == nullptr) throw Error(std::string("CLBlast has no ") + name);
    if (const int status = function(arguments...); status != 0) {
      throw Error(name + (" failed with status " + std::to_string(status)));
    }
  }

  Device device_;
  Queue queue_;
  /// It is opened last, since opening OpenCL's loader would clear `dlerror`.
  void* library_;
};

Tensor transpose(const Tensor& matrix) {
  constexpr std::int64_t kRowBlock = 32;
  const std::int64_t rows = matrix.shape()[0];
  const std::int64_t columns = matrix.shape()[1];
  const Tensor result = empty({columns, rows}, "f32");
  const auto* source = static_cast<const float*>(matrix.data());
  auto* target = static_cast<float*>(result.data());
  for (std::int64_t first = 0; first < rows; first += kRowBlock) {
    for (std::int64_t column = 0; column < columns; ++column) {
      for (std::int64_t row = first; row < std::min(first + kRowBlock, rows); ++row) {
        target[column * rows + row] = source[row * columns + column];
      }
    }
  }
  return result;
}

/// The median of three samples of at least 20 ms, after a run that builds the kernels.
double median_seconds(Device device, const std::function<void()>& enqueue) {
  const auto sample = [&](int runs) {
    const auto start = std::chrono::steady_clock::now();
    for (int run = 0; run < runs; ++run) enqueue();
    synchronize(device);
    return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count() / runs;
  };
  sample(1);
  const double first = sample(1);
  const int runs = 1 + static_cast<int>(0.02 / first);
  std::vector samples = {runs == 1 ? first : sample(runs), sample(runs), sample(runs)};
  std::ranges::sort(samples);
  return samples[1];
}

void check(const Reference& reference, const Tensor& y, const char* whose) {
  const Accuracy accuracy = reference.check(y);
  if (accuracy.error > accuracy.bound) throw Error(whose + std::string(" result is wrong"));
}

void compare(Device device, const Format& format, std::int64_t n, std::int64_t k,
             const std::vector<std::int64_t>& token_counts) {
  ClBlast clblast(device);
  const Tensor packed = random({n, k}, format);
  const Weights weights = prepare(packed, device);
  const Benchmark benchmark({weights});
  const Tensor dense = dequantize(packed);
  const std::vector layouts = {to(dense, device), to(transpose(dense), device)};
  const Limits limits = measure_limits(device, "f32");

  std::printf("%s\n%s %s x %s, f32 x; the device reads %.0f GB/s and does %.0f GFLOP/s\n",
              device.description().c_str(), format.name().c_str(), std::to_string(n).c_str(),
              std::to_string(k).c_str(), limits.read_bytes_per_second / 1e9,
              limits.operations_per_second / 1e9);
  std::printf("%6s %-16s %12s %12s %8s %10s\n", "M", "plan", "subtile us", "CLBlast us", "ratio",
              "of limit");
  for (const std::int64_t m : token_counts) {
    const Tensor x = to(random({m, k}, "f32", 1), device);
    const Tensor y = empty({m, n}, "f32", device);
    const Reference reference(x, packed, kCheckedOutputs);
    const double ours = benchmark.seconds(x, y);
    check(reference, y, "subtile's");

    double theirs = std::numeric_limits<double>::infinity();
    for (const bool is_transposed : {false, true}) {
      for (const auto& product : clblast.products(x, layouts[is_transposed], is_transposed, y)) {
        copy(y, random({m, n}, "f32", 2));
        theirs = std::min(theirs, median_seconds(device, product));
        check(reference, y, "CLBlast's");
      }
    }
    const double floor = std::max(packed.bytes() / limits.read_bytes_per_second,
                                  2.0 * m * n * k / limits.operations_per_second);
    std::printf("%6s %-16s %12.1f %12.1f %8.2f %9.0f%%\n", std::to_string(m).c_str(),
                explain(x, weights).kernel.c_str(), ours * 1e6, theirs * 1e6, theirs / ours,
                100 * floor / ours);
    std::fflush(stdout);
  }
}

std::int64_t parse_extent(const char* text) {
  char* end = nullptr;
  const std::int64_t value = std::strtoll(text, &end, 10);
  if (*end != '\0' || value < 1) throw Error(text + std::string(" is not a positive number"));
  return value;
}

}  // namespace

int main(int count, char** arguments) try {
  if (count < 6) {
    std::fprintf(stderr, "usage: %s DEVICE FORMAT N K M...\n", arguments[0]);
    return 2;
  }
  std::vector<std::int64_t> token_counts;
  std::transform(arguments + 5, arguments + count, std::back_inserter(token_counts), parse_extent);
  compare(arguments[1], arguments[2], parse_extent(arguments[3]), parse_extent(arguments[4]),
          token_counts);
  return 0;
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
