#pragma once

// Timing of CUDA kernels, for the benchmarks that do not go through the library.

#include <algorithm>
#include <array>
#include <cstdint>
#include <cstdio>
#include <cstdlib>

namespace subtile::bench {

inline void check(cudaError_t status) {
  if (status == cudaSuccess) return;
  std::fprintf(stderr, "%s\n", cudaGetErrorString(status));
  std::exit(1);
}

template <typename Word>
__global__ void fill_with_noise(Word* words, size_t count) {
  for (size_t i = blockIdx.x * blockDim.x + threadIdx.x; i < count; i += gridDim.x * blockDim.x) {
    const uint64_t mixed = (i + 1) * 0x9e3779b97f4a7c15;
    words[i] = (mixed ^ mixed >> 29) * 0xbf58476d1ce4e5b9 >> 32;
  }
}

/// Device memory full of random bits, since zeros draw less power and can run faster.
inline void* allocate_noise(size_t bytes) {
  uint32_t* words = nullptr;
  check(cudaMalloc(&words, bytes));
  fill_with_noise<<<1024, 256>>>(words, bytes / sizeof(uint32_t));
  check(cudaDeviceSynchronize());
  return words;
}

/// The median time of one call, from replays of a graph of `launch(stream, 0 ... calls - 1)`.
template <typename Launch>
double microseconds(int calls, Launch launch) {
  cudaStream_t stream;
  cudaGraph_t graph;
  cudaGraphExec_t replay;
  cudaEvent_t start, stop;
  check(cudaStreamCreate(&stream));
  check(cudaEventCreate(&start));
  check(cudaEventCreate(&stop));
  check(cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal));
  for (int call = 0; call < calls; ++call) launch(stream, call);
  check(cudaGetLastError());
  check(cudaStreamEndCapture(stream, &graph));
  check(cudaGraphInstantiate(&replay, graph));

  std::array<float, 21> milliseconds;
  for (float& time : milliseconds) {
    check(cudaEventRecord(start, stream));
    check(cudaGraphLaunch(replay, stream));
    check(cudaEventRecord(stop, stream));
    check(cudaEventSynchronize(stop));
    check(cudaEventElapsedTime(&time, start, stop));
  }
  check(cudaGraphExecDestroy(replay));
  check(cudaGraphDestroy(graph));
  check(cudaEventDestroy(start));
  check(cudaEventDestroy(stop));
  check(cudaStreamDestroy(stream));
  std::sort(milliseconds.begin(), milliseconds.end());
  return 1e3 * milliseconds[milliseconds.size() / 2] / calls;
}

}  // namespace subtile::bench
