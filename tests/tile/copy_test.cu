#include <cooperative_groups.h>

#include <algorithm>

#include "subtile/tile.cuh"
#include "tile/device.cuh"

namespace subtile::testing {
namespace {

constexpr int kThreads = 96;
constexpr int kWindow = 4096;
constexpr uint8_t kUntouched = 0xee;

enum class Who { kOneThread, kWarp, kRange, kBlock, kCooperative };

/// One copy into a window of shared memory. Each block of a launch makes a different one.
struct Copy {
  Who who;
  bool on_barrier;
  int to;
  int from;
  int bytes;
  int valid;  ///< The mask, if the copy is masked.
};

/// A group picked at run time, which keeps the number of kernels small.
struct AnyGroup {
  __device__ uint32_t size() const { return count; }
  __device__ uint32_t thread_rank() const { return rank; }
  uint32_t count;
  uint32_t rank;
};

template <typename Group>
__device__ AnyGroup members(const Group& group, bool takes_part) {
  return {takes_part ? static_cast<uint32_t>(group.size()) : 0,
          static_cast<uint32_t>(group.thread_rank())};
}

__device__ AnyGroup members(Who who) {
  switch (who) {
    case Who::kOneThread: return members(ThisThread{}, threadIdx.x == 37);
    case Who::kWarp: return members(ThisWarp{}, threadIdx.x / 32 == 1);
    case Who::kRange: return members(ThreadRange<50>{7}, threadIdx.x >= 7 && threadIdx.x < 57);
    case Who::kBlock: return members(ThisBlock{}, true);
    default: return members(cooperative_groups::this_thread_block(), true);
  }
}

template <typename Size, bool Masked>
__global__ void copy_into_window(const Copy* copies, const uint8_t* source, uint8_t* windows) {
  __shared__ alignas(128) uint8_t window[kWindow];
  __shared__ Barrier barrier;
  const Copy copy = copies[blockIdx.x];
  for (int i = threadIdx.x; i < kWindow; i += kThreads) window[i] = kUntouched;
  if (threadIdx.x == 0) barrier.init(kThreads);
  fence_barrier_init();
  __syncthreads();

  const AnyGroup group = members(copy.who);
  const auto start = [&](auto& completion) {
    if (group.size() == 0) return;
    const Size shape(copy.bytes);
    if constexpr (Masked) {
      memcpy_async_masked(group, window + copy.to, source + copy.from, shape, copy.valid,
                          completion);
    } else {
      memcpy_async(group, window + copy.to, source + copy.from, shape, completion);
    }
  };
  if (copy.on_barrier) {
    start(barrier);
    barrier.arrive_and_wait();
  } else {
    Pipeline pipeline;
    start(pipeline);
    pipeline.commit();
    pipeline.wait();
    __syncthreads();
  }
  for (int i = threadIdx.x; i < kWindow; i += kThreads)
    windows[blockIdx.x * kWindow + i] = window[i];
}

/// Makes each copy with every kind of group and completion, and checks the whole window.
template <typename Size, bool Masked>
void expect_copies(const std::vector<Copy>& shapes, int source_bytes) {
  std::vector<Copy> copies;
  for (Copy copy : shapes) {
    for (Who who : {Who::kOneThread, Who::kWarp, Who::kRange, Who::kBlock, Who::kCooperative}) {
      for (bool on_barrier : {false, true}) {
        copy.who = who;
        copy.on_barrier = on_barrier;
        copies.push_back(copy);
      }
    }
  }
  const auto source = scrambled<uint8_t>(source_bytes, 1, 200);
  const DeviceVector device_copies(copies);
  const DeviceVector device_source(source);
  const DeviceVector<uint8_t> device_windows(copies.size() * kWindow, 0);
  copy_into_window<Size, Masked><<<copies.size(), kThreads>>>(
      device_copies.data(), device_source.data(), device_windows.data());
  const auto windows = device_windows.read();

  for (size_t i = 0; i < copies.size(); ++i) {
    const Copy& copy = copies[i];
    std::vector<uint8_t> expected(kWindow, kUntouched);
    for (int at = 0; at < copy.bytes; ++at) {
      expected[copy.to + at] = Masked && at >= copy.valid ? 0 : source[copy.from + at];
    }
    ASSERT_TRUE(std::equal(expected.begin(), expected.end(), windows.begin() + i * kWindow))
        << copy.bytes << " bytes from " << copy.from << " to " << copy.to << ", mask " << copy.valid
        << ", group " << static_cast<int>(copy.who) << ", barrier " << copy.on_barrier;
  }
}

template <int Alignment>
void expect_aligned_copies() {
  SCOPED_TRACE(Alignment);
  std::vector<Copy> copies;
  for (int atoms : {0, 1, 31, 32, 33, 96, 101, 2048 / Alignment}) {
    copies.push_back({.to = Alignment, .from = 3 * Alignment, .bytes = atoms * Alignment});
  }
  expect_copies<aligned_size_t<Alignment>, false>(copies, kWindow);
}

// The source ends where the mask does, so memcheck sees any read past it.
template <typename Size, int Alignment>
void expect_masked_copies() {
  SCOPED_TRACE(Alignment);
  constexpr int kBytes = 1600;
  for (int source_bytes : {2048, 2051, 2063}) {
    std::vector<Copy> copies;
    for (int from : {0, 448, 464, 2032, 2048, 2064, 4096}) {
      copies.push_back(
          {.to = Alignment, .from = from, .bytes = kBytes, .valid = source_bytes - from});
    }
    expect_copies<Size, true>(copies, source_bytes);
  }
}

TEST_F(Gpu, AlignedCopiesWriteTheirRangeAndNothingElse) {
  expect_aligned_copies<1>();
  expect_aligned_copies<2>();
  expect_aligned_copies<4>();
  expect_aligned_copies<8>();
  expect_aligned_copies<16>();
  expect_aligned_copies<32>();
}

TEST_F(Gpu, PlainSizesWorkAtAnyAddress) {
  std::vector<Copy> copies;
  for (int to : {0, 1, 6, 15}) {
    for (int distance : {0, 1, 2, 4, 8}) {
      for (int bytes : {0, 1, 3, 16, 17, 47, 1601}) {
        copies.push_back({.to = to, .from = to + distance, .bytes = bytes});
      }
    }
  }
  expect_copies<size_t, false>(copies, 15 + 8 + 1601);
}

TEST_F(Gpu, MaskedCopiesFillWithZeros) {
  expect_masked_copies<aligned_size_t<16>, 16>();
  expect_masked_copies<aligned_size_t<8>, 8>();
  expect_masked_copies<aligned_size_t<4>, 4>();
  expect_masked_copies<aligned_size_t<2>, 2>();
  expect_masked_copies<size_t, 16>();
  expect_masked_copies<size_t, 3>();
}

// `AnyGroup` has a run-time size, and groups of a constant size take another loop.
__global__ void copy_by_constant_group(const uint8_t* source, uint8_t* seen, int bytes, int valid) {
  __shared__ alignas(16) uint8_t window[kWindow];
  for (int i = threadIdx.x; i < kWindow; i += 32) window[i] = kUntouched;
  __syncwarp();
  Pipeline pipeline;
  memcpy_async_masked(ThisWarp{}, window, source, aligned_size_t<16>(bytes), valid, pipeline);
  pipeline.commit();
  pipeline.wait();
  __syncwarp();
  for (int i = threadIdx.x; i < kWindow; i += 32) seen[i] = window[i];
}

TEST_F(Gpu, ConstantGroupCoversWholeAndPartialRounds) {
  for (int bytes : {16, 496, 512, 528, 1600}) {
    auto expected = scrambled<uint8_t>(bytes - 5, 1, 200);
    const DeviceVector source(expected);
    const DeviceVector<uint8_t> seen(kWindow, 0);
    copy_by_constant_group<<<1, 32>>>(source.data(), seen.data(), bytes, bytes - 5);
    expected.resize(bytes, 0);
    expected.resize(kWindow, kUntouched);
    EXPECT_EQ(seen.read(), expected) << bytes << " bytes";
  }
}

__global__ void copy_odd_lanes(const uint4* source, uint4* seen) {
  __shared__ uint4 staged[32];
  const int lane = threadIdx.x;
  staged[lane] = {9, 9, 9, 9};
  Pipeline pipeline;
  memcpy_async_masked(staged + lane, source + lane, aligned_size_t<16>{16}, lane % 2 == 1,
                      pipeline);
  pipeline.commit();
  pipeline.wait();
  seen[lane] = staged[lane];
}

TEST_F(Gpu, BoolMaskMeansAllOrNothing) {
  auto expected = scrambled<uint32_t>(128, 10, 100000);
  const DeviceVector source(expected);
  const DeviceVector<uint32_t> seen(128, 1);
  copy_odd_lanes<<<1, 32>>>(reinterpret_cast<uint4*>(source.data()),
                            reinterpret_cast<uint4*>(seen.data()));
  for (int lane = 0; lane < 32; lane += 2) std::fill_n(expected.begin() + 4 * lane, 4, 0);
  EXPECT_EQ(seen.read(), expected);
}

__global__ void one_copies_all_read(const uint32_t* source, uint32_t* seen, int copier) {
  __shared__ alignas(16) uint32_t staged[32];
  __shared__ Barrier barrier;
  if (threadIdx.x == 0) barrier.init(32);
  fence_barrier_init();
  __syncthreads();
  if (threadIdx.x == copier) {
    memcpy_async(staged, source, aligned_size_t<16>{128}, barrier, L2Hint::kEvictFirst);
  }
  barrier.arrive_and_wait();
  for (int i = 0; i < 32; ++i) seen[threadIdx.x * 32 + i] = staged[i];
}

TEST_F(Gpu, OneThreadOfAWarpCopiesAndAllSeeIt) {
  const auto values = scrambled<uint32_t>(32, 1, 100000);
  std::vector<uint32_t> expected;
  for (int lane = 0; lane < 32; ++lane)
    expected.insert(expected.end(), values.begin(), values.end());
  const DeviceVector source(values);
  for (int copier : {0, 13, 31}) {
    const DeviceVector<uint32_t> seen(32 * 32, 0);
    one_copies_all_read<<<1, 32>>>(source.data(), seen.data(), copier);
    EXPECT_EQ(seen.read(), expected) << "lane " << copier;
  }
}

// Global to global, to shared, to shared, to global, in a block of three dimensions.
template <typename Size>
__global__ void relay(const uint8_t* source, uint8_t* scratch, uint8_t* result, Size shape) {
  __shared__ alignas(16) uint8_t first[kWindow];
  __shared__ alignas(16) uint8_t second[kWindow];
  __shared__ Barrier barrier;
  const ThisBlock block;
  if (block.thread_rank() == 0) barrier.init(block.size());
  fence_barrier_init();
  __syncthreads();
  const uint8_t* from = source;
  uint8_t* const stops[] = {scratch, first, second, result};
#pragma unroll 1
  for (uint8_t* to : stops) {
    memcpy_async(block, to, from, shape, barrier);
    ptx::fence_proxy_async();
    barrier.arrive_and_wait();
    from = to;
  }
}

template <typename Size>
void expect_relay(Size shape) {
  const auto values = scrambled<uint8_t>(shape, 1, 255);
  const DeviceVector source(values);
  const DeviceVector<uint8_t> scratch(shape, 0);
  const DeviceVector<uint8_t> result(shape, 0);
  relay<<<1, dim3(5, 4, 3)>>>(source.data(), scratch.data(), result.data(), shape);
  EXPECT_EQ(result.read(), values);
}

TEST_F(Gpu, CopiesWorkBetweenAnyMemorySpaces) {
  expect_relay(aligned_size_t<16>{4000});
  expect_relay(size_t{4001});
}

__global__ void misaligned_copy(const uint8_t* source) {
  __shared__ alignas(16) uint8_t staged[32];
  memcpy_async(staged, source + 4, aligned_size_t<16>{16}, Pipeline{});
}

using GpuDeathTest = Gpu;

TEST_F(GpuDeathTest, BrokenPromiseIsAnAssertion) {
  GTEST_FLAG_SET(death_test_style, "threadsafe");  // A CUDA context does not survive fork.
  const auto run = [] {
    const DeviceVector<uint8_t> source(32, 0);
    misaligned_copy<<<1, 1>>>(source.data());
    std::exit(cudaDeviceSynchronize() == cudaErrorAssert ? 1 : 0);
  };
  EXPECT_EXIT(run(), ::testing::ExitedWithCode(1), "the source is not aligned");
}

}  // namespace
}  // namespace subtile::testing
