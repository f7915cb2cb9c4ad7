// A wrong option of a product or of its weights is refused by name.

#include <gtest/gtest.h>

#include <subtile/subtile.hpp>

#include "refusal.hpp"

namespace subtile::testing {
namespace {

TEST(FeatureChecks, NameWhatIsWrong) {
  const Weights weights = prepare(random({7, 32}, "q4_0"));
  const Weights stack = prepare(random({2, 8, 32}, "q4_0"));
  const Tensor x = random({3, 32}, "f32");
  EXPECT_REFUSAL(matmul(x, weights, {.bias = empty({8}, "f32")}),
                 "the bias is [8], but weights of [7, 32] need [7]");
  EXPECT_REFUSAL(matmul(x, weights, {.gate = Gate::kSilu}), "two halves");
  EXPECT_REFUSAL(matmul(x, weights, {.accumulate = true}), "needs a y");
  EXPECT_REFUSAL(matmul(x, weights, {.transposed = true}), "last extent must be 7");
  EXPECT_REFUSAL(matmul(x, weights, {.experts = empty({3}, "i32")}), "takes no expert indices");
  EXPECT_REFUSAL(matmul(x, stack), "needs expert indices");
  EXPECT_REFUSAL(matmul(x, stack, {.experts = empty({3}, "f32")}), "i32 or i64, not f32");
  EXPECT_REFUSAL(matmul(x, stack, {.experts = empty({4}, "i32")}), "are [4] but x is [3, 32]");
  EXPECT_REFUSAL(weights.slice(1, 5, 33), "from 5 to 33 is outside dimension 1");
  EXPECT_REFUSAL(weights.slice(2, 0, 1), "no dimension 2");
  EXPECT_REFUSAL(join({weights, stack}), "may differ only in N");
  EXPECT_REFUSAL(weights.reload(random({7, 32}, "q8_0")), "laid out differently");
}

TEST(FeatureChecks, NameWhatIsWrongWithResidualsAndRouting) {
  const Weights weights = prepare(random({8, 32}, "q4_0"));
  const Weights stack = prepare(random({2, 8, 32}, "q4_0"));
  const Tensor x = random({3, 32}, "f16");
  const Tensor memory = empty({4, 8}, "f32");
  const Tensor y = memory.slice(0, 0, 3);
  EXPECT_REFUSAL(matmul(x, weights, {.residual = memory}),
                 "the residual is [4, 8], but x [3, 32] times weights [8, 32] gives [3, 8]");
  EXPECT_REFUSAL(matmul(x, weights, {.residual = empty({3, 8}, "bf16")}), "must be f32 or x's f16");
  EXPECT_REFUSAL(matmul(x, weights, {.residual = y[0].broadcast({3, 8})}), "dense");
  EXPECT_REFUSAL(matmul(x, weights, y, {.accumulate = true, .residual = y}), "takes no other");
  EXPECT_REFUSAL(matmul(x, weights, y, {.residual = memory.slice(0, 1, 4)}),
                 "y shares memory with the residual");

  const Tensor experts = empty({3, 2}, "i32");
  const Tensor routing = memory.reshape({16, 2}).slice(0, 0, 3);
  EXPECT_REFUSAL(matmul(x, weights, {.routing_weights = routing}), "need a stack of experts");
  EXPECT_REFUSAL(matmul(x, stack, {.experts = experts, .routing_weights = empty({3, 2}, "f16")}),
                 "must be f32, not f16");
  EXPECT_REFUSAL(matmul(x, stack, {.experts = experts, .routing_weights = empty({3}, "f32")}),
                 "are [3] and the expert indices [3, 2]");
  EXPECT_REFUSAL(matmul(x, stack, y, {.experts = experts, .routing_weights = routing}),
                 "y shares memory with the routing weights");
}

TEST(FeatureChecks, NameWhatIsWrongWithStorageGroupsAndRows) {
  const Tensor source = random({8, 32}, "f32");
  const Weights weights = prepare(source);
  const Weights stack = prepare(random({2, 8, 32}, "q4_0"));
  const Tensor memory = empty({1 << 16}, "u8");
  EXPECT_REFUSAL(prepare(source, memory.slice(0, 0, 256)), "the storage has 256 bytes, but");
  EXPECT_REFUSAL(prepare(source, memory.slice(0, 64, 1 << 16)), "multiple of 256 bytes");
  EXPECT_REFUSAL(prepare(view(memory.data(), {8, 32}, "f32"), memory),
                 "the storage shares memory with the tensor");
  EXPECT_REFUSAL(prepared_bytes({32}, "q4_0", "cpu"), "the shape is [32]");
  EXPECT_REFUSAL(prepared_bytes({8, 33}, "q4_0", "cpu"), "33");
  EXPECT_REFUSAL(group({}), "no weights to group");
  EXPECT_REFUSAL(group({weights, stack}), "cannot be grouped");

  const Tensor indices = empty({3}, "i32");
  EXPECT_REFUSAL(gather_rows(stack, indices, empty({3, 32}, "f32")), "from a matrix");
  EXPECT_REFUSAL(gather_rows(weights, empty({3}, "u8"), empty({3, 32}, "f32")),
                 "i32 or i64, not u8");
  EXPECT_REFUSAL(gather_rows(weights, indices, empty({3, 32}, "q8_0")), "not q8_0");
  EXPECT_REFUSAL(gather_rows(weights, indices, source),
                 "indices [3] into weights [8, 32] give [3, 32]");
}

}  // namespace
}  // namespace subtile::testing
