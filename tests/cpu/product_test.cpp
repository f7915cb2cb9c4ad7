#include <algorithm>
#include <array>
#include <atomic>
#include <cfenv>
#include <cmath>
#include <cstdlib>
#include <cstring>
#include <string>
#include <vector>

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <subtile/subtile.hpp>

#include "cpu/planner.hpp"

namespace {
std::atomic<int> allocations = 0;
}  // namespace

void* operator new(std::size_t bytes) {
  ++allocations;
  return std::malloc(bytes);
}
void operator delete(void* memory) noexcept { std::free(memory); }
void operator delete(void* memory, std::size_t) noexcept { std::free(memory); }

namespace subtile::cpu {
namespace {

using testing::ElementsAre;

constexpr std::array kBothActivations = {Activations::kExact, Activations::kInt8};

class CpuProduct : public testing::Test {
 protected:
  void TearDown() override { set_threads(0); }
};

/// Whether `part` is the start of `whole`.
bool starts(const Tensor& whole, const Tensor& part) {
  return std::memcmp(whole.data(), part.data(), part.bytes()) == 0;
}

TEST_F(CpuProduct, NoCutIntoSlabsBlocksOrTasksChangesABit) {
  // Two slabs. One thread takes tasks of four panels, and forty cut the blocks short.
  const Weights weights = prepare(random({1050, 288}, "q4_1"));
  const Tensor x = random({530, 288}, "bf16");
  for (const Activations activations : kBothActivations) {
    const std::string plan = explain(x, weights, {.activations = activations}).kernel;
    const MatmulOptions options{.activations = activations, .plan = plan};
    set_threads(1);
    const Tensor expected = matmul(x, weights, options);
    for (const int count : {2, 7, 40}) {
      set_threads(count);
      EXPECT_TRUE(starts(expected, matmul(x, weights, options))) << plan << " on " << count;
    }
    for (const int row : {0, 271, 272, 529}) {
      EXPECT_TRUE(starts(expected[row], matmul(x[row], weights, options)))
          << plan << " row " << row;
    }
  }
}

TEST_F(CpuProduct, TheCallersRoundingModeIsNeitherUsedNorLost) {
  const Weights weights = prepare(random({64, 256}, "q4_k"));
  const Tensor x = random({3, 256}, "f32");
  for (const Activations activations : kBothActivations) {
    const Tensor expected = matmul(x, weights, {.activations = activations});
    std::fesetround(FE_UPWARD);
    const Tensor y = matmul(x, weights, {.activations = activations});
    volatile float sum = 1;
    sum = sum + 0x1p-30F;
    std::fesetround(FE_TONEAREST);
    EXPECT_TRUE(starts(expected, y));
    EXPECT_GT(sum, 1);
  }
}

#ifdef __x86_64__
TEST_F(CpuProduct, TheCallersTileShapesAreKept) {
  const Weights weights = prepare(random({32, 256}, "q4_0"));
  const Tensor x = random({64, 256}, "bf16");
  if (explain(x, weights).kernel != "amx-bf16") GTEST_SKIP() << "this processor has no AMX";
  using Shapes = std::array<std::uint8_t, 64>;
  Shapes before{1};
  before[16] = 32;  // Tile 0 has rows of 32 bytes,
  before[48] = 8;   // and eight of them.
  Shapes after{};
  asm volatile("ldtilecfg %0" : : "m"(before) : "memory");
  matmul(x, weights);
  asm volatile("sttilecfg %0; tilerelease" : "=m"(after) : : "memory");
  EXPECT_EQ(after, before);
}
#endif

TEST_F(CpuProduct, HugeWeightsTimesATinyXDoNotOverflow) {
  const auto filled = [](float value) {
    Tensor row = empty({1, 64}, "f32");
    std::fill_n(static_cast<float*>(row.data()), row.size(), value);
    return row;
  };
  for (const int exponent : {-120, 0, 80, 84, 110, 120}) {
    const Weights weights = prepare(quantize(filled(std::ldexp(1.0F, exponent)), "mxfp4"));
    const Tensor x = filled(std::ldexp(127.0F, -exponent));
    const Tensor y = matmul(x, weights, {.activations = Activations::kInt8});
    EXPECT_EQ(*static_cast<const float*>(y.data()), 64 * 127) << exponent;
  }
}

TEST_F(CpuProduct, KQuantsTakeAnXOfAnySizeAndPassOnItsNans) {
  constexpr int kColumns = 256;
  const Tensor dense = random({1, kColumns}, "f32");
  const Tensor normal = random({1, kColumns}, "f32", 1);
  const auto times = [](const Tensor& row, int exponent) {
    Tensor scaled = empty({1, kColumns}, "f32");
    const auto* values = static_cast<const float*>(row.data());
    std::transform(values, values + kColumns, static_cast<float*>(scaled.data()),
                   [&](float value) { return std::ldexp(value, exponent); });
    return scaled;
  };
  for (const char* format : {"q2_k", "q3_k", "q4_k", "q5_k", "q6_k"}) {
    const Weights weights = prepare(quantize(times(dense, -5), format));
    const auto product = [&](const Tensor& x) {
      return *static_cast<const float*>(
          matmul(x, weights, {.activations = Activations::kInt8}).data());
    };
    for (const int exponent : {-100, 122}) {
      EXPECT_EQ(product(times(normal, exponent)), std::ldexp(product(normal), exponent)) << format;
    }
    EXPECT_EQ(product(times(normal, -200)), 0) << format;
    const Tensor spoilt = times(normal, 0);
    static_cast<float*>(spoilt.data())[100] = NAN;
    EXPECT_TRUE(std::isnan(product(spoilt))) << format;
  }
}

TEST_F(CpuProduct, TheFirstCallWithAWorkspaceAllocatesNothing) {
  set_threads(48);  // More than any other test has started.
  const Weights weights = prepare(random({2048, 256}, "q6_k"));
  const Tensor x = random({9, 256}, "f16");
  const Tensor y = empty({9, 2048}, "f16");
  for (const Activations activations : kBothActivations) {
    MatmulOptions options{.activations = activations};
    options.workspace = empty({workspace_bytes(x, weights, options)}, "u8");
    const int before = allocations;
    matmul(x, weights, y, options);
    EXPECT_EQ(allocations, before);
  }
}

TEST_F(CpuProduct, GatedExpertsAndTransposedProductsAllocateNothing) {
  const Tensor x = random({9, 256}, "f16");
  const Tensor y = matmul(x, prepare(random({256, 256}, "q4_0")));
  const Tensor experts = empty({9}, "i32");
  for (int row = 0; row < 9; ++row) static_cast<std::int32_t*>(experts.data())[row] = row % 4;
  const auto count_allocations = [&](const Extents& shape, MatmulOptions options) {
    const Weights weights = prepare(random(shape, "q4_0"));
    options.workspace = empty({workspace_bytes(x, weights, options)}, "u8");
    const int before = allocations;
    matmul(x, weights, y, options);
    return allocations - before;
  };
  EXPECT_EQ(
      count_allocations({3, 512, 256},
                        {.bias = random({3, 512}, "f32"), .gate = Gate::kSilu, .experts = experts}),
      0);
  EXPECT_EQ(count_allocations({256, 256}, {.accumulate = true, .transposed = true}), 0);
}

TEST_F(CpuProduct, AnMoeLayerAllocatesNothing) {
  const Weights gate_up = prepare(random({3, 64, 256}, "q4_0"));
  const Weights down = prepare(random({3, 256, 32}, "q4_0"));
  const Tensor x = random({9, 256}, "f16");
  const Tensor y = empty({9, 256}, "f16");
  const Tensor experts = empty({9, 2}, "i32");
  fill(experts, 1);
  const Tensor routing = random({9, 2}, "f32");
  const MoeOptions options{
      .workspace = empty({moe_workspace_bytes(x, gate_up, down, experts, routing)}, "u8")};
  const int before = allocations;
  moe(x, gate_up, down, experts, routing, y, options);
  EXPECT_EQ(allocations, before);
}

TEST_F(CpuProduct, TheWorkspaceGrowsWithNeitherNNorAHugeM) {
  const Weights small = prepare(random({32, 256}, "q4_0"));
  const Weights large = prepare(random({4096, 256}, "q4_0"));
  for (const Activations activations : kBothActivations) {
    const auto bytes = [&](std::int64_t m, const Weights& weights) {
      return workspace_bytes(empty({m, 256}, "bf16"), weights, {.activations = activations});
    };
    for (int m = 1; m < 600; m += 1 + m / 8) EXPECT_LE(bytes(m, small), bytes(m + 1, small)) << m;
    EXPECT_EQ(bytes(512, small), bytes(50'000, large));
  }
}

/// The plans on a processor with every kind of kernel.
std::vector<std::string> plans(const Problem& problem, WeightTraits weights = {}) {
  const Kernel tiles{"tiles", Arithmetic::kBF16};
  const Kernel pairs{"pairs", Arithmetic::kBF16};
  const Kernel int8{"int8", Arithmetic::kInt8};
  const Kernel f32{"f32", Arithmetic::kF32};
  const std::array all = {Candidate{.kernel = &tiles, .has_matrix_unit = true},
                          Candidate{.kernel = &pairs, .is_second_best = true}, Candidate{&int8},
                          Candidate{&f32}};
  std::vector<std::string> names;
  for (const Kernel* kernel : Plans(all, weights, problem)) names.emplace_back(kernel->name);
  return names;
}

TEST(CpuPlanner, NeverQuantizesXUnasked) {
  EXPECT_THAT(plans({.m = 512, .input = Real::kF32}), ElementsAre("f32"));
  EXPECT_THAT(plans({.m = 512, .input = Real::kF16}), ElementsAre("f32"));
  EXPECT_THAT(plans({.m = 512, .activations = Activations::kFp8}), ElementsAre("f32"));
}

TEST(CpuPlanner, TakesTheMatrixUnitOnlyForManyRows) {
  EXPECT_THAT(plans({.m = 1, .input = Real::kBF16}), ElementsAre("f32", "tiles", "pairs"));
  EXPECT_THAT(plans({.m = 512, .input = Real::kBF16}), ElementsAre("tiles", "f32", "pairs"));
  EXPECT_THAT(plans({.m = 8, .activations = Activations::kInt8}), ElementsAre("int8", "tiles"));
  EXPECT_THAT(plans({.m = 512, .activations = Activations::kInt8}), ElementsAre("tiles", "int8"));
}

TEST(CpuPlanner, IgnoresMWhenBitsMustNotDependOnIt) {
  for (const int m : {1, 8, 512}) {
    EXPECT_THAT(plans({.m = m, .input = Real::kBF16, .is_batch_invariant = true}),
                ElementsAre("tiles", "f32", "pairs"));
    EXPECT_THAT(plans({.m = m, .activations = Activations::kInt8, .is_batch_invariant = true}),
                ElementsAre("int8", "tiles"));
  }
}

TEST(CpuPlanner, CountsTheRowsOfOneExpert) {
  EXPECT_EQ(plans({.m = 8, .input = Real::kBF16, .stack = {64, 32}}).front(), "f32");
  EXPECT_EQ(plans({.m = 512, .input = Real::kBF16, .stack = {64, 32}}).front(), "tiles");
}

TEST(CpuPlanner, TransposesOnlyInF32) {
  EXPECT_THAT(plans({.m = 512,
                     .input = Real::kBF16,
                     .activations = Activations::kInt8,
                     .is_transposed = true}),
              ElementsAre("f32"));
}

TEST(CpuPlanner, LeavesOutKernelsThatWouldChangeTheWeights) {
  EXPECT_THAT(plans({.m = 512, .input = Real::kBF16}, {.has_subnormals = true}),
              ElementsAre("f32"));
  EXPECT_THAT(plans({.activations = Activations::kInt8}, {.has_bytes = false}),
              ElementsAre("f32", "tiles"));
  EXPECT_THAT(plans({.activations = Activations::kInt8}, {.has_huge_scales = true}),
              ElementsAre("f32", "tiles"));
}

}  // namespace
}  // namespace subtile::cpu
