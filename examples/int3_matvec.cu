// Packs random 3-bit weights, runs the kernel of int3_matvec.cuh and checks every output.

#include <algorithm>
#include <cmath>
#include <cstdio>
#include <cstdlib>
#include <random>
#include <vector>

#include "int3_matvec.cuh"

namespace {

using int3_example::Tile;
using subtile::half_t;

void check(cudaError_t status) {
  if (status == cudaSuccess) return;
  std::fprintf(stderr, "%s\n", cudaGetErrorString(status));
  std::exit(1);
}

/// Managed memory keeps the example short; the benchmark uses device memory.
template <typename T>
T* allocate(size_t count) {
  T* data = nullptr;
  check(cudaMallocManaged(&data, count * sizeof(T)));
  return data;
}

void put_code(Tile& tile, int row, int column, uint32_t code) {
  int3_example::Run& run = tile.runs[row][column % 8 / 2];
  const int pair = column / 8;
  const int half = column % 2 * 16;
  if (pair < 15) {
    run[pair / 5] |= code << (half + pair % 5 * 3);
  } else {
    for (int bit = 0; bit < 3; ++bit) run[bit] |= (code >> bit & 1) << (half + 15);
  }
}

/// Returns the norm of the error over the norm of the result.
double run(int n, int k) {
  const int tiles_in_row = k / 128;
  auto* const weights = allocate<Tile>(n / 16 * tiles_in_row);
  auto* const x = allocate<half_t>(k);
  auto* const y = allocate<float>(n);
  std::mt19937 random(n + k);
  std::normal_distribution<float> normal;
  for (int i = 0; i < k; ++i) x[i] = half_t(normal(random));
  std::fill_n(weights, n / 16 * tiles_in_row, Tile{});
  std::fill_n(y, n, NAN);

  std::vector<double> expected(n);
  for (int row = 0; row < n; ++row) {
    for (int column = 0; column < k; ++column) {
      Tile& tile = weights[row / 16 * tiles_in_row + column / 128];
      if (column % 128 == 0) tile.scales[row % 16] = half_t(normal(random));
      const int code = random() % 8;
      put_code(tile, row % 16, column % 128, code);
      expected[row] += double{tile.scales[row % 16]} * (code - 4) * x[column];
    }
  }

  int3_example::matvec<4, 4><<<n / 16, 128>>>(weights, x, y, tiles_in_row);
  check(cudaGetLastError());
  check(cudaDeviceSynchronize());

  double error = 0;
  double norm = 0;
  for (int row = 0; row < n; ++row) {
    error += std::pow(y[row] - expected[row], 2);
    norm += std::pow(expected[row], 2);
  }
  check(cudaFree(weights));
  check(cudaFree(x));
  check(cudaFree(y));
  return std::sqrt(error / norm);
}

}  // namespace

int main() {
  int devices = 0;
  if (cudaGetDeviceCount(&devices) != cudaSuccess || devices == 0) {
    std::puts("skipped: no CUDA device");
    return 77;
  }
  bool right = true;
  // Fewer tiles than warps, a part of a lap of the pipelines, and several laps.
  for (const int k : {128, 1408, 14336}) {
    const double error = run(48, k);
    std::printf("48 x %d: relative error %.1e\n", k, error);
    right = right && error < 1e-5;  // Decoding is exact and the sums are fp32.
  }
  return right ? 0 : 1;
}
