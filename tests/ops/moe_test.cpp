// A whole layer of experts, on every device.

#include <algorithm>
#include <array>

#include "ops/features.hpp"
#include "refusal.hpp"

namespace subtile::testing {
namespace {

constexpr std::int64_t kExperts = 5;

struct Sizes {
  std::int64_t k;
  std::int64_t inner;
  std::int64_t n;
};

/// Gates that do and do not end on a tile of every back end, and a y with a ragged end.
constexpr std::array kSizes = {Sizes{256, 128, 192}, Sizes{300, 40, 42}};

Tensor stack_of(std::int64_t rows, std::int64_t columns, std::int64_t experts = kExperts) {
  const Tensor matrix =
      synthesize(common_corner(), experts * rows, columns, Fill::kOrdinary).tensor();
  return matrix.reshape({experts, rows, columns});
}

/// A token may name an expert twice, or only ones that do not exist. No token names expert 1.
Values32 choose_experts(std::int64_t count) {
  constexpr std::array kCycle = {2.F, 2.F, -1.F, 5.F, 4.F, 0.F, 3.F};
  Values32 experts(count);
  for (std::size_t i = 0; i < experts.size(); ++i) experts[i] = kCycle[i % kCycle.size()];
  return experts;
}

class Moe : public Features {
 protected:
  /// The gated rows come from `matmul`, which other tests judge, so that the bound is only that of
  /// the down product. Each product's plans run beside the other's default and their own namesake,
  /// with NaN in y and the workspace.
  static void expect_layer(const Tensor& x, const Weights& gate_up, const Tensor& down_source,
                           std::int64_t top_k, MoeOptions options) {
    const Weights down = prepare(down_source, device());
    Extents shape = x.shape();
    shape.back() = top_k;
    const Values32 chosen = choose_experts(size_of(shape));
    const Tensor experts = moved(dense_tensor(chosen, shape, top_k % 2 == 0 ? "i32" : "i64"));
    const Tensor routing = moved(random(shape, "f32", 7));
    const Tensor y = moe(x, gate_up, down, experts, routing, options);
    shape.back() = down.shape()[1];
    ASSERT_EQ(y.shape(), shape);

    MatmulOptions first{.bias = options.gate_up_bias,
                        .gate = options.gate,
                        .experts = experts,
                        .batch_invariant = options.batch_invariant};
    std::vector<std::string> first_plans = explain(x, gate_up, first).plans;
    first_plans.emplace_back();
    for (const std::string& first_plan : first_plans) {
      options.gate_up_plan = first.plan = first_plan;
      const Tensor gated_rows = matmul(x, gate_up, first);
      const Values32 bias = options.down_bias ? values_of(*options.down_bias) : Values32{};
      Sums expected = combined(plain_product(gated_rows, down_source, bias, chosen), shape.back(),
                               values_of(routing), top_k);
      if (options.residual) expected = plus(expected, values_of(*options.residual));

      auto plans = explain(gated_rows, down,
                           {.experts = experts,
                            .batch_invariant = options.batch_invariant,
                            .routing_weights = routing})
                       .plans;
      if (!first_plan.empty())
        std::erase_if(plans, [&](const auto& plan) { return plan != first_plan; });
      plans.emplace_back();
      for (const std::string& plan : plans) {
        options.down_plan = plan;
        const std::int64_t bytes = moe_workspace_bytes(x, gate_up, down, experts, routing, options);
        options.workspace = poisoned_workspace(bytes);
        fill(y, NAN);
        moe(x, gate_up, down, experts, routing, y, options);
        ASSERT_EQ(count_wrong(y, expected, bound_for(x.format())), 0)
            << describe(gate_up.shape()) << " x " << x.format().name() << " " << describe(x.shape())
            << " top " << top_k << " '" << first_plan << "' '" << plan << "'";
      }
    }
  }
};

TEST_P(Moe, IsTheWeightedSumOfATokensGatedExperts) {
  constexpr std::array kGates = {Gate::kSilu, Gate::kGelu, Gate::kGeluTanh};
  std::size_t variant = 0;
  for (const auto& [k, inner, n] : kSizes) {
    const Weights gate_up = prepare(stack_of(2 * inner, k), device());
    for (const auto& [m, top_k] : {std::pair{1, 1}, {1, 4}, {3, 2}, {75, 3}}) {
      const Tensor x = bell_input(m, k).times(0.01).as(kInputFormats[++variant % 3]);
      expect_layer(moved(x), gate_up, stack_of(n, inner), top_k, {});
      expect_layer(moved(x), gate_up, stack_of(n, inner), top_k,
                   {.gate = kGates[variant / 2 % 3],
                    .gate_up_bias = moved(random({kExperts, 2 * inner}, "f16", 3)),
                    .down_bias = moved(random({kExperts, n}, "f32", 4)),
                    .residual = moved(random({m, n}, variant % 2 == 0 ? "f32" : x.format(), 9)),
                    .batch_invariant = variant % 3 == 0});
    }
  }
}

TEST_P(Moe, TakesGroupsOfAnyFormatsAndAViewOfX) {
  const Weights gate = prepare(random({kExperts, 64, 256}, "q4_0", 1), device());
  const Tensor x = moved(random({6, 2, 256}, "f16")).permute({1, 0, 2});
  for (const char* format : {"q4_0", "q8_0"}) {
    const Weights up = prepare(random({kExperts, 64, 256}, format, 2), device());
    expect_layer(x, group({gate, up}), random({kExperts, 96, 64}, "q4_0"), 2, {});
  }
}

// On the CPU, batch invariance is what makes the routing weights of so few rows an epilogue.
TEST_P(Moe, TakesMoreRowsThanRunTogether) {
  for (const bool is_invariant : {false, true}) {
    expect_layer(moved(random({700, 64}, "f16")),
                 prepare(random({kExperts, 128, 64}, "q4_0"), device()),
                 random({kExperts, 160, 64}, "q4_0"), 4, {.batch_invariant = is_invariant});
  }
}

TEST_P(Moe, GivesTheSameBitsOnEveryRunAndIfAskedInEveryBatch) {
  constexpr std::int64_t kTokens = 150;
  const Weights gate_up = prepare(random({kExperts, 128, 256}, "q4_0"), device());
  const Weights down = prepare(random({kExperts, 576, 64}, "q4_0"), device());
  const Tensor x = moved(random({kTokens, 256}, "bf16"));
  const Tensor experts = moved(dense_tensor(choose_experts(kTokens * 4), {kTokens, 4}, "i32"));
  const Tensor routing = moved(random({kTokens, 4}, "f32", 7));
  const auto run = [&](std::int64_t m, bool is_invariant) {
    const auto last = [&](const Tensor& all) { return all.slice(0, kTokens - m, kTokens); };
    const Tensor y = empty({m, 576}, "f32", device());
    moe(last(x), gate_up, down, last(experts), last(routing), y, {.batch_invariant = is_invariant});
    return values_of(is_invariant ? y[m - 1] : y);
  };
  const Values32 first = run(kTokens, false);
  const Values32 alone = run(1, true);
  for (const int count : {1, 3, 0}) {
    set_threads(count);
    EXPECT_EQ(run(kTokens, false), first) << count << " threads";
    EXPECT_EQ(run(kTokens, true), alone) << count << " threads";
  }
  for (const std::int64_t m : {2, 9}) EXPECT_EQ(run(m, true), alone) << m;
}

TEST_P(Moe, WithNothingToSumLeavesTheResidual) {
  const auto layer = [](std::int64_t m, std::int64_t k, std::int64_t inner,
                        const Values32& chosen) {
    const Extents shape{m, m == 0 ? 2 : std::ssize(chosen)};
    const Tensor y = moved(dense_tensor(Values32(m * 2, 3), {m, 2}));
    moe(moved(random({m, k}, "f32")), prepare(random({2, 2 * inner, k}, "f32"), device()),
        prepare(random({2, 2, inner}, "f32"), device()), moved(dense_tensor(chosen, shape, "i32")),
        moved(random(shape, "f32")), y, {.residual = y, .batch_invariant = true});
    return values_of(y);
  };
  EXPECT_EQ(layer(0, 8, 4, {}), Values32{});
  EXPECT_EQ(layer(1, 8, 4, {}), (Values32{3, 3}));
  EXPECT_EQ(layer(1, 8, 4, {-1, 2}), (Values32{3, 3}));
  EXPECT_EQ(layer(1, 0, 4, {0, 1}), (Values32{3, 3}));
  EXPECT_EQ(layer(1, 8, 0, {0, 1}), (Values32{3, 3}));
}

SUBTILE_TEST_ON_EACH_DEVICE(Moe);

TEST(MoeChecks, NameWhatIsWrong) {
  const Weights gate_up = prepare(random({2, 64, 32}, "q4_0"));
  const Weights down = prepare(random({2, 32, 32}, "q4_0"));
  const Tensor x = random({3, 32}, "f32");
  const Tensor y = empty({3, 32}, "f32");
  const Tensor experts = empty({3, 2}, "i32");
  const Tensor routing = empty({3, 2}, "f32");
  EXPECT_REFUSAL(moe(x, down, gate_up, experts, routing),
                 "gate_up is [2, 32, 32] and down is [2, 64, 32], but they must be [E, 2 I, K]");
  EXPECT_REFUSAL(moe(x, gate_up, down.slice(0, 0, 1), experts, routing), "down is [1, 32, 32]");
  EXPECT_REFUSAL(moe(x, gate_up, down, empty({3}, "i32"), empty({3}, "f32")), "must be [..., T]");
  EXPECT_REFUSAL(moe(x, gate_up, down, experts, empty({3, 1}, "f32")),
                 "routing weights are [3, 1]");
  EXPECT_REFUSAL(moe(x, gate_up, down, experts, routing, {.gate = Gate::kNone}), "needs a gate");
  EXPECT_REFUSAL(moe(x, gate_up, down, experts, routing, {.down_bias = empty({2, 64}, "f32")}),
                 "need [2, 32]");
  EXPECT_REFUSAL(moe(x, gate_up, down, experts, routing, x), "y shares memory with x");
  EXPECT_REFUSAL(moe(x, gate_up, down, experts, routing, empty({3, 2, 32}, "f32")),
                 "gives [3, 32]");
  EXPECT_REFUSAL(moe(x, gate_up, down, experts, routing, y, {.workspace = empty({9}, "u8")}),
                 "the workspace has 9 bytes");
  const Tensor memory = empty({moe_workspace_bytes(x, gate_up, down, experts, routing)}, "f32");
  const Tensor bias = memory.slice(0, 0, 128).reshape({2, 64});
  EXPECT_REFUSAL(
      moe(x, gate_up, down, experts, routing, y, {.workspace = memory, .gate_up_bias = bias}),
      "the workspace shares memory with the bias");
}

}  // namespace
}  // namespace subtile::testing
