// What a product can do beyond `x · Wᵀ`, on every device and under every plan.

#include <algorithm>
#include <cmath>
#include <cstring>
#include <limits>
#include <set>

#include <subtile/subtile.hpp>

#include "ops/device_test.hpp"
#include "ops/inputs.hpp"
#include "ops/plain_product.hpp"
#include "refusal.hpp"
#include "runtime/tensor.hpp"

namespace subtile::testing {
namespace {

using Values32 = std::vector<float>;

Tensor dense_tensor(Values32 values, const Extents& shape, const Format& format = "f32") {
  const Tensor result = empty(shape, format);
  copy(result, view(values.data(), shape, "f32"));
  return result;
}

Tensor transposed(const Tensor& weights) {
  return dense(dequantize(weights, "f32").permute({1, 0}));
}

class Features : public DeviceTest {
 protected:
  static Tensor moved(const Tensor& tensor) { return to(tensor, device()); }

  /// The layouts that differ most from each other.
  static std::vector<Corner> some_corners() {
    static const std::set<std::string> kNames = {"int4-0/g32/i8xf16+minimums", "table4/g32/e8m0",
                                                 "f16"};
    std::vector<Corner> chosen = corners_to_test();
    std::erase_if(chosen, [](const Corner& corner) {
      return !corner.is_essential && !kNames.contains(corner.name());
    });
    return chosen;
  }

  /// Runs each plan with NaN in the workspace, and in y unless the product adds to it.
  static void expect_product(const Tensor& x, const Weights& weights, MatmulOptions options,
                             const Sums& expected) {
    const double bound = bound_for(x.format());
    const bool accumulates = std::exchange(options.accumulate, false);
    const Tensor y = matmul(x, weights, options);
    ASSERT_EQ(y.size(), std::ssize(expected.values));
    options.accumulate = accumulates;
    const double start = accumulates ? 0.25 : 0;
    std::vector<std::string> plans = explain(x, weights, options).plans;
    plans.emplace_back();
    for (const std::string& plan : plans) {
      options.plan = plan;
      const std::int64_t bytes = workspace_bytes(x, weights, options);
      std::vector<std::uint8_t> nans(bytes + 1, 0xff);
      options.workspace = moved(view(nans.data(), {bytes + 1}, "u8")).slice(0, 1, bytes + 1);
      copy(y, dense_tensor(Values32(y.size(), accumulates ? 0.25F : NAN), y.shape(), y.format()));
      matmul(x, weights, y, options);
      const Values32 values = values_of(y);
      int wrong = 0;
      for (std::size_t i = 0; i < values.size(); ++i) {
        wrong += !(std::abs(values[i] - start - expected.values[i]) <=
                   bound * (expected.sizes[i] + start));
      }
      ASSERT_EQ(wrong, 0) << weights.format().name() << " " << describe(weights.shape()) << " x "
                          << x.format().name() << " " << describe(x.shape()) << " " << plan;
    }
  }
};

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

TEST_P(Features, ASliceKeepsEveryValue) {
  for (const Corner& corner : corners_to_test()) {
    SCOPED_TRACE(corner.name());
    const Tensor source = synthesize(corner, 40, 600, Fill::kOrdinary).tensor();
    const Weights weights = prepare(source, device());
    const Tensor values = dequantize(weights);
    for (const auto& [dimension, start, stop] :
         {std::array{0, 7, 39}, {1, 0, 300}, {1, 256, 600}, {1, 301, 555}, {1, 17, 18}}) {
      const Values32 expected = values_of(values.slice(dimension, start, stop));
      EXPECT_EQ(values_of(dequantize(weights.slice(dimension, start, stop))), expected) << start;
      EXPECT_EQ(values_of(dequantize(prepare(source, device(), {dimension, start, stop}))),
                expected)
          << start;
    }
    const Weights part = weights.slice(1, 101, 555).slice(1, 200, 454);
    const Tensor x = bell_input(3, 254).as("f16");
    expect_product(moved(x), part, {}, plain_product(x, values.slice(1, 301, 555)));
  }
}

TEST_P(Features, ASliceMayCutThroughAGroup) {
  Synthetic weights = synthesize(common_corner(), 1, 384, Fill::kExact);
  weights.rows[0].codes.assign(384, 9);
  weights.rows[0].scales = {1, 2, 4};
  const Weights whole = prepare(weights.tensor(), device());
  const Tensor ones = moved(dense_tensor(Values32(192, 1), {192}));
  EXPECT_EQ(values_of(matmul(ones, whole.slice(1, 0, 192))), Values32{256});
  EXPECT_EQ(values_of(matmul(ones, whole.slice(1, 192, 384))), Values32{640});
}

TEST_P(Features, JoinedWeightsGiveTheirResultsSideBySide) {
  std::vector<Weights> parts;
  Values32 values;
  for (const auto& [n, format] : {std::pair{33, "q4_k"}, {8, "q4_k"}, {0, "q4_0"}, {21, "q4_0"}}) {
    const Tensor part = random({n, 256}, format, n);
    parts.push_back(prepare(part, device()));
    std::ranges::copy(values_of(dequantize(parts.back())), std::back_inserter(values));
  }
  const Weights joined = join(parts);
  const Tensor source = dense_tensor(values, {62, 256});
  EXPECT_EQ(values_of(dequantize(joined)), values);
  EXPECT_EQ(values_of(dequantize(joined.slice(0, 30, 50))), values_of(source.slice(0, 30, 50)));
  const Tensor bias = random({62}, "f16");
  for (const std::int64_t m : {1, 70}) {
    const Tensor x = bell_input(m, 256).as("f16");
    expect_product(moved(x), joined, {.bias = moved(bias)},
                   plain_product(x, source, values_of(bias)));
    const Tensor gradient = bell_input(m, 62).as("bf16");
    expect_product(moved(gradient), joined, {.accumulate = m > 1, .transposed = true},
                   plain_product(gradient, transposed(source)));
  }
}

TEST_P(Features, StacksJoinAndSliceToo) {
  const Weights first = prepare(random({3, 20, 256}, "q4_0"), device());
  const Weights joined = join({first, prepare(random({3, 14, 256}, "q4_k", 1), device())});
  const Tensor values = dequantize(joined);
  EXPECT_EQ(values_of(values.slice(1, 0, 20)), values_of(dequantize(first)));
  for (const int dimension : {0, 1, 2}) {
    EXPECT_EQ(values_of(dequantize(joined.slice(dimension, 1, 3))),
              values_of(values.slice(dimension, 1, 3)));
  }
  const Values32 experts = {2, 0, 2, 7};
  const Tensor x = bell_input(4, 256).as("f16");
  const Tensor bias = random({3, 34}, "f32");
  expect_product(moved(x), joined,
                 {.bias = moved(bias), .experts = moved(dense_tensor(experts, {4}, "i32"))},
                 plain_product(x, values, values_of(bias), experts));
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

TEST_P(Features, AGroupGivesItsPartsResultsSideBySide) {
  using Parts = std::vector<std::pair<int, const char*>>;
  std::size_t variant = 0;
  for (const Parts& layout :
       {Parts{{256, "q4_k"}, {64, "q4_k"}, {64, "q4_k"}}, Parts{{192, "q4_k"}, {192, "q4_k"}},
        Parts{{37, "q4_0"}, {37, "q4_0"}}, Parts{{128, "q4_k"}, {128, "q4_0"}},
        Parts{{33, "q4_k"}, {0, "q8_0"}, {8, "q4_k"}, {21, "q4_0"}}}) {
    for (const bool is_stack : {false, true}) {
      std::vector<Weights> parts;
      std::int64_t bytes = 0;
      for (const auto& [n, format] : layout) {
        const Extents shape = is_stack ? Extents{3, n, 256} : Extents{n, 256};
        parts.push_back(prepare(random(shape, format, ++variant), device()));
        bytes += parts.back().bytes();
      }
      const Tensor values = dequantize(join(parts));
      const Weights together = group(parts);
      parts.clear();  // The group keeps them.
      EXPECT_EQ(together.bytes(), bytes);
      EXPECT_EQ(values_of(dequantize(together)), values_of(values));
      const std::int64_t n = together.shape().end()[-2];
      const Tensor bias = random(is_stack ? Extents{3, n} : Extents{n}, "f16");
      for (const std::int64_t m : {1, 70}) {
        const Tensor x = bell_input(m, 256).as(kInputFormats[++variant % 3]);
        Values32 experts(is_stack ? 2 * m : 0);
        for (std::size_t i = 0; i < experts.size(); ++i) experts[i] = (i * 7 + 2) % 4;
        MatmulOptions options{.bias = moved(bias), .accumulate = variant % 2 == 0};
        if (is_stack) options.experts = moved(dense_tensor(experts, {m, 2}, "i64"));
        const Sums sums = plain_product(x, values, values_of(bias), experts);
        expect_product(moved(x), together, options, sums);
        options.gate = Gate::kSilu;
        expect_product(moved(x), together, options, gated(sums, n, Gate::kSilu));
      }
      if (is_stack) continue;
      const Tensor gradient = bell_input(3, n).as("bf16");
      const Tensor residual = random({3, 256}, "bf16", 9);
      expect_product(moved(gradient), together, {.transposed = true, .residual = moved(residual)},
                     plus(plain_product(gradient, transposed(values)), values_of(residual)));
    }
  }
}

TEST_P(Features, AGroupSharesItsPartsStorage) {
  const auto draw = [](int rows, int seed) { return random({rows, 256}, "q4_0", seed); };
  const Weights first = prepare(draw(64, 1), device());
  const Weights second = prepare(draw(64, 2), device());
  const Weights together = group({first, second});
  const Weights kept = together.clone();
  const Tensor x = bell_input(3, 256).as("f16");

  second.reload(draw(64, 3));
  const Tensor values = dequantize(join({first, prepare(draw(64, 3), device())}));
  expect_product(moved(x), together, {}, plain_product(x, values));
  EXPECT_EQ(values_of(dequantize(kept.slice(0, 64, 128))), values_of(draw(64, 2)));

  together.reload(group({second, first}));
  EXPECT_EQ(values_of(dequantize(first)), values_of(draw(64, 3)));
  EXPECT_EQ(values_of(dequantize(second)), values_of(draw(64, 1)));
  together.reload(draw(128, 4));
  EXPECT_EQ(values_of(dequantize(second)), values_of(draw(128, 4).slice(0, 64, 128)));
}

TEST_P(Features, GatheredRowsAreThoseOfDequantize) {
  const Values32 indices = {69, 0, -1, 33, 70, 33, 32, 0x1p30F};
  const auto expect_rows = [&](const Weights& weights, const char* type, const char* index_type) {
    const Values32 all = values_of(dequantize(weights, type));
    const std::int64_t k = weights.shape()[1];
    // The rows start one element into their memory, between values that must stay.
    Values32 expected(8 * k + 2, 7);
    const Tensor memory = moved(dense_tensor(expected, {8 * k + 2}, type));
    for (std::int64_t i = 0; i < 8 * k; ++i) {
      const auto row = static_cast<std::int64_t>(indices[i / k]);
      expected[1 + i] = row >= 0 && row < 70 ? all[row * k + i % k] : 0;
    }
    gather_rows(weights, moved(dense_tensor(indices, {2, 4}, index_type)),
                memory.slice(0, 1, 1 + 8 * k).reshape({2, 4, k}));
    EXPECT_EQ(values_of(memory), expected) << weights.format().name() << " as " << type;
  };
  std::size_t variant = 0;
  for (const Corner& corner : corners_to_test()) {
    ++variant;
    expect_rows(prepare(synthesize(corner, 70, 300, Fill::kOrdinary).tensor(), device()),
                kInputFormats[variant % 3], variant % 2 == 0 ? "i32" : "i64");
  }
  const Weights together = group(
      {prepare(random({33, 256}, "q4_k"), device()), prepare(random({37, 256}, "q4_0"), device())});
  expect_rows(together, "f32", "i32");

  // Cut to 32 bits, these would name rows.
  std::array far = {std::int64_t{1} << 32, std::numeric_limits<std::int64_t>::min()};
  const Tensor rows = moved(dense_tensor(Values32(512, 7), {2, 256}));
  gather_rows(together, moved(view(far.data(), {2}, "i64")), rows);
  EXPECT_EQ(values_of(rows), Values32(512));
}

TEST_P(Features, WeightsMayLieInTheCallersMemory) {
  std::vector<Tensor> sources = {random({3, 20, 256}, "q4_k"), moved(random({70, 256}, "q4_0"))};
  for (const Corner& corner : some_corners()) {
    sources.push_back(synthesize(corner, 40, 300, Fill::kOrdinary).tensor());
  }
  for (const Tensor& source : sources) {
    SCOPED_TRACE(source.format().name());
    // Some OpenCL devices want more than 256 bytes of alignment.
    constexpr std::int64_t kGuard = 1024;
    const std::int64_t bytes = prepared_bytes(source, device());
    const Tensor memory = empty({bytes + 2 * kGuard}, "u8", device());
    fill(memory, 0xff);
    const Tensor storage = memory.slice(0, kGuard, kGuard + bytes);
    const Weights weights = prepare(source, storage);
    const Weights own = prepare(source, device());
    EXPECT_EQ(weights.bytes(), bytes);
    EXPECT_EQ(weights.device(), device());
    EXPECT_EQ(values_of(memory.slice(0, 0, kGuard)), Values32(kGuard, 0xff));
    EXPECT_EQ(values_of(memory.slice(0, kGuard + bytes, 2 * kGuard + bytes)),
              Values32(kGuard, 0xff));
    EXPECT_EQ(values_of(dequantize(weights)), values_of(dequantize(own)));
    if (source.shape().size() == 2) {
      const Tensor x = bell_input(3, source.shape()[1]).as("f16");
      expect_product(moved(x), weights, {}, plain_product(x, source));
    }
    const Weights kept = weights.clone();
    fill(storage, 0);
    EXPECT_NE(values_of(dequantize(weights)), values_of(dequantize(own)));
    EXPECT_EQ(values_of(dequantize(kept)), values_of(dequantize(own)));
  }
}

TEST_P(Features, TheShapeAndFormatGiveThePreparedSize) {
  for (const Format& format : formats()) {
    if (format.name().starts_with('c') && !format.is_quantized()) continue;  // Complex numbers.
    const std::int64_t odd = round_up(300, format.block_size());
    for (const Extents& shape : {Extents{72, 512}, Extents{3, 21, odd}, Extents{0, 512}}) {
      EXPECT_EQ(prepared_bytes(shape, format, device()),
                prepared_bytes(random(shape, format, 5), device()))
          << format.name() << " " << describe(shape);
    }
  }
}

TEST_P(Features, ReloadingChangesTheValuesInPlace) {
  for (const Corner& corner : some_corners()) {
    const Weights weights = prepare(synthesize(corner, 40, 600, Fill::kExact).tensor(), device());
    const Weights kept = weights.clone();
    const Values32 old_values = values_of(dequantize(kept));
    const Tensor source = synthesize(corner, 40, 600, Fill::kOrdinary).tensor();
    weights.reload(source);
    const Tensor x = bell_input(3, 600).as("f16");
    expect_product(moved(x), weights, {}, plain_product(x, source));
    EXPECT_EQ(values_of(dequantize(kept)), old_values);
  }
}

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

SUBTILE_TEST_ON_EACH_DEVICE(Features);

}  // namespace
}  // namespace subtile::testing
