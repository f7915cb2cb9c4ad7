// The transposed product, `x · W`.

#include <algorithm>

#include "ops/features.hpp"

namespace subtile::testing {
namespace {

TEST_P(Features, TheTransposedProductUsesTheSameWeights) {
  const Weights small = prepare(dense_tensor({1, 2, 3, 4, 5, 6}, {2, 3}), device());
  EXPECT_EQ(values_of(matmul(moved(dense_tensor({1, 10}, {2})), small, {.transposed = true})),
            (Values32{41, 52, 63}));
  std::size_t variant = 0;
  for (const Corner& corner : corners_to_test()) {
    const Tensor source = synthesize(corner, 150, 300, Fill::kOrdinary).tensor();
    const Tensor x = bell_input(variant % 2 == 0 ? 3 : 21, 150).as(kInputFormats[variant % 3]);
    const Tensor bias = random({300}, "f32", 3);
    expect_product(moved(x), prepare(source, device()),
                   {.bias = moved(bias), .accumulate = ++variant % 4 == 0, .transposed = true},
                   plain_product(x, transposed(source), values_of(bias)));
  }
}

TEST_P(Features, TransposedWeightsMayLeaveTheRangeOfF16) {
  // x is zero under the large rows, so the small ones are all of the result.
  const Values32 scales = {0x1p-9F, 0x1p30F};
  Values32 values(2 * 32);
  for (int i = 0; i < 64; ++i) values[i] = scales[i / 32] * (1 + i % 3);
  const Tensor source = dense_tensor(values, {2, 32});
  const Tensor x = dense_tensor({512, 0}, {2}, "f16");
  expect_product(moved(x), prepare(source, device()), {.transposed = true},
                 plain_product(x, transposed(source)));
}

TEST_P(Features, TransposedProductsHoldAtEverySize) {
  // Long enough that kernels go round their stages, with N aligned, ragged and odd.
  std::size_t variant = 0;
  for (const auto& [m, n, k] : {std::array{1, 9000, 130},
                                {9, 2048, 256},
                                {70, 1201, 129},
                                {300, 1000, 20},
                                {is_accelerator() ? 1100 : 33, 136, 40}}) {
    const Tensor source = synthesize(common_corner(), n, k, Fill::kOrdinary).tensor();
    const Tensor x = bell_input(m, n).as(kInputFormats[++variant % 2]);
    expect_product(moved(x), prepare(source, device()), {.transposed = true},
                   plain_product(x, transposed(source)));
  }
}

TEST_P(Features, TransposedScalesMayBeTinyOrHuge) {
  for (const Corner& corner : some_corners()) {
    for (const Fill fill : {Fill::kTiny, Fill::kHuge, Fill::kMixed}) {
      const Tensor source = synthesize(corner, 40, 300, fill).tensor();
      const Tensor x = bell_input(3, 40).as("bf16");
      expect_product(moved(x), prepare(source, device()), {.transposed = true},
                     plain_product(x, transposed(source)));
    }
  }
}

TEST_P(Features, ATransposedProductOfJoinedWeightsOverflowsToInfinity) {
  const Tensor values = dense_tensor({256, -256, 1}, {1, 3});
  const Weights joined =
      join({prepare(values, device()), prepare(dequantize(values, "f16"), device())});
  const Tensor x = moved(dense_tensor({200, 200}, {2}, "f16"));
  EXPECT_EQ(values_of(matmul(x, joined, {.transposed = true})),
            (Values32{INFINITY, -INFINITY, 400}));
}

TEST_P(Features, ATransposedRowIsBatchInvariantToo) {
  const std::int64_t most = is_accelerator() ? 1100 : 70;
  const Weights weights = prepare(random({is_accelerator() ? 4096 : 320, 256}, "q4_0"), device());
  for (const char* format : kInputFormats) {
    const Tensor x = moved(bell_input(most, weights.shape()[0]).as(format));
    MatmulOptions options{.transposed = true, .batch_invariant = true};
    const auto last_row = [&](const Tensor& rows) {
      const Tensor y = empty({rows.shape()[0], 256}, "f32", device());
      matmul(rows, weights, y, options);
      return values_of(y[rows.shape()[0] - 1]);
    };
    for (const Tensor& rows : {x.slice(0, most - 9, most), x}) {
      options.plan = {};
      std::vector<std::string> plans = explain(rows, weights, options).plans;
      const Tensor alone = x.slice(0, most - 1, most);
      const std::vector<std::string> plans_alone = explain(alone, weights, options).plans;
      std::erase_if(plans, [&](auto& plan) { return std::ranges::count(plans_alone, plan) == 0; });
      plans.emplace_back();
      for (const std::string& plan : plans) {
        options.plan = plan;
        EXPECT_EQ(last_row(rows), last_row(alone)) << format << describe(rows.shape()) << plan;
      }
    }
  }
}

}  // namespace
}  // namespace subtile::testing
