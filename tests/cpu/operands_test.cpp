// Stacks, transposed products, gates and what is added to a sum, at the back end's own interface,
// where sizes can be chosen to cross every cut into slabs, blocks and tiles.

#include <algorithm>
#include <cmath>
#include <numbers>
#include <string>
#include <tuple>
#include <vector>

#include <gtest/gtest.h>

#include <subtile/threads.hpp>

#include "cpu/backend.hpp"
#include "cpu/random_lowering.hpp"

namespace subtile::cpu {
namespace {

constexpr Encoding kFourBits{.bits = 4, .zero = 8, .group = 32, .scales = Scales::kF16};
/// Between the rows of y, and between experts' biases.
constexpr int kGap = 3;

/// Multiples of 1/8 below 8, which every `Real` holds.
template <class Number>
std::vector<Number> numbers(std::int64_t count, int seed) {
  std::minstd_rand random(seed);
  std::vector<Number> values(count);
  for (Number& value : values) value = Number(static_cast<float>(random() % 127) / 8 - 7.875F);
  return values;
}

/// The workspace is misaligned and full of NaNs, with a guard on each side.
void multiply(const Prepared& weights, const Problem& problem, const Operands& given) {
  const std::int64_t bytes = weights.workspace_bytes(problem);
  std::vector<std::uint8_t> workspace(1 + bytes + 1, 0xFF);
  weights.multiply(problem, {given.x,
                             given.y,
                             given.output,
                             region_of(workspace).subregion(1, bytes),
                             {},
                             given.y_stride,
                             given.residual,
                             given.bias,
                             given.bias_type,
                             given.bias_stride,
                             given.experts,
                             given.expert_bytes,
                             given.repeats});
  EXPECT_EQ(workspace.front(), 0xFF);
  EXPECT_EQ(workspace.back(), 0xFF);
}

class CpuOperands : public testing::Test {
 protected:
  void TearDown() override { set_threads(0); }

  Backend& backend_ = *find_backend(0);
};

TEST_F(CpuOperands, EachRowOfAStackHasTheBitsOfItsExpertsOwnProduct) {
  constexpr Stack kStack{.experts = 40, .rows = 35};
  constexpr int kDepth = 288;
  constexpr int kRepeats = 2;
  constexpr int kRows = 640;
  const std::int64_t all_rows = kStack.experts * kStack.padded_rows();
  const std::int64_t stride = kStack.rows + kGap;
  const auto weights = backend_.prepare(RandomLowering({kFourBits, all_rows, kDepth, kDepth}));
  auto x = numbers<bfloat16_t>(kRows / kRepeats * kDepth, 1);
  auto bias = numbers<half_t>(kStack.experts * stride, 2);
  const auto old = numbers<float>(kRows * stride, 3);
  // Expert 7 needs two slabs, the others more slabs than run together, and some have no rows.
  std::vector<std::int64_t> experts(kRows, 7);
  for (int index = 0; index < 76; ++index) experts[index * 8] = index % 38;
  experts[1] = -1;
  experts[2] = kStack.experts;
  experts[3] = (std::int64_t{1} << 32) + 5;
  const Region bias_region = region_of(bias);
  const Region experts_region = region_of(experts);

  Problem whole{.m = kRows / kRepeats, .input = Real::kBF16};
  for (const Activations activations : {Activations::kExact, Activations::kInt8}) {
    whole.activations = activations;
    for (const std::string& plan : weights->plans(whole)) {
      whole.plan = plan;
      std::vector<float> sums(whole.m * all_rows);
      multiply(*weights, whole,
               {.x = region_of(x),
                .y = region_of(sums),
                .output = Real::kF32,
                .workspace = {},
                .y_stride = all_rows});
      for (const auto& [m, threads, accumulates] :
           {std::tuple{kRows, 1, false}, {kRows, 7, true}, {18, 7, false}}) {
        std::vector<float> expected = old;
        for (std::int64_t index = 0; index < m * kStack.rows; ++index) {
          const std::int64_t row = index / kStack.rows;
          const std::int64_t column = index % kStack.rows;
          const std::int64_t expert = experts[row];
          float result = 0;
          if (expert >= 0 && expert < kStack.experts) {
            result = sums[row / kRepeats * all_rows + expert * kStack.padded_rows() + column] +
                     static_cast<float>(bias[expert * stride + column]);
          }
          float& target = expected[row * stride + column];
          target = accumulates ? target + result : result;
        }
        set_threads(threads);
        std::vector<float> y = old;
        const Region y_region = region_of(y);
        multiply(*weights,
                 {.m = m,
                  .input = Real::kBF16,
                  .activations = activations,
                  .plan = plan,
                  .stack = kStack},
                 {.x = region_of(x),
                  .y = region_of(y),
                  .output = Real::kF32,
                  .workspace = {},
                  .y_stride = stride,
                  .residual = {accumulates ? &y_region : nullptr},
                  .bias = &bias_region,
                  .bias_type = Real::kF16,
                  .bias_stride = stride,
                  .experts = &experts_region,
                  .expert_bytes = 8,
                  .repeats = kRepeats});
        EXPECT_TRUE(y == expected) << plan << ", " << m << " rows on " << threads;
      }
    }
  }
}

TEST_F(CpuOperands, ATransposedProductIsRightAndNoCutChangesABit) {
  constexpr int kDepth = 300;
  constexpr int kRows = 200;
  const LoweredMatrix matrix = with_shuffled_columns({kFourBits, kDepth, 293});
  const std::int64_t width = matrix.source_columns;
  const std::int64_t stride = width + kGap;
  const auto weights = backend_.prepare(RandomLowering(matrix));
  std::vector<float> dense(kDepth * width);
  weights->dequantize(region_of(dense), Real::kF32, {});
  auto x = numbers<half_t>(kRows * kDepth, 1);
  auto bias = numbers<bfloat16_t>(width, 2);
  const Region bias_region = region_of(bias);
  const auto run = [&]<class Number>(int m, std::vector<Number> y) {
    const Region y_region = region_of(y);
    const Real output = sizeof(Number) == 4 ? Real::kF32 : Real::kF16;
    multiply(*weights, {.m = m, .input = Real::kF16, .is_transposed = true},
             {.x = region_of(x),
              .y = region_of(y),
              .output = output,
              .workspace = {},
              .y_stride = stride,
              .residual = {&y_region, output},
              .bias = &bias_region,
              .bias_type = Real::kBF16});
    return y;
  };

  set_threads(1);
  const auto old = numbers<float>(kRows * stride, 3);
  const std::vector<float> y = run(kRows, old);
  const std::vector<half_t> rounded = run(kRows, numbers<half_t>(kRows * stride, 3));
  for (std::int64_t index = 0; index < kRows * stride; ++index) {
    const std::int64_t column = index % stride;
    double sum = old[index];
    double magnitude = 0;
    if (column < width) {
      sum += static_cast<float>(bias[column]);
      for (int step = 0; step < kDepth; ++step) {
        const double product = double{dense[step * width + column]} *
                               static_cast<float>(x[index / stride * kDepth + step]);
        sum += product;
        magnitude += std::abs(product);
      }
    }
    ASSERT_NEAR(y[index], sum, 5e-6 * magnitude) << index;
    ASSERT_EQ(rounded[index].bits(), half_t(y[index]).bits()) << "rounded twice at " << index;
  }
  set_threads(9);
  for (const int m : {1, 33, kRows}) {
    EXPECT_TRUE(std::equal(y.begin(), y.begin() + m * stride, run(m, old).begin())) << m;
  }
}

TEST_F(CpuOperands, GatesKeepTheirPrecisionInTheNegativeTail) {
  constexpr int kRows = 3;
  constexpr int kWidth = 300;
  auto sums = numbers<float>(kRows * 2 * kWidth, 1);
  const auto value_of = [](Gate gate, double a) {
    if (gate == Gate::kGelu) return a * std::erfc(-a / std::numbers::sqrt2) / 2;
    if (gate == Gate::kSilu) return a / (1 + std::exp(-a));
    const double angle = std::sqrt(2 / std::numbers::pi) * (a + 0.044715 * a * a * a);
    return a * std::exp(angle) / std::cosh(angle) / 2;
  };
  for (const Gate gate : {Gate::kSilu, Gate::kGelu, Gate::kGeluTanh}) {
    std::vector<float> y(kRows * kWidth, NAN);
    // The second pass adds the same again.
    for (const int passes : {1, 2}) {
      const Region y_region = region_of(y);
      backend_.finish({.sums = region_of(sums),
                       .y = y_region,
                       .output = Real::kF32,
                       .rows = kRows,
                       .width = kWidth,
                       .gate = gate,
                       .residual = {passes == 2 ? &y_region : nullptr}});
      for (int index = 0; index < kRows * kWidth; ++index) {
        const float* pair = &sums[index + index / kWidth * kWidth];
        const double expected = passes * value_of(gate, pair[0]) * pair[kWidth];
        // An exponent of up to 48 multiplies its own few roundings.
        ASSERT_NEAR(y[index], expected, 2e-5 * std::abs(expected)) << pair[0];
      }
    }
  }
}

TEST_F(CpuOperands, OverwritingTakesTheOrderOfColumnsAndTheLegalPlansToo) {
  class Huge final : public Lowering {
   public:
    using Lowering::Lowering;
    void lower_row(std::int64_t row, LoweredRow& target) const override {
      RandomLowering(matrix()).lower_row(row, target);
      target.scales[0] = 0x1p100F;
    }
  };
  LoweredMatrix matrix = with_shuffled_columns({{.bits = 4, .scales = Scales::kF32}, 35, 100});
  const auto target = backend_.prepare(RandomLowering(matrix));
  std::ranges::reverse(matrix.column_sources);
  const auto source = backend_.prepare(Huge(matrix));
  const auto values = [&](const Prepared& weights) {
    std::vector<float> dense(matrix.rows * matrix.source_columns);
    weights.dequantize(region_of(dense), Real::kF32, {});
    return dense;
  };
  const Problem problem{.activations = Activations::kInt8};
  ASSERT_NE(target->plans(problem), source->plans(problem));
  target->overwrite(*source);
  EXPECT_EQ(target->plans(problem), source->plans(problem));
  EXPECT_TRUE(values(*target) == values(*source));
}

}  // namespace
}  // namespace subtile::cpu
