// Times the llama.cpp plug-in's attention for one layer of Llama 3 8B: 32 heads, and 8 KV heads of
// 128. Launches overlap in a CUDA graph, over more caches than L2 holds. Each shape is timed back
// to back, and as what it adds to a chain of kernels that read as much as a layer's weights.
//
//     bench_attention            the chosen plans
//     bench_attention --sweep    also the other plans that could be chosen

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <cstdio>
#include <string_view>
#include <vector>

#include "attention/attention.hpp"
#include "attention/tiling.hpp"
#include "cuda_timing.cuh"
#include "subtile/ptx/griddepcontrol.cuh"

namespace subtile::attention {
namespace {

using bench::check;

constexpr int kHeads = 32;
constexpr int kKvHeads = 8;
constexpr int kHeadSize = 128;
constexpr std::size_t kPoolBytes = std::size_t{1} << 30;
constexpr std::size_t kColdBytes = std::size_t{160} << 20;
/// A layer's weights in Q4_0, and those of them that make q, k and v.
constexpr std::size_t kLayerBytes = std::size_t{117} << 20;
constexpr std::size_t kProjectionBytes = std::size_t{27} << 19;
constexpr int kChainLayers = 8;

struct Shape {
  int sequences;
  int tokens;
  int cells;
  Type cache = Type::kF16;
  /// Whether each token is of another sequence, in one cache. Otherwise the mask is causal.
  bool is_shared = false;
  /// The cells at the end that a causal mask hides. llama.cpp pads to a multiple of 256.
  int padding = 0;
};

/// Makes each half a number from 0.5 to 2 of either sign. As f32 or as scales they are finite too.
__global__ void tame(std::uint32_t* words, std::size_t count) {
  for (std::size_t i = blockIdx.x * blockDim.x + threadIdx.x; i < count;
       i += gridDim.x * blockDim.x) {
    words[i] = (words[i] & 0x87ff87ff) | 0x38003800;
  }
}

/// Stands for a product. Like one, it drives the cache and the kernels' code out of L2.
__global__ void read_weights(const uint4* vectors, unsigned count, unsigned* result) {
  ptx::griddepcontrol_wait();
  ptx::griddepcontrol_launch_dependents();
  unsigned bits = 0;
#pragma unroll 8
  for (unsigned i = blockIdx.x * blockDim.x + threadIdx.x; i < count; i += gridDim.x * blockDim.x) {
    const uint4 vector = vectors[i];
    bits ^= vector.x ^ vector.y ^ vector.z ^ vector.w;
  }
  if (bits == 1) *result = bits;
}

/// Stands for RoPE, during which memory is idle. It leaves the first token's Q in L2.
__global__ void touch(uint4* q) {
  ptx::griddepcontrol_launch_dependents();
  ptx::griddepcontrol_wait();
  uint4& vector = q[blockIdx.x * blockDim.x + threadIdx.x];
  vector = {vector.y, vector.z, vector.w, vector.x};
}

char* allocate_numbers(std::size_t bytes) {
  void* const memory = bench::allocate_noise(bytes);
  tame<<<1024, 256>>>(static_cast<std::uint32_t*>(memory), bytes / sizeof(std::uint32_t));
  return static_cast<char*>(memory);
}

class Bench {
 public:
  explicit Bench(bool sweeps) : sweeps_(sweeps) {
    check(load_kernels(device_));
    const auto share_multiprocessor = [](auto kernel) {
      check(cudaFuncSetAttribute(kernel, cudaFuncAttributePreferredSharedMemoryCarveout,
                                 cudaSharedmemCarveoutMaxShared));
    };
    share_multiprocessor(read_weights);
    share_multiprocessor(touch);
    const double bare = time_chain([](cudaStream_t, int) {});
    const double touched = time_chain([&](cudaStream_t stream, int) { queue_touch(stream); });
    std::printf("a kernel that only loads and stores adds %.2f us to the chain\n", touched - bare);
  }

  void run(const Shape& shape) {
    const Problem problem = problem_of(shape);
    const int cells = shape.cells - shape.padding;
    const double seen = write_mask(shape);
    const double flops = 4.0 * kHeadSize * kHeads * shape.sequences * seen;
    const double bytes = 2.0 * shape.sequences * cells * problem.k.row_stride;
    const char* const type = shape.cache == Type::kQ8_0   ? "q8_0"
                             : shape.cache == Type::kQ4_0 ? "q4_0"
                                                          : "f16";
    const Plan chosen = choose_plan(problem, device_);
    const Times times = time(problem, chosen);
    std::printf(
        "%2d x %4d tokens, %5d cells%s, %-4s  %-34s %7.2f us (%7.2f in a chain)"
        " %5.2f TB/s %4.0f TFLOP/s\n",
        shape.sequences, shape.tokens, cells, shape.is_shared ? " shared" : "", type,
        plan_name(chosen).c_str(), times.back_to_back, times.in_chain,
        bytes / times.back_to_back / 1e6, flops / times.back_to_back / 1e6);
    if (mask_summary_bytes(problem, chosen) > 0) {
      std::printf("    the mask's summary, once for all layers %7.2f us\n",
                  bench::microseconds(4, [&](cudaStream_t stream, int) {
                    check(summarize_mask(problem, summary_, stream));
                  }));
    }
    if (!sweeps_) return;
    for (const Plan& plan : candidates(problem)) {
      const Times other = time(problem, plan);
      std::printf("    %-34s %7.2f %7.2f\n", plan_name(plan).c_str(), other.back_to_back,
                  other.in_chain);
    }
  }

 private:
  struct Times {
    double back_to_back;
    double in_chain;
  };

  Problem problem_of(const Shape& shape) const {
    const std::int64_t q_row = row_bytes(Type::kF32, kHeadSize);
    const std::int64_t row = row_bytes(shape.cache, kHeadSize);
    const Operand cache{nullptr, shape.cache, kKvHeads * row, row, shape.cells * kKvHeads * row};
    return {.sequences = shape.sequences,
            .tokens = shape.tokens,
            .cells = shape.cells,
            .heads = kHeads,
            .kv_heads = kKvHeads,
            .key_size = kHeadSize,
            .value_size = kHeadSize,
            .q = {q_, Type::kF32, kHeads * q_row, q_row, shape.tokens * kHeads * q_row},
            .k = cache,
            .v = cache,
            .mask = {.data = mask_, .heads = 1, .token_stride = 2 * shape.cells},
            .scale = 4 / std::sqrt(float{kHeadSize}),  // `tame` leaves Q small.
            .out = out_,
            .out_type = Type::kBf16};
  }

  /// Returns the count of cells that the tokens see.
  double write_mask(const Shape& shape) {
    constexpr std::uint16_t kHidden = 0xfc00;
    const int first_position = shape.cells - shape.padding - shape.tokens;
    std::vector<std::uint16_t> mask;
    for (int token = 0; token < shape.tokens; ++token) {
      for (int cell = 0; cell < shape.cells; ++cell) {
        // Sequences that share a cache have their prompts in its first half, one after another.
        const int half = shape.cells / 2;
        const int owner = cell < half ? cell * shape.tokens / half : cell % shape.tokens;
        const bool is_seen = shape.is_shared ? owner == token : cell <= first_position + token;
        mask.push_back(is_seen ? 0 : kHidden);
      }
    }
    check(cudaMemcpy(mask_, mask.data(), 2 * mask.size(), cudaMemcpyDefault));
    return std::count(mask.begin(), mask.end(), 0);
  }

  std::vector<Plan> candidates(const Problem& problem) const {
    std::vector<Plan> plans;
    for (int splits = 1; splits <= 64; splits *= 2) {
      const auto is_near = [&](Mainloop mainloop) {
        const int blocks = splits * problem.sequences * kKvHeads *
                           divide_up(group_queries(problem), tile_queries(mainloop));
        const bool has_work = splits * tile_cells(mainloop, kHeadSize) <= problem.cells;
        const bool is_busy = 4 * blocks > device_.multiprocessors || problem.cells <= 256;
        return has_work && is_busy &&
               (splits == 1 ||
                blocks <= (mainloop == Mainloop::kDecode ? 2 : 1) * device_.multiprocessors);
      };
      for (const Mainloop mainloop : {Mainloop::kMma, Mainloop::kWgmma}) {
        if (mainloop == Mainloop::kWgmma && !device_.has_wgmma) continue;
        if (mainloop == Mainloop::kMma && device_.has_wgmma && splits > 1) continue;
        if (group_queries(problem) >= 32 && is_near(mainloop)) plans.push_back({mainloop, splits});
      }
      if (group_queries(problem) > 256 || !is_near(Mainloop::kDecode)) continue;
      for (const int warps : {4, 8}) {
        for (const int prefetch : {1, 2}) {
          if (prefetch > 1 && splits * warps * 16 >= problem.cells) continue;
          const bool can_cluster = splits > 1 && splits <= device_.max_cluster;
          if (can_cluster)
            plans.push_back(
                {.splits = splits, .is_clustered = true, .warps = warps, .prefetch = prefetch});
          if (can_cluster && problem.cells <= 1024) continue;
          plans.push_back({.splits = splits, .warps = warps, .prefetch = prefetch});
        }
      }
    }
    return plans;
  }

  template <typename... Parameters, typename... Values>
  void queue(cudaStream_t stream, int blocks, void (*kernel)(Parameters...),
             Values... values) const {
    cudaLaunchAttribute overlap{.id = cudaLaunchAttributeProgrammaticStreamSerialization};
    overlap.val.programmaticStreamSerializationAllowed = device_.can_overlap;
    const cudaLaunchConfig_t config{blocks, 256, 0, stream, &overlap, 1};
    check(cudaLaunchKernelEx(&config, kernel, values...));
  }

  void queue_touch(cudaStream_t stream) const {
    queue(stream, 4, touch, reinterpret_cast<uint4*>(q_));
  }

  /// The time of a layer of the chain, which ends with `finish(stream, layer)`.
  template <typename Finish>
  double time_chain(Finish finish) const {
    return bench::microseconds(kChainLayers, [&](cudaStream_t stream, int layer) {
      const auto read = [&](std::size_t first, std::size_t end) {
        queue(stream, 2 * device_.multiprocessors, read_weights,
              reinterpret_cast<const uint4*>(weights_ + first), (end - first) / sizeof(uint4),
              scratch_);
      };
      read(kProjectionBytes, kLayerBytes);
      read(0, kProjectionBytes);
      queue_touch(stream);
      finish(stream, layer);
    });
  }

  Times time(Problem problem, const Plan& plan) {
    if (mask_summary_bytes(problem, plan) > 0) check(summarize_mask(problem, summary_, nullptr));
    const std::size_t half = problem.sequences * problem.k.sequence_stride;
    const auto attend = [&](cudaStream_t stream, int layer) {
      problem.k.data = pool_ + layer % (kPoolBytes / (2 * half)) * 2 * half;
      problem.v.data = static_cast<const char*>(problem.k.data) + half;
      check(launch(problem, plan, {summary_, workspace_, device_.can_overlap, stream}));
    };
    const double bare = time_chain([](cudaStream_t, int) {});
    return {bench::microseconds(std::clamp<int>(kColdBytes / (2 * half), 8, 64), attend),
            time_chain(attend) - bare};
  }

  bool sweeps_;
  DeviceProperties device_;
  char* pool_ = allocate_numbers(kPoolBytes);
  char* q_ = allocate_numbers(kColdBytes);
  const char* weights_ = static_cast<char*>(bench::allocate_noise(kLayerBytes));
  unsigned* scratch_ = static_cast<unsigned*>(bench::allocate_noise(1 << 20));
  void* out_ = bench::allocate_noise(kColdBytes);
  void* mask_ = bench::allocate_noise(kColdBytes);
  void* summary_ = bench::allocate_noise(kColdBytes);
  void* workspace_ = bench::allocate_noise(kColdBytes);
};

}  // namespace
}  // namespace subtile::attention

int main(int count, char** arguments) {
  using namespace subtile::attention;
  Bench bench(count > 1 && arguments[1] == std::string_view("--sweep"));
  constexpr Type kTypes[] = {Type::kF16, Type::kQ8_0, Type::kQ4_0};
  bench.run({.sequences = 1, .tokens = 1, .cells = 256, .padding = 192});
  for (const int cells : {256, 512, 1024, 2048, 4096, 32768}) bench.run({1, 1, cells});
  for (const Type type : kTypes) bench.run({1, 1, 8448, type, false, 192});
  bench.run({1, 1, 256, Type::kQ8_0});
  for (const int cells : {256, 2048}) bench.run({16, 1, cells});
  bench.run({.sequences = 1, .tokens = 16, .cells = 4096, .is_shared = true});
  for (const int tokens : {8, 16, 32, 128}) {
    for (const int cells : {512, 8192}) bench.run({1, tokens, cells});
  }
  for (const int cells : {512, 2048}) bench.run({1, 512, cells});
  for (const Type type : kTypes) bench.run({1, 512, 8192, type});
  bench.run({1, 128, 8192, Type::kQ8_0});
  bench.run({1, 8192, 8192});
}
