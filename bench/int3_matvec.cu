// The example kernel beside the read limit: the fastest of a few kernels that only read its
// weights.

#include "../examples/int3_matvec.cuh"
#include "cuda_timing.cuh"

namespace {

using int3_example::Tile;
using namespace subtile::bench;

constexpr int kReadThreads = 256;

template <int Loads>
__global__ void read(const uint4* data, size_t count, uint32_t* never_written) {
  const size_t first = size_t{blockIdx.x} * Loads * kReadThreads + threadIdx.x;
  uint4 values[Loads] = {};
#pragma unroll
  for (int i = 0; i < Loads; ++i) {
    if (first + i * kReadThreads < count) values[i] = __ldcs(data + first + i * kReadThreads);
  }
  uint32_t folded = 0;
  for (const uint4& value : values) folded ^= value.x ^ value.y ^ value.z ^ value.w;
  if (folded == 0x12345678) *never_written = folded;
}

template <int Loads>
double time_read(const Tile* weights, size_t tiles, int copies, void* sink) {
  const size_t count = tiles * sizeof(Tile) / sizeof(uint4);
  const unsigned blocks = (count - 1) / (Loads * kReadThreads) + 1;
  return microseconds(copies, [&](cudaStream_t stream, int copy) {
    read<Loads><<<blocks, kReadThreads, 0, stream>>>(
        reinterpret_cast<const uint4*>(weights + copy * tiles), count,
        static_cast<uint32_t*>(sink));
  });
}

}  // namespace

int main() {
  constexpr size_t kPoolBytes = 600 << 20;  // Many times any L2.
  const auto* const weights = static_cast<Tile*>(allocate_noise(kPoolBytes));
  const auto* const x = static_cast<subtile::half_t*>(allocate_noise(1 << 20));
  auto* const y = static_cast<float*>(allocate_noise(1 << 20));

  std::printf("%-13s %9s %9s %9s\n", "N x K", "kernel us", "read us", "of limit");
  for (const int2 shape : {int2{4096, 4096}, {14336, 4096}, {4096, 14336}, {28672, 8192}}) {
    const int n = shape.x;
    const int k = shape.y;
    const size_t tiles = n / 16 * (k / 128);
    const int copies = kPoolBytes / (tiles * sizeof(Tile));
    const double limit = std::min(
        {time_read<2>(weights, tiles, copies, y), time_read<4>(weights, tiles, copies, y),
         time_read<8>(weights, tiles, copies, y), time_read<16>(weights, tiles, copies, y)});
    const double time = microseconds(copies, [&](cudaStream_t stream, int copy) {
      int3_example::matvec<4, 4><<<n / 16, 128, 0, stream>>>(weights + copy * tiles, x, y, k / 128);
    });
    std::printf("%5d x %-5d %9.2f %9.2f %8.0f%%\n", n, k, time, limit, 100 * limit / time);
  }
}
