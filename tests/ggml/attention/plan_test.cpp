#include "attention/plan.hpp"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <bit>
#include <cstdint>
#include <vector>

#include "attention/problem.hpp"
#include "attention/tiling.hpp"

namespace subtile::attention {
namespace {

using ::testing::HasSubstr;

constexpr DeviceProperties kH100{.multiprocessors = 132,
                                 .shared_bytes = 228 << 10,
                                 .can_overlap = true,
                                 .has_wgmma = true,
                                 .max_cluster = 8};
constexpr DeviceProperties kH100Slice{
    .multiprocessors = 14, .can_overlap = true, .has_wgmma = true, .max_cluster = 4};
constexpr DeviceProperties kB200{.multiprocessors = 148, .can_overlap = true, .max_cluster = 8};
constexpr DeviceProperties kA100{.multiprocessors = 108};

/// A layer of Llama 3 8B.
Problem llama(int tokens, int cells, Type type = Type::kF16) {
  const std::int64_t row = row_bytes(type, 128);
  const Operand cache{.type = type, .row_stride = 8 * row, .head_stride = row};
  return {.tokens = tokens,
          .cells = cells,
          .heads = 32,
          .kv_heads = 8,
          .key_size = 128,
          .value_size = 128,
          .q = {.type = Type::kF32},
          .k = cache,
          .v = cache};
}

std::vector<Problem> many_problems() {
  std::vector<Problem> problems;
  for (const int tokens : {1, 2, 5, 16, 17, 100, 512}) {
    for (const int cells : {1, 17, 256, 768, 8448, 131072}) {
      for (const int kv_heads : {1, 2, 8, 32}) {
        for (const int size : {64, 96, 256}) {
          for (const int sequences : {1, 3, 16}) {
            Problem& problem = problems.emplace_back(llama(tokens, cells));
            problem.sequences = sequences;
            problem.kv_heads = kv_heads;
            problem.key_size = problem.value_size = size;
          }
        }
      }
    }
  }
  return problems;
}

TEST(AttentionPlan, UsesOnlyWhatTheCardHas) {
  for (const DeviceProperties& device : {kH100, kH100Slice, kB200, kA100}) {
    for (const Problem& problem : many_problems()) {
      const Plan plan = choose_plan(problem, device);
      SCOPED_TRACE(plan_name(plan));
      ASSERT_GE(plan.splits, 1);
      ASSERT_TRUE(device.has_wgmma || plan.mainloop != Mainloop::kWgmma);
      ASSERT_THAT(plan.warps,
                  ::testing::AnyOf(kMinDecodeWarps, max_decode_warps(padded_head_size(problem))));
      if (!plan.is_clustered) continue;
      ASSERT_EQ(plan.mainloop, Mainloop::kDecode);
      ASSERT_GT(plan.splits, 1);
      ASSERT_LE(plan.splits, device.max_cluster);
      ASSERT_TRUE(std::has_single_bit(static_cast<unsigned>(plan.splits)));
    }
  }
}

TEST(AttentionPlan, TheWorkspaceDoesNotGrowWithTheCache) {
  for (const Problem& problem : many_problems()) {
    ASSERT_LT(workspace_bytes(problem, choose_plan(problem, kH100)), 20U << 20);
  }
}

TEST(AttentionPlan, ATokenSplitsALongCacheOverMostOfTheCard) {
  const Problem problem = llama(1, 32768);
  for (const DeviceProperties& device : {kH100, kA100}) {
    const Plan plan = choose_plan(problem, device);
    EXPECT_EQ(plan.mainloop, Mainloop::kDecode);
    EXPECT_GT(plan.splits * problem.kv_heads, device.multiprocessors * 3 / 4);
    EXPECT_EQ(mask_summary_bytes(problem, plan), 0U);
  }
}

TEST(AttentionPlan, ATokenWithAShortCacheTakesOneLaunchOnHopper) {
  for (const int cells : {256, 512, 2048}) {
    const Problem problem = llama(1, cells);
    EXPECT_EQ(workspace_bytes(problem, choose_plan(problem, kH100)), 0U);
  }
}

TEST(AttentionPlan, OnlyALongCacheTakesWholeMultiprocessors) {
  EXPECT_EQ(choose_plan(llama(1, 8448), kH100).least_shared_bytes, kH100.shared_bytes / 2);
  EXPECT_EQ(choose_plan(llama(1, 256), kH100).least_shared_bytes, 0);
  Problem many = llama(1, 8448);
  many.sequences = 32;
  EXPECT_EQ(choose_plan(many, kH100).least_shared_bytes, 0);
}

TEST(AttentionPlan, APromptThatFillsTheCardIsNotSplit) {
  EXPECT_EQ(plan_name(choose_plan(llama(512, 8192), kH100)), "wgmma");
  EXPECT_EQ(plan_name(choose_plan(llama(512, 8192), kA100)), "mma");
}

TEST(AttentionPlan, OnlyAPromptCopiesAPackedCacheAndOnlyASmallOne) {
  EXPECT_TRUE(choose_plan(llama(512, 8192, Type::kQ8_0), kH100).dequantizes);
  EXPECT_FALSE(choose_plan(llama(512, 131072, Type::kQ8_0), kH100).dequantizes);
  EXPECT_FALSE(choose_plan(llama(1, 8192, Type::kQ8_0), kH100).dequantizes);
  EXPECT_FALSE(choose_plan(llama(512, 8192), kH100).dequantizes);
}

TEST(AttentionRefusal, AcceptsEachTypeOfCache) {
  for (const Type type : {Type::kF16, Type::kBf16, Type::kQ8_0, Type::kQ4_0}) {
    EXPECT_STREQ(refusal(llama(1, 256, type)), nullptr);
  }
}

TEST(AttentionRefusal, NamesTheCause) {
  const auto refusal_after = [](auto change) {
    Problem problem = llama(1, 256);
    change(problem);
    return refusal(problem);
  };
  EXPECT_THAT(refusal_after([](Problem& p) { p.cells = 0; }), HasSubstr("empty"));
  EXPECT_THAT(refusal_after([](Problem& p) { p.kv_heads = 5; }), HasSubstr("multiple of the KV"));
  EXPECT_THAT(refusal_after([](Problem& p) { p.q.type = Type::kQ8_0; }), HasSubstr("packed"));
  EXPECT_THAT(refusal_after([](Problem& p) { p.v.type = Type::kF32; }), HasSubstr("f32"));
  EXPECT_THAT(refusal_after([](Problem& p) { p.v.type = Type::kBf16; }), HasSubstr("bf16"));
  EXPECT_THAT(refusal_after([](Problem& p) { p.key_size = 576; }), HasSubstr("over 256"));
  EXPECT_THAT(refusal_after([](Problem& p) { p.value_size = 96, p.rotates_output = true; }),
              HasSubstr("rotated"));
  EXPECT_THAT(refusal_after([](Problem& p) { p.k.row_stride += 2; }), HasSubstr("16 bytes"));
  EXPECT_THAT(refusal_after([](Problem& p) { p.k.row_stride <<= 32; }), HasSubstr("32 bits"));
  EXPECT_THAT(refusal_after([](Problem& p) { p.mask.sequences = 2; }), HasSubstr("mask"));
  EXPECT_THAT(refusal_after([](Problem& p) { p.tokens = 1 << 20; }), HasSubstr("too many"));
}

}  // namespace
}  // namespace subtile::attention
