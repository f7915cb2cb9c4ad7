// Products of small integers are exact in every element type, so results are compared for equality.

#include <type_traits>

#include "subtile/tile.cuh"
#include "tile/device.cuh"

namespace subtile::testing {
namespace {

template <typename T>
using SumOf = std::conditional_t<std::is_integral_v<T>, int32_t, float>;

/// A is [rows, depth] and B is [columns, depth], both with k contiguous.
template <typename A, typename B>
class Product {
 public:
  Product(int rows, int columns, int depth)
      : a(operand<A>(rows * depth, 1)), b(operand<B>(columns * depth, 2)), d(rows * columns, -1) {
    const auto a_values = integers<A>(rows * depth, 1);
    const auto b_values = integers<B>(columns * depth, 2);
    for (int i = 0; i < rows * columns; ++i) {
      int sum = 0;
      for (int k = 0; k < depth; ++k) {
        sum += a_values[i / columns * depth + k] * b_values[i % columns * depth + k];
      }
      expected.push_back(sum);
    }
  }

  DeviceVector<A> a;
  DeviceVector<B> b;
  DeviceVector<float> d;
  std::vector<float> expected;

 private:
  // Integer types use their whole range, so that taking one signedness for the other shows.
  template <typename T>
  static std::vector<int> integers(int count, uint32_t seed) {
    if (std::is_same_v<T, uint8_t>) return scrambled<int>(count, 0, 255, seed);
    if (std::is_same_v<T, int8_t>) return scrambled<int>(count, -128, 127, seed);
    return scrambled<int>(count, -4, 4, seed);
  }

  template <typename T>
  static std::vector<T> operand(int count, uint32_t seed) {
    std::vector<T> values;
    for (int value : integers<T>(count, seed)) values.push_back(static_cast<T>(value));
    return values;
  }
};

/// Fills a fragment through its index map from `at(row, column)`.
template <typename Fragment, typename At>
__device__ Fragment gather(int thread, At at) {
  Array<typename Fragment::Element, Fragment::kElements> values{};
  for (int e = 0; e < Fragment::kElements; ++e) {
    const auto [row, column] = Fragment::position(thread, e);
    values[e] = at(row, column);
  }
  Fragment fragment;
  fragment.set_elements(values);
  return fragment;
}

template <typename Sum, int Columns>
__device__ void scatter(const Accumulator<Sum, Columns>& sum, int thread, float* d) {
#pragma unroll
  for (int e = 0; e < Columns / 2; ++e) {
    const auto [row, column] = sum.position(thread, e);
    d[row * Columns + column] = sum[e];
  }
}

// Two steps along k: the first loaded through the index maps, the second by ldmatrix.
template <typename A, typename B>
__global__ void warp_product(const A* a, const B* b, float* d) {
  constexpr int kStep = FragmentA<A>::kDepth;
  __shared__ alignas(16) A a_tile[16][2 * kStep];
  __shared__ alignas(16) B b_tile[8][2 * kStep];
  Pipeline pipeline;
  memcpy_async(ThisWarp{}, a_tile, a, aligned_size_t<16>{sizeof(a_tile)}, pipeline);
  memcpy_async(ThisWarp{}, b_tile, b, aligned_size_t<16>{sizeof(b_tile)}, pipeline);
  pipeline.commit();
  pipeline.wait();
  __syncwarp();

  const int lane = threadIdx.x;
  Accumulator<SumOf<A>> sum{};
  auto a_part = gather<FragmentA<A>>(lane, [&](int row, int k) { return a_tile[row][k]; });
  auto b_part = gather<FragmentB<B>>(lane, [&](int k, int column) { return b_tile[column][k]; });
  mma(sum, a_part, b_part);

  const Position in_a = a_part.ldmatrix_position(lane);
  const Position in_b = b_part.ldmatrix_position(lane % 16);
  a_part.registers = ptx::ldmatrix<4>(&a_tile[in_a.row][kStep + in_a.column]);
  b_part.registers = ptx::ldmatrix<2>(&b_tile[in_b.column][kStep + in_b.row]);
  mma(sum, a_part, b_part);
  scatter(sum, lane, d);
}

template <typename A, typename B = A>
void expect_warp_product() {
  Product<A, B> product(16, 8, 2 * FragmentA<A>::kDepth);
  warp_product<<<1, 32>>>(product.a.data(), product.b.data(), product.d.data());
  EXPECT_EQ(product.d.read(), product.expected);
}

TEST_F(Gpu, MmaOfHalves) { expect_warp_product<half_t>(); }
TEST_F(Gpu, MmaOfBfloat16s) { expect_warp_product<bfloat16_t>(); }
TEST_F(Gpu, MmaOfSignedBytes) { expect_warp_product<int8_t>(); }
TEST_F(Gpu, MmaOfUnsignedBySignedBytes) { expect_warp_product<uint8_t, int8_t>(); }

/// Where half-word `half` of register `matrix` of `lane` lies among stacked 8x8 matrices.
int matrix_offset(int lane, int matrix, int half, bool transposed) {
  const int row = lane / 4;
  const int column = lane % 4 * 2 + half;
  return matrix * 64 + (transposed ? column * 8 + row : row * 8 + column);
}

// Shared memory starts with, or the registers are stored from, the numbers 0, 1, 2, ...
template <int Count, bool Transposed, bool Store>
__global__ void move_matrices(uint16_t* seen) {
  __shared__ alignas(16) uint16_t matrices[Count * 64];
  const int lane = threadIdx.x;
  uint16_t* const row = matrices + lane % (8 * Count) * 8;
  if constexpr (!Store) {
    for (int i = lane; i < Count * 64; i += 32) matrices[i] = i;
    __syncwarp();
    const auto registers = ptx::ldmatrix<Count, Transposed>(row);
    memcpy(seen + lane * Count * 2, &registers, sizeof(registers));
  } else if constexpr (ptx::kHasSm90) {
    Array<uint32_t, Count> registers;
    for (int i = 0; i < Count; ++i) registers[i] = (lane * Count + i) * 0x20002 + 0x10000;
    ptx::stmatrix<Count, Transposed>(row, registers);
    __syncwarp();
    for (int i = lane; i < Count * 64; i += 32) seen[i] = matrices[i];
  }
}

template <int Count, bool Transposed, bool Store>
void expect_matrices() {
  std::vector<uint16_t> expected(Count * 64);
  for (int i = 0; i < Count * 64; ++i) {
    const int offset = matrix_offset(i / (2 * Count), i / 2 % Count, i % 2, Transposed);
    expected[Store ? offset : i] = Store ? i : offset;
  }
  const DeviceVector<uint16_t> seen(expected.size(), 0xffff);
  move_matrices<Count, Transposed, Store><<<1, 32>>>(seen.data());
  EXPECT_EQ(seen.read(), expected) << Count << " matrices, transposed " << Transposed;
}

template <bool Store>
void expect_all_matrices() {
  expect_matrices<2, false, Store>();
  expect_matrices<2, true, Store>();
  expect_matrices<4, false, Store>();
  expect_matrices<4, true, Store>();
}

TEST_F(Gpu, LdmatrixPlacesEveryElement) { expect_all_matrices<false>(); }
TEST_F(Hopper, StmatrixPlacesEveryElement) { expect_all_matrices<true>(); }

constexpr int kWarpgroupSteps = 5;  // Reaches a second panel in every swizzle.
constexpr int kPanelsBytes = 256;

// B arrives by tensor map. The sums start as rubbish, which the first product must overwrite.
template <typename A, typename B, int Columns, TileSwizzle Layout>
__global__ void warpgroup_product(const A* a, const __grid_constant__ TensorMap<2> b, float* d,
                                  int first_step) {
  if constexpr (ptx::kHasSm90a) {
    using Descriptor = TileDescriptor<B, Columns, Layout>;
    constexpr int kStep = FragmentA<A>::kDepth;
    extern __shared__ char unaligned[];
    __shared__ Barrier barrier;
    char* const tile = unaligned + -ptx::shared_address(unaligned) % tile_alignment(Layout);
    if (threadIdx.x == 0) barrier.init(1);
    fence_barrier_init();
    __syncthreads();

    if (threadIdx.x == 0) {
      const AnnouncedBytes announced = barrier.arrive_and_expect_bytes(Columns * kPanelsBytes);
      for (int byte = 0; byte < kPanelsBytes; byte += Descriptor::kRowBytes) {
        load_tile(tile + byte * Columns, b, {0, byte / int{sizeof(B)}}, announced);
      }
    }

    FragmentA<A> parts[kWarpgroupSteps];
#pragma unroll
    for (int step = 0; step < kWarpgroupSteps; ++step) {
      parts[step] = gather<FragmentA<A>>(threadIdx.x, [&](int row, int k) {
        return a[(row * kWarpgroupSteps + step) * kStep + k];
      });
    }
    Accumulator<SumOf<A>, Columns> sum;
    sum.fill(77);
    const Descriptor descriptor(tile);
    barrier.wait(0);
    pin_registers(parts);
    pin_registers(sum);
    ptx::wgmma_fence();
#pragma unroll
    for (int step = 0; step < kWarpgroupSteps; ++step) {
      wgmma(sum, parts[step], descriptor.step(step), step != first_step);
    }
    ptx::wgmma_commit_group();
    ptx::wgmma_wait_group<0>();
    pin_registers(sum);
    scatter(sum, threadIdx.x, d);
  }
}

template <typename A, typename B, int Columns, TileSwizzle Layout = TileSwizzle::k128>
void expect_warpgroup_product() {
  constexpr int kDepth = kWarpgroupSteps * FragmentA<A>::kDepth;
  constexpr int kSharedBytes = Columns * kPanelsBytes + tile_alignment(Layout);
  Product<A, B> product(64, Columns, kDepth);
  const auto map = make_tensor_map<2>({.data = product.b.data(),
                                       .element_bytes = sizeof(B),
                                       .extents = {Columns, kDepth},
                                       .stride_bytes = {kDepth * sizeof(B)},
                                       .tile = {Columns, static_cast<int>(Layout) / sizeof(B)},
                                       .swizzle = Layout});
  const auto kernel = warpgroup_product<A, B, Columns, Layout>;
  check(cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize, kSharedBytes));
  kernel<<<1, 128, kSharedBytes>>>(product.a.data(), map, product.d.data(), 0);
  EXPECT_EQ(product.d.read(), product.expected)
      << Columns << " columns, swizzle " << static_cast<int>(Layout);
}

template <typename A, typename B, int... Columns>
void expect_warpgroup_products() {
  (expect_warpgroup_product<A, B, Columns>(), ...);
}

// Widths and types are separate arguments of one macro, so each type need not try every width.
TEST_F(Hopper, WgmmaOfHalvesAtEveryWidth) {
  expect_warpgroup_products<half_t, half_t, 8, 16, 32, 48, 64, 80, 96, 128, 152, 176, 192, 208,
                            256>();
}
TEST_F(Hopper, WgmmaOfBfloat16s) { expect_warpgroup_products<bfloat16_t, bfloat16_t, 8, 96>(); }
TEST_F(Hopper, WgmmaOfE4m3s) { expect_warpgroup_products<float_e4m3_t, float_e4m3_t, 8, 128>(); }
TEST_F(Hopper, WgmmaOfSignedBytes) { expect_warpgroup_products<int8_t, int8_t, 8, 48, 256>(); }
TEST_F(Hopper, WgmmaOfUnsignedBySignedBytes) { expect_warpgroup_products<uint8_t, int8_t, 16>(); }

TEST_F(Hopper, WgmmaReadsTheNarrowSwizzles) {
  expect_warpgroup_product<half_t, half_t, 32, TileSwizzle::k32>();
  expect_warpgroup_product<half_t, half_t, 32, TileSwizzle::k64>();
}

constexpr int kChainSize = 128;

// With wgmma, (A B^T) B for a square B, whose tile is read both ways. With mma, only A B^T.
template <typename T, bool UsesWgmma>
__global__ void chained_product(const T* a, const T* b, float* d) {
  constexpr int kSteps = kChainSize / 16;
  extern __shared__ char unaligned[];
  char* const b_tile = unaligned + -ptx::shared_address(unaligned) % 1024;
  char* const a_tile = b_tile + kChainSize * kChainSize * sizeof(T);
  const auto at = [](char* tile, int rows, int row, int column) -> T& {
    return *reinterpret_cast<T*>(tile + panel_offset(TileSwizzle::k128, rows, row, 2 * column));
  };
  const int thread = threadIdx.x;
  for (int row = 0; row < kChainSize; ++row) {
    at(b_tile, kChainSize, row, thread) = b[row * kChainSize + thread];
    if (row < 64) at(a_tile, 64, row, thread) = a[row * kChainSize + thread];
  }
  ptx::fence_proxy_async_shared();
  __syncthreads();

  Accumulator<float, kChainSize> first{}, second{};
  if constexpr (!UsesWgmma) {
    for (int step = 0; step < kSteps; ++step) {
      const auto a_part = gather<FragmentA<T>>(
          thread, [&](int row, int k) { return at(a_tile, 64, row, 16 * step + k); });
#pragma unroll
      for (int group = 0; group < kChainSize / 8; ++group) {
        mma(first, group, a_part, gather<FragmentB<T>>(thread % 32, [&](int k, int column) {
              return at(b_tile, kChainSize, 8 * group + column, 16 * step + k);
            }));
      }
    }
    scatter(first, thread, d);
  } else if constexpr (ptx::kHasSm90a) {
    pin_registers(first);
    ptx::wgmma_fence();
#pragma unroll
    for (int step = 0; step < kSteps; ++step) {
      wgmma(first, TileDescriptor<T, 64>(a_tile).step(step),
            TileDescriptor<T, kChainSize>(b_tile).step(step));
    }
    ptx::wgmma_commit_group();
    ptx::wgmma_wait_group<0>();
    pin_registers(first);

    FragmentA<T> parts[kSteps];
#pragma unroll
    for (int step = 0; step < kSteps; ++step) parts[step] = to_fragment<T>(first, step);
    pin_registers(parts);
    pin_registers(second);
    ptx::wgmma_fence();
#pragma unroll
    for (int step = 0; step < kSteps; ++step) {
      wgmma(second, parts[step], TransposedTileDescriptor<T, kChainSize>(b_tile).step(step));
    }
    ptx::wgmma_commit_group();
    ptx::wgmma_wait_group<0>();
    pin_registers(second);
    scatter(second, thread, d);
  }
}

template <typename T, bool UsesWgmma>
void expect_chained_product() {
  constexpr int kSharedBytes = (64 + kChainSize) * kChainSize * sizeof(T) + 1024;
  Product<T, T> product(64, kChainSize, kChainSize);
  std::vector<float> expected = product.expected;
  if (UsesWgmma) {
    const std::vector<T> b = product.b.read();
    for (int i = 0; i < 64 * kChainSize; ++i) {
      expected[i] = 0;
      for (int k = 0; k < kChainSize; ++k) {
        expected[i] +=
            T(product.expected[i - i % kChainSize + k]) * b[k * kChainSize + i % kChainSize];
      }
    }
  }
  const auto kernel = chained_product<T, UsesWgmma>;
  check(cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize, kSharedBytes));
  kernel<<<1, 128, kSharedBytes>>>(product.a.data(), product.b.data(), product.d.data());
  EXPECT_EQ(product.d.read(), expected);
}

TEST_F(Gpu, MmaFillsAWideAccumulator) { expect_chained_product<half_t, false>(); }

TEST_F(Hopper, WgmmaReadsAFromSharedMemoryAndBTransposed) {
  expect_chained_product<half_t, true>();
  expect_chained_product<bfloat16_t, true>();
}

}  // namespace
}  // namespace subtile::testing
