// Times what a product can do beyond `x · Wᵀ`, each beside the plain product, on int4g128 and f16.
//
//     bench_features [DEVICE]

#include <algorithm>
#include <chrono>
#include <cstdio>
#include <numeric>
#include <random>
#include <set>
#include <vector>

#include <subtile/subtile.hpp>

namespace {

using namespace subtile;

constexpr std::int64_t kN = 14336;
constexpr std::int64_t kK = 4096;

template <class Work>
double seconds_of(Work work) {
  const auto start = std::chrono::steady_clock::now();
  work();
  return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
}

void time_start(const Tensor& source, Device device) {
  const Tensor x = to(random({1, kK}, "f16"), device);
  const Tensor y = empty({1, kN}, "f16", device);
  std::vector<Weights> weights;
  const double first_prepare = seconds_of([&] { weights.push_back(prepare(source, device)); });
  const double first_call = seconds_of([&] {
    matmul(x, weights.front(), y);
    synchronize(device);
  });
  const double next_prepare = seconds_of([&] { weights.push_back(prepare(source, device)); });
  std::printf("first prepare %.1f ms, the next %.1f ms (%.2f GB/s), first product %.2f ms\n",
              first_prepare * 1e3, next_prepare * 1e3, source.bytes() / next_prepare / 1e9,
              first_call * 1e3);
}

void time_options(const Tensor& source, Device device) {
  const Benchmark benchmark({prepare(source, device)});
  std::printf("%6s %9s %9s %10s %9s %10s %10s\n", "M", "plain us", "bias", "accumulate", "gate",
              "invariant", "transposed");
  for (const std::int64_t m : {1, 16, 128, 512, 4096}) {
    const auto time = [&](std::int64_t depth, std::int64_t width, const MatmulOptions& options) {
      return 1e6 * benchmark.seconds(to(random({m, depth}, "f16"), device),
                                     empty({m, width}, "f16", device), options);
    };
    std::printf("%6d %9.1f %9.1f %10.1f %9.1f %10.1f %10.1f\n", static_cast<int>(m),
                time(kK, kN, {}), time(kK, kN, {.bias = to(random({kN}, "f16"), device)}),
                time(kK, kN, {.accumulate = true}), time(kK, kN / 2, {.gate = Gate::kSilu}),
                time(kK, kN, {.batch_invariant = true}), time(kN, kK, {.transposed = true}));
  }
}

void time_experts(Device device) {
  constexpr std::int64_t kExperts = 128;
  constexpr std::int64_t kTop = 8;
  const Tensor source = random({kExperts, 1536, 2048}, "int4g128");
  // Enough copies that the few experts of one token also leave the cache.
  std::vector<Weights> copies = {prepare(source, device)};
  while (copies.size() < 16) copies.push_back(copies.front().clone());
  const Benchmark benchmark(copies);
  const double limit = measure_limits(device, "f16").read_bytes_per_second;

  std::mt19937 generator(1);
  std::vector<std::int32_t> all(kExperts);
  std::iota(all.begin(), all.end(), 0);
  for (const std::int64_t m : {1, 4, 16, 64, 1024}) {
    std::vector<std::int32_t> indices;
    for (std::int64_t token = 0; token < m; ++token)
      std::ranges::sample(all, std::back_inserter(indices), kTop, generator);
    const MatmulOptions options{.experts = to(view(indices.data(), {m, kTop}, "i32"), device)};
    const Tensor x = to(random({m, 2048}, "f16"), device);
    const double seconds = benchmark.seconds(x, empty({m, kTop, 1536}, "f16", device), options);
    const auto touched = static_cast<int>(std::set(indices.begin(), indices.end()).size());
    const double bytes = static_cast<double>(source.bytes()) * touched / kExperts;
    std::printf("%4d tokens, %3d experts: %7.1f us, %3.0f%% of the read limit, %s\n",
                static_cast<int>(m), touched, seconds * 1e6, 100 * bytes / seconds / limit,
                explain(x, copies.front(), options).kernel.c_str());
  }
}

}  // namespace

int main(int count, char** arguments) try {
  const Device device = count > 1 ? Device(arguments[1]) : devices().front();
  const Tensor source = random({kN, kK}, "int4g128");
  time_start(source, device);
  time_options(source, device);
  time_experts(device);
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
