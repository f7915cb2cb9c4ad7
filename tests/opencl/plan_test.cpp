// The layout and the planner, without a device.

#include "opencl/plan.hpp"

#include <set>

#include <gmock/gmock.h>
#include <gtest/gtest.h>

namespace subtile::opencl {
namespace {

using ::testing::ElementsAre;

constexpr Properties kGpu{.local_bytes = 49152, .compute_units = 132, .most_items = 1024};
constexpr Properties kCpu{.is_cpu = true, .has_local_memory = false, .vector_floats = 8};
constexpr Encoding kQ4K{
    .bits = 4, .group = 32, .scales = Scales::kInt8UnderF16, .offsets = Offsets::kMinimums};

Layout layout_of(std::int64_t n, std::int64_t k, const Properties& device,
                 const Encoding& encoding = kQ4K) {
  return {{.encoding = encoding, .rows = n, .columns = k, .source_columns = k}, device};
}

Plan plan_of(const Problem& problem, const Layout& layout, const Properties& device) {
  const std::optional<Plan> plan = plan_product(problem, layout, device);
  if (!plan) throw std::logic_error("there is no plan");
  return *plan;
}

std::string_view choice(std::int64_t m, std::int64_t n, const Properties& device) {
  return kVariants[plan_of({.m = m}, layout_of(n, 4096, device), device).variant].name;
}

TEST(Layout, CodesAreOneBitStreamARow) {
  const Encoding encoding{.bits = 3};
  const Layout layout = layout_of(16, 32, kCpu, encoding);
  LoweredRow row(encoding, 32);
  // These are dealt to places 10 and 21 of the stream, which both straddle two words.
  static_assert(kStrands == 4);
  row.codes[9] = row.codes[22] = 5;
  std::vector<std::uint32_t> panel(layout.bytes() / 4);
  pack_row(layout, row, 2, std::as_writable_bytes(std::span(panel)));

  std::vector<std::uint32_t> expected(3 * 16);
  expected[2] = 0x40000000;
  expected[16 + 2] = 0x80000001;
  expected[32 + 2] = 0x00000002;
  EXPECT_EQ(panel, expected);
}

TEST(Layout, SizesCountInSixtyFourBits) {
  // A superblock is 128 bytes of codes, 16 of scales and minimums, and d and dmin.
  EXPECT_EQ(layout_of(32, 256, kGpu).bytes(), 32 * 148);
  EXPECT_EQ(layout_of(1 << 20, 1 << 16, kGpu).bytes(), std::int64_t{148} << 28);
}

TEST(Plan, FewTokensStreamAndManyAreTiled) {
  EXPECT_EQ(choice(1, 28672, kGpu), "gpu-streaming-1");
  EXPECT_EQ(choice(4, 28672, kGpu), "gpu-streaming-4");
  EXPECT_EQ(choice(16, 28672, kGpu), "gpu-streaming-8");
  EXPECT_EQ(choice(512, 28672, kGpu), "gpu-tiled");
  EXPECT_EQ(choice(1, 4096, kCpu), "cpu-streaming");
  EXPECT_EQ(choice(512, 4096, kCpu), "cpu-blocked");
}

TEST(Plan, EveryVariantIsTheChoiceForSomeProblem) {
  Properties roomy_cpu = kCpu;
  roomy_cpu.local_bytes = 512 << 10;  // PoCL reports a core's second-level cache.
  std::set<std::size_t> chosen;
  for (const Properties& device : {kGpu, roomy_cpu}) {
    const Layout layout = layout_of(28672, 4096, device);
    for (const std::int64_t m : {1, 4, 16, 512}) {
      for (const Problem& problem :
           {Problem{.m = m}, Problem{.m = m, .input = Real::kF16},
            Problem{.m = m, .input = Real::kBF16}, Problem{.m = m, .is_transposed = true},
            Problem{.m = m, .stack = {2, 14336}}}) {
        chosen.insert(plan_of(problem, layout, device).variant);
      }
    }
  }
  for (std::size_t variant = 0; variant < kVariants.size(); ++variant) {
    EXPECT_TRUE(chosen.contains(variant)) << kVariants[variant].name;
  }
}

TEST(Plan, TooFewTilesForTheDeviceStream) { EXPECT_EQ(choice(64, 1024, kGpu), "gpu-streaming-8"); }

TEST(Plan, StreamingGroupsShrinkToRunInOneWave) {
  const auto items = [](std::int64_t n, std::int64_t k, std::int64_t m = 1) {
    return plan_of({.m = m}, layout_of(n, k, kGpu), kGpu).shape.items;
  };
  EXPECT_EQ(items(4096, 4096), 256);
  EXPECT_EQ(items(14336, 4096), 192);
  EXPECT_EQ(items(28672, 4096), 128);
  EXPECT_EQ(items(28672, 4096, 4), 128);
  EXPECT_EQ(items(128256, 4096), 256);  // No useful group is small enough.
  EXPECT_EQ(items(4096, 32), 64);
}

TEST(Plan, EachKindOfDeviceCanBeForcedToTheOthersMainloops) {
  EXPECT_THAT(plan_names({}, layout_of(64, 256, kCpu), kCpu),
              ElementsAre("cpu-streaming", "gpu-streaming-4", "gpu-tiled", "cpu-blocked"));
  EXPECT_THAT(plan_names({}, layout_of(64, 256, kGpu), kGpu),
              ElementsAre("gpu-streaming-1", "gpu-streaming-4", "gpu-streaming-8", "gpu-tiled",
                          "cpu-streaming", "cpu-blocked"));
  EXPECT_FALSE(plan_product({.plan = "unknown"}, layout_of(64, 256, kGpu), kGpu));
}

TEST(Plan, StacksAndTransposedProductsHaveTheirOwnKernels) {
  const auto names = [](const Problem& problem, const Properties& device) {
    return plan_names(problem, layout_of(64, 256, device), device);
  };
  EXPECT_THAT(names({.m = 99, .stack = {2, 30}}, kGpu),
              ElementsAre("gpu-experts-sorted", "gpu-experts", "cpu-experts"));
  EXPECT_THAT(names({.m = 99, .stack = {128, 30}}, kCpu),
              ElementsAre("cpu-experts", "cpu-experts-sorted"));
  EXPECT_EQ(names({.m = 1, .is_transposed = true}, kGpu).front(), "gpu-transposed-1");
  EXPECT_EQ(names({.m = 99, .is_transposed = true}, kGpu).front(), "gpu-transposed-4");
}

TEST(Plan, RoutingWeightsAreAnEpilogueUnlessThatLeavesUnitsIdle) {
  const auto combines = [](std::int64_t tokens, const Properties& device,
                           bool is_invariant = false) {
    return should_combine(
        {.m = 8 * tokens, .is_batch_invariant = is_invariant, .stack = {128, 2048}, .top_k = 8},
        layout_of(128 * 2048, 768, device), device);
  };
  for (const std::int64_t tokens : {1, 16, 1024}) {
    EXPECT_TRUE(combines(tokens, kCpu));
    EXPECT_EQ(combines(tokens, kGpu), tokens < 1024);
    EXPECT_TRUE(combines(tokens, kGpu, true));
  }
}

TEST(Plan, BatchInvarianceLeavesOneKernelForEveryM) {
  for (const std::int64_t m : {1, 5, 4096}) {
    Problem problem{.m = m, .input = Real::kF16, .is_batch_invariant = true};
    const Layout layout = layout_of(4096, 4096, kGpu);
    EXPECT_THAT(plan_names(problem, layout, kGpu), ElementsAre("gpu-streaming-4"));
    EXPECT_THAT(plan_names(problem, layout_of(4096, 4096, kCpu), kCpu), ElementsAre("cpu-blocked"));
    problem.is_transposed = true;
    EXPECT_THAT(plan_names(problem, layout, kGpu), ElementsAre("gpu-transposed-4"));
  }
}

TEST(Plan, OnlyWholeAlignedChunksOfXAreReadInPlace) {
  const Layout whole = layout_of(4096, 256, kGpu);
  for (const Real input : {Real::kF16, Real::kBF16, Real::kF32}) {
    EXPECT_EQ(plan_of({.input = input}, whole, kGpu).staged_bytes, 0);
    EXPECT_EQ(plan_of({.input = input, .is_input_aligned = false}, whole, kGpu).staged_bytes, 1024);
    EXPECT_EQ(plan_of({.input = input}, layout_of(4096, 250, kGpu), kGpu).staged_bytes, 1024);
  }
}

TEST(Plan, WorkGroupsFitEveryDevice) {
  for (const bool is_cpu : {false, true}) {
    for (const int most_items : {1, 2, 8, 48, 64, 100, 256, 4096}) {
      for (const std::int64_t local_bytes : {1024, 16384, 32768, 65536}) {
        const Properties device{.is_cpu = is_cpu,
                                .local_bytes = local_bytes,
                                .compute_units = 64,
                                .most_items = most_items};
        if (!is_cpu && most_items == 1 && local_bytes < 32768) continue;  // `prepare` refuses it.
        const Layout layout = layout_of(512, 4096, device);
        for (Problem problem :
             {Problem{.m = 70}, Problem{.is_transposed = true}, Problem{.stack = {2, 256}}}) {
          const std::vector<std::string_view> names = plan_names(problem, layout, device);
          // Streaming a GPU's panel takes two items, and only streaming takes a stack.
          EXPECT_EQ(names.empty(), !is_cpu && most_items == 1 && problem.stack.experts > 0);
          for (const std::string_view name : names) {
            problem.plan = name;
            const WorkShape shape = plan_of(problem, layout, device).shape;
            EXPECT_LE(shape.items, most_items) << name;
            EXPECT_LT(shape.local_bytes, local_bytes) << name;
          }
        }
      }
    }
  }
}

}  // namespace
}  // namespace subtile::opencl
