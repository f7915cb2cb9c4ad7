// The options of a product: bias, gate, residual, experts and batch invariance.

#include "ops/features.hpp"

namespace subtile::testing {
namespace {

TEST_P(Features, BiasIsAddedAndResultsAccumulate) {
  for (const std::int64_t n : {37, 130}) {
    const Tensor source = synthesize(common_corner(), n, 600, Fill::kOrdinary).tensor();
    const Weights weights = prepare(source, device());
    for (std::size_t type = 0; type < kInputFormats.size(); ++type) {
      const Tensor bias = random({n}, kInputFormats[(type + n) % 3], 5);
      for (const std::int64_t m : {1, 70}) {
        const Tensor x = bell_input(m, 600).as(kInputFormats[type]);
        const Sums biased = plain_product(x, source, values_of(bias));
        expect_product(moved(x), weights, {.bias = moved(bias)}, biased);
        expect_product(moved(x), weights, {.bias = moved(bias), .accumulate = true}, biased);
      }
    }
  }
}

TEST_P(Features, AGateMultipliesOneHalfByTheOther) {
  std::size_t variant = 0;
  // Halves of whole tiles may be gated inside the product, and others after it.
  for (const auto& [n, m] : {std::pair{74, 5}, {64, 1}, {320, 5}, {192, 141}}) {
    const Tensor source = synthesize(common_corner(), n, 384, Fill::kOrdinary).tensor();
    const Weights weights = prepare(source, device());
    // Far enough out that a careless exponential overflows.
    Values32 bias(n);
    for (int i = 0; i < n; ++i) bias[i] = i < 2 ? 200.0F - 400.0F * i : 0.25F * (i % 37 - 20);
    for (const Gate gate : {Gate::kSilu, Gate::kGelu, Gate::kGeluTanh}) {
      for (const char* format : kInputFormats) {
        const Tensor x = bell_input(m, 384).as(format);
        expect_product(moved(x), weights,
                       {.bias = moved(dense_tensor(bias, {n})),
                        .gate = gate,
                        .accumulate = ++variant % 2 == 0},
                       gated(plain_product(x, source, bias), n, gate));
      }
    }
  }
}

TEST_P(Features, XMayBeAnyView) {
  const Tensor source = synthesize(common_corner(), 40, 128, Fill::kOrdinary).tensor();
  const Weights weights = prepare(source, device());
  const Tensor all = moved(random({3, 4, 257}, "f16"));
  for (const Tensor& x : {all.slice(2, 1, 129), all.slice(2, 256, 0, -2).permute({1, 0, 2}),
                          all[1][2].slice(0, 0, 128).broadcast({5, 128})}) {
    expect_product(x, weights, {}, plain_product(to(x, Device()), source));
  }
}

TEST_P(Features, EachRowTakesItsOwnExpert) {
  std::size_t variant = 0;
  for (const Corner& corner : some_corners()) {
    // Aligned rows of whole tiles, and others.
    const auto [n, k] = variant % 2 == 0 ? std::pair{192, 256} : std::pair{42, 300};
    const Tensor matrix = synthesize(corner, 5 * n, k, Fill::kOrdinary).tensor();
    const Tensor source = matrix.reshape({5, n, k});
    const Weights weights = prepare(source, device());
    EXPECT_EQ(values_of(dequantize(weights)), values_of(dequantize(prepare(matrix, device()))));
    for (const Extents& shape : {Extents{5}, Extents{1, 3}, Extents{75, 2}}) {
      // Expert 1 gets nothing, expert 0 most, and some indices are out of range on either side.
      constexpr std::array kCycle = {0.F, 2.F, 0.F, 2.F, 4.F, 0.F, -1.F, 0.F, 3.F, 5.F, 0.F};
      Values32 experts(size_of(shape));
      for (std::size_t i = 0; i < experts.size(); ++i) experts[i] = kCycle[i % kCycle.size()];
      const Tensor x = bell_input(shape[0], k).as(kInputFormats[++variant % 3]);
      const Tensor bias = random({5, n}, "bf16", 3);
      MatmulOptions options{
          .bias = moved(bias),
          .accumulate = variant % 2 == 0,
          .experts = moved(dense_tensor(experts, shape, variant % 4 < 2 ? "i32" : "i64"))};
      const Sums sums = plain_product(x, source, values_of(bias), experts);
      expect_product(moved(x), weights, options, sums);
      options.gate = Gate::kSilu;
      expect_product(moved(x), weights, options, gated(sums, n, Gate::kSilu));
    }
  }
}

TEST_P(Features, ABatchInvariantRowHasTheSameBitsAmongAnyOthers) {
  const std::int64_t k = is_accelerator() || wants_slow_cases() ? 7168 : 896;
  const Weights weights =
      prepare(synthesize(common_corner(), 576, k, Fill::kOrdinary).tensor(), device());
  for (const char* format : kInputFormats) {
    for (const Activations activations : {Activations::kExact, Activations::kInt8}) {
      const MatmulOptions options{.activations = activations, .batch_invariant = true};
      const Tensor x = moved(bell_input(257, weights.shape()[1]).as(format));
      const auto last_row = [&](std::int64_t m) {
        const Tensor y = empty({m, 576}, "f32", device());
        matmul(x.slice(0, 257 - m, 257), weights, y, options);
        return values_of(y[m - 1]);
      };
      const Values32 alone = last_row(1);
      for (const std::int64_t m : {2, 9, 64, 257})
        EXPECT_EQ(last_row(m), alone) << format << " m=" << m;
    }
  }
}

TEST_P(Features, AResidualIsAddedLast) {
  std::size_t variant = 0;
  for (const auto& [n, m] : {std::pair{74, 1}, {128, 5}, {192, 141}}) {
    const Tensor source = synthesize(common_corner(), n, 384, Fill::kOrdinary).tensor();
    const Weights weights = prepare(source, device());
    for (const char* format : kInputFormats) {
      const auto expect_with_residual = [&](const Tensor& x, MatmulOptions options,
                                            const Sums& sums) {
        const Tensor residual =
            random({m, std::ssize(sums.values) / m}, ++variant % 2 == 0 ? "f32" : format, 9);
        options.residual = moved(residual);
        expect_product(moved(x), weights, options, plus(sums, values_of(residual)));
      };
      const Tensor x = bell_input(m, 384).as(format);
      const Tensor gradient = bell_input(m, n).as(format);
      expect_with_residual(x, {}, plain_product(x, source));
      expect_with_residual(x, {.gate = Gate::kSilu},
                           gated(plain_product(x, source), n, Gate::kSilu));
      expect_with_residual(gradient, {.transposed = true},
                           plain_product(gradient, transposed(source)));
    }
  }
}

TEST_P(Features, AResidualMayBeYOrX) {
  const Weights weights = prepare(dense_tensor({1, 2, 3, 4}, {2, 2}), device());
  const Tensor x = moved(dense_tensor({1, 10}, {2}));
  const Tensor y = matmul(x, weights, {.residual = x});
  EXPECT_EQ(values_of(y), (Values32{22, 53}));
  matmul(x, weights, y, {.residual = y.reshape({2})});
  EXPECT_EQ(values_of(y), (Values32{43, 96}));
  // Sums of no terms leave the residual.
  const Weights none = prepare(empty({2, 0}, "f32"), device());
  EXPECT_EQ(values_of(matmul(empty({0}, "f16", device()), none, {.residual = y})),
            (Values32{43, 96}));
}

TEST_P(Features, RoutingWeightsSumATokensExperts) {
  std::size_t variant = 0;
  for (const auto& [n, k] : {std::pair{128, 256}, {42, 300}}) {
    const Tensor source =
        synthesize(common_corner(), 5 * n, k, Fill::kOrdinary).tensor().reshape({5, n, k});
    const Weights weights = prepare(source, device());
    const Tensor bias = random({5, n}, "f16", 3);
    for (const auto& [m, top_k] : {std::pair{1, 1}, {1, 4}, {3, 2}, {75, 3}}) {
      // A token may name an expert twice, or only ones that do not exist.
      constexpr std::array kCycle = {2.F, 2.F, -1.F, 5.F, 4.F, 0.F, 3.F};
      Values32 experts(m * top_k);
      for (std::size_t i = 0; i < experts.size(); ++i) experts[i] = kCycle[i % kCycle.size()];
      const Tensor routing = random({m, top_k}, "f32", 7);
      for (const Extents& shape : {Extents{m, k}, Extents{m, top_k, k}}) {
        const Tensor x =
            bell_input(rows_of(shape), k).as(kInputFormats[++variant % 3]).reshape(shape);
        MatmulOptions options{.bias = moved(bias),
                              .experts = moved(dense_tensor(experts, {m, top_k}, "i32")),
                              .routing_weights = moved(routing)};
        const Sums sums = plain_product(x, source, values_of(bias), experts);
        const Sums mixed = combined(sums, n, values_of(routing), top_k);
        const Tensor residual = random({m, n}, variant % 4 < 2 ? Format("f32") : x.format(), 9);
        expect_product(moved(x), weights, options, mixed);
        options.residual = moved(residual);
        expect_product(moved(x), weights, options, plus(mixed, values_of(residual)));
        options.residual = {};
        options.accumulate = true;
        options.gate = Gate::kSilu;
        expect_product(moved(x), weights, options,
                       combined(gated(sums, n, Gate::kSilu), n / 2, values_of(routing), top_k));
      }
    }
  }
}

SUBTILE_TEST_ON_EACH_DEVICE(Features);

}  // namespace
}  // namespace subtile::testing
