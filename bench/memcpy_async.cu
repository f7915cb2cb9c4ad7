// subtile::memcpy_async beside cuda::memcpy_async. One kernel, written once for both, streams a
// buffer through two stages of shared memory and sums it; the sums must agree.

#include <cooperative_groups.h>

#include <cuda/barrier>
#include <cuda/pipeline>
#include <subtile/tile.cuh>

#include "cuda_timing.cuh"

namespace {

using namespace subtile::bench;

constexpr int kThreads = 256;
constexpr int kStageBytes = 16384;
constexpr int kStageWords = kStageBytes / 4;

struct Ours {
  using Barrier = subtile::Barrier;
  template <size_t Alignment>
  using Aligned = subtile::aligned_size_t<Alignment>;

  __device__ static void init(Barrier& barrier) { barrier.init(kThreads); }
  template <typename... Arguments>
  __device__ static void copy(Arguments&&... arguments) {
    subtile::memcpy_async(arguments...);
  }
  __device__ void commit() { pipeline.commit(); }
  __device__ void wait() { pipeline.wait<1>(); }

  subtile::Pipeline pipeline;
};

struct Libcudacxx {
  using Barrier = cuda::barrier<cuda::thread_scope_block>;
  template <size_t Alignment>
  using Aligned = cuda::aligned_size_t<Alignment>;

  __device__ static void init(Barrier& barrier) { new (&barrier) Barrier(kThreads); }
  template <typename... Arguments>
  __device__ static void copy(Arguments&&... arguments) {
    cuda::memcpy_async(arguments...);
  }
  __device__ void commit() { pipeline.producer_commit(); }
  __device__ void wait() { cuda::pipeline_consumer_wait_prior<1>(pipeline); }

  cuda::pipeline<cuda::thread_scope_thread> pipeline = cuda::make_pipeline();
};

/// `Alignment` is 0 for a plain `size_t`. `T` is what the pointers point to, which libcu++ also
/// takes as a promise. Without `ByBlock`, each thread makes its own calls, one for every aligned
/// copy atom.
template <int Alignment, bool OnBarrier, bool ByBlock, typename T = char>
struct Case {
  static constexpr bool kOnBarrier = OnBarrier;

  template <typename Library, typename Completion>
  __device__ static void copy(char* to, const char* from, Completion& completion) {
    using Size =
        std::conditional_t<Alignment == 0, size_t,
                           typename Library::template Aligned<Alignment == 0 ? 1 : Alignment>>;
    if constexpr (ByBlock) {
      Library::copy(cooperative_groups::this_thread_block(), reinterpret_cast<T*>(to),
                    reinterpret_cast<const T*>(from), Size(kStageBytes), completion);
    } else {
      for (int round = 0; round < kStageBytes; round += kThreads * Alignment) {
        const int offset = round + threadIdx.x * Alignment;
        Library::copy(to + offset, from + offset, Size(Alignment), completion);
      }
    }
  }
};

template <typename Library, typename Case>
__global__ void __launch_bounds__(kThreads)
    stream_and_sum(const char* data, int iterations, uint32_t* total) {
  __shared__ alignas(128) char stages[2][kStageBytes];
  // Raw storage, because libcu++'s barrier has a constructor.
  __shared__ alignas(8) char storage[2 * sizeof(typename Library::Barrier)];
  auto* const barriers = reinterpret_cast<typename Library::Barrier*>(storage);
  Library library;
  if (threadIdx.x < 2) Library::init(barriers[threadIdx.x]);
  subtile::fence_barrier_init();
  __syncthreads();

  const auto fetch = [&](int iteration) {
    const char* const from = data + (size_t{gridDim.x} * iteration + blockIdx.x) * kStageBytes;
    if constexpr (Case::kOnBarrier) {
      if (iteration < iterations)
        Case::template copy<Library>(stages[iteration % 2], from, barriers[iteration % 2]);
    } else {
      if (iteration < iterations)
        Case::template copy<Library>(stages[iteration % 2], from, library.pipeline);
      library.commit();
    }
  };
  uint32_t sum = 0;
  fetch(0);
  for (int iteration = 0; iteration < iterations; ++iteration) {
    fetch(iteration + 1);
    if constexpr (Case::kOnBarrier) {
      barriers[iteration % 2].arrive_and_wait();
    } else {
      library.wait();
      __syncthreads();
    }
    const auto* const words = reinterpret_cast<const uint32_t*>(stages[iteration % 2]);
    for (int round = 0; round < kStageWords; round += kThreads) sum += words[round + threadIdx.x];
    __syncthreads();
  }
  sum = __reduce_add_sync(~0u, sum);
  if (threadIdx.x % 32 == 0) atomicAdd(total, sum);
}

class Bench {
 public:
  Bench() { check(cudaDeviceGetAttribute(&multiprocessors_, cudaDevAttrMultiProcessorCount, 0)); }

  /// Prints GB/s from memory, where bandwidth hides much, and from L2, where instructions show.
  template <typename Case>
  void compare(const char* name) {
    std::printf("%-44s", name);
    for (const size_t bytes : {kLargeBytes, kSmallBytes}) {
      const Result ours = measure<Ours, Case>(bytes);
      const Result theirs = measure<Libcudacxx, Case>(bytes);
      if (ours.sum != theirs.sum) {
        std::fprintf(stderr, "the sums differ\n");
        std::exit(1);
      }
      std::printf(" %8.0f %8.0f", ours.gigabytes_per_second, theirs.gigabytes_per_second);
    }
    std::printf("\n");
  }

 private:
  static constexpr size_t kLargeBytes = 512 << 20;
  static constexpr size_t kSmallBytes = 18 << 20;

  struct Result {
    double gigabytes_per_second;
    uint32_t sum;
  };

  template <typename Library, typename Case>
  Result measure(size_t bytes) {
    const int blocks = 2 * multiprocessors_;
    const int iterations = bytes / kStageBytes / blocks;
    check(cudaMemset(total_, 0, sizeof(uint32_t)));
    const double time = microseconds(bytes == kLargeBytes ? 1 : 21, [&](cudaStream_t stream, int) {
      stream_and_sum<Library, Case><<<blocks, kThreads, 0, stream>>>(data_, iterations, total_);
    });
    Result result{1e-3 * blocks * iterations * kStageBytes / time, 0};
    check(cudaMemcpy(&result.sum, total_, sizeof(uint32_t), cudaMemcpyDefault));
    return result;
  }

  int multiprocessors_ = 0;
  const char* data_ = static_cast<char*>(allocate_noise(kLargeBytes));
  uint32_t* total_ = static_cast<uint32_t*>(allocate_noise(sizeof(uint32_t)));
};

}  // namespace

int main() {
  Bench bench;
  std::printf("%-44s %17s %17s\n%-44s %8s %8s %8s %8s\n", "GB/s", "from memory", "from L2", "",
              "subtile", "libcu++", "subtile", "libcu++");
  bench.compare<Case<16, true, true>>("block, barrier, aligned_size_t<16>");
  bench.compare<Case<8, true, true>>("block, barrier, aligned_size_t<8>");
  bench.compare<Case<4, true, true>>("block, barrier, aligned_size_t<4>");
  bench.compare<Case<2, true, true>>("block, barrier, aligned_size_t<2>");
  bench.compare<Case<0, true, true>>("block, barrier, size_t, char*");
  bench.compare<Case<16, false, true>>("block, pipeline, aligned_size_t<16>");
  bench.compare<Case<4, false, true>>("block, pipeline, aligned_size_t<4>");
  bench.compare<Case<0, false, true, float>>("block, pipeline, size_t, float*");
  bench.compare<Case<16, false, false>>("each thread, pipeline, aligned_size_t<16>");
  bench.compare<Case<8, true, false>>("each thread, barrier, aligned_size_t<8>");
}
