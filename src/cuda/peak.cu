#include "cuda/peak.hpp"

#include <subtile/core.hpp>
#include <subtile/tile.cuh>

#include "cuda/runtime.hpp"

namespace subtile::cuda {
namespace {

constexpr int kThreads = 256;
constexpr int kLoadsOfThread = 16;
constexpr int kRounds = 4096;
constexpr int kWgmmaTokens = 256;
constexpr int kMmaChains = 16;

__global__ void __launch_bounds__(kThreads) read(uint4* data) {
  const uint4* const mine =
      data + std::size_t{blockIdx.x} * kThreads * kLoadsOfThread + threadIdx.x;
  unsigned all = 0;
#pragma unroll
  for (int i = 0; i < kLoadsOfThread; ++i) {
    const uint4 value = __ldcs(mine + i * kThreads);
    all ^= value.x ^ value.y ^ value.z ^ value.w;
  }
  if (all == 0x9e3779b9) data->x = all;  // Almost never, but the compiler must keep the loads.
}

/// Two f16 of random sign and mantissa. Zeros would draw less power and so run at a higher clock.
__device__ std::uint32_t varied_pair(std::uint32_t seed) {
  return (seed * 0x9e3779b9U ^ seed * 0x85ebca6bU >> 13) & 0x87ff87ffU | 0x30003000U;
}

__device__ FragmentA<half_t> varied_fragment(std::uint32_t seed) {
  FragmentA<half_t> a;
#pragma unroll
  for (int i = 0; i < 4; ++i) a.registers[i] = varied_pair((seed * kThreads + threadIdx.x) * 4 + i);
  return a;
}

__global__ void __launch_bounds__(kThreads) multiply_by_warps(float* sink) {
  const FragmentA<half_t> a = varied_fragment(1);
  FragmentB<half_t> b;
  b.registers = {varied_pair(threadIdx.x), varied_pair(~threadIdx.x)};
  Accumulator<float> sums[kMmaChains] = {};
  for (int round = 0; round < kRounds; ++round) {
#pragma unroll
    for (auto& sum : sums) mma(sum, a, b);
  }
#pragma unroll
  for (const auto& sum : sums) {
    if (sum[0] == 1e30F) *sink = sum[1];
  }
}

// Without `wgmma` the bound differs, which is how the host can tell.
__global__ void __launch_bounds__(ptx::kHasSm90a ? kThreads : 1)
    multiply_by_warpgroups([[maybe_unused]] float* sink) {
  if constexpr (ptx::kHasSm90a) {
    using Descriptor = TileDescriptor<half_t, kWgmmaTokens>;
    constexpr int kWords = Descriptor::kPanelBytes / 4;
    __shared__ __align__(1024) std::uint32_t panel[kWords];
    for (int i = threadIdx.x; i < kWords; i += kThreads) panel[i] = varied_pair(i);
    ptx::fence_proxy_async_shared();
    __syncthreads();
    FragmentA<half_t> a[] = {varied_fragment(1), varied_fragment(2), varied_fragment(3),
                             varied_fragment(4)};
    Accumulator<float, kWgmmaTokens> sum{};
    pin_registers(a);
    for (int round = 0; round < kRounds / 4; ++round) {
      ptx::wgmma_fence();
#pragma unroll
      for (int step = 0; step < 4; ++step) wgmma(sum, a[step], Descriptor(panel).step(step));
      ptx::wgmma_commit_group();
      ptx::wgmma_wait_group<0>();
    }
    pin_registers(sum);
    if (sum[0] == 1e30F) *sink = sum[1];
  }
}

}  // namespace

void launch_read(std::byte* data, std::int64_t bytes, Stream stream) {
  const dim3 grid(bytes / (kThreads * kLoadsOfThread * sizeof(uint4)));
  launch(read, {.grid = grid, .block = kThreads}, stream, reinterpret_cast<uint4*>(data));
}

double launch_multiply(const DeviceProperties& device, bool uses_wgmma, std::byte* sink,
                       Stream stream) {
  launch(uses_wgmma ? multiply_by_warpgroups : multiply_by_warps,
         {.grid = dim3(device.multiprocessors), .block = kThreads}, stream,
         reinterpret_cast<float*>(sink));
  const double tokens = uses_wgmma ? kWgmmaTokens : kMmaChains * 8;
  constexpr int kWarps = kThreads / 32;
  return 2.0 * device.multiprocessors * kWarps * kRounds * 16 * 16 * tokens;
}

CodeLevel find_code_level() {
  cudaFuncAttributes attributes;
  check(cudaFuncGetAttributes(&attributes, multiply_by_warpgroups), "find code for this card");
  return {attributes.ptxVersion, attributes.maxThreadsPerBlock == kThreads};
}

}  // namespace subtile::cuda
