// Bias, accumulation, strides, stacks, transposed products and gates, called on the back end itself
// in the work shapes of other devices. The products are small enough for Oclgrind, and exact.

#include <gmock/gmock.h>

#include <subtile/copy.hpp>
#include <subtile/core/narrow_float.hpp>
#include <subtile/moe.hpp>
#include <subtile/quantize.hpp>

#include "formats/codec.hpp"
#include "opencl/layout.hpp"
#include "opencl/posing.hpp"
#include "ops/inputs.hpp"
#include "ops/synthetic.hpp"
#include "runtime/tensor.hpp"

namespace subtile::opencl {
namespace {

using namespace subtile::testing;

/// `kernels_test.cpp` uses it too, so a driver's own cache spares most compiles.
const Corner kGathered{.encoding = {.values = Values::kTable,
                                    .bits = 2,
                                    .table = {-3, 1, 0, 7},
                                    .group = 48,
                                    .scales = Scales::kE8M0,
                                    .has_factors = true},
                       .is_gathered = true};

std::unique_ptr<Lowering> lowering_of(const Tensor& tensor) {
  return tensor.format().codec().lower({});
}

/// One matrix on one device.
class Bench {
 public:
  Bench(Device device, const Corner& corner, std::int64_t n, std::int64_t k,
        Fill fill = Fill::kExact)
      : backend_(backend_of(device)), n_(n), k_(k) {
    const Tensor source = synthesize(corner, n, k, fill).tensor();
    values_ = values_of(source);
    prepared_ = backend_.prepare(*lowering_of(source));
  }

  /// Adds the product and a bias to a y with gaps between its rows, under every plan.
  void expect_exact(Problem problem, const std::vector<std::int64_t>& experts = {},
                    int expert_bytes = 4, std::int64_t repeats = 1) const {
    const Stack& stack = problem.stack;
    const std::int64_t depth = problem.is_transposed ? n_ : k_;
    const std::int64_t width = problem.is_transposed ? k_ : experts.empty() ? n_ : stack.rows;
    const std::int64_t stride = width + 3;
    const Input x = whole_input(problem.m / repeats, depth);
    const Input bias = whole_input(std::max<std::int64_t>(stack.experts, 1), stride);
    const Input start = whole_input(problem.m, stride).times(2);

    std::vector<float> expected = start.values;
    for (std::int64_t token = 0; token < problem.m; ++token) {
      const std::int64_t expert = experts.empty() ? 0 : experts[token];
      if (expert < 0 || expert >= bias.m) continue;
      for (std::int64_t column = 0; column < width; ++column) {
        float& sum = expected[token * stride + column];
        sum += bias.values[expert * stride + column];
        const std::int64_t row = expert * stack.padded_rows() + column;
        for (std::int64_t i = 0; i < depth; ++i) {
          sum += x.values[token / repeats * depth + i] *
                 values_[problem.is_transposed ? i * k_ + column : row * k_ + i];
        }
      }
    }

    const std::vector<std::int32_t> narrow(experts.begin(), experts.end());
    const Region indices = expert_bytes == 8 ? put(experts) : put(narrow);
    const Region biases = put(std::vector<half_t>(bias.values.begin(), bias.values.end()));
    const Region input = put(x.values);
    problem.is_input_aligned = false;
    for (const std::string& plan : prepared_->plans(problem)) {
      problem.plan = plan;
      const Region y = put(start.values);
      prepared_->multiply(problem, {.x = input,
                                    .y = y,
                                    .output = Real::kF32,
                                    .workspace = workspace_for(problem),
                                    .y_stride = stride,
                                    .residual = {&y},
                                    .bias = &biases,
                                    .bias_type = Real::kF16,
                                    .bias_stride = stride,
                                    .experts = &indices,
                                    .expert_bytes = expert_bytes,
                                    .repeats = repeats});
      EXPECT_EQ(get(y), expected) << plan;
    }
  }

  /// The last row of y, for the last `m` of nine rows of x.
  std::vector<float> last_row(std::int64_t m, bool is_transposed) const {
    const Problem problem{.m = m,
                          .is_input_aligned = false,
                          .is_batch_invariant = true,
                          .is_transposed = is_transposed};
    const Input x = bell_input(9, is_transposed ? n_ : k_);
    const std::int64_t width = is_transposed ? k_ : n_;
    const Region y = put(std::vector<float>(m * width));
    prepared_->multiply(problem, {.x = put(std::vector(x.values.end() - m * x.k, x.values.end())),
                                  .y = y,
                                  .output = Real::kF32,
                                  .workspace = workspace_for(problem),
                                  .y_stride = width});
    return get(y.subregion((m - 1) * width * 4, width * 4));
  }

  /// One element into a buffer that ends with the values, so that Oclgrind sees any overrun.
  template <class T>
  Region put(const std::vector<T>& values) const {
    if (values.empty()) return {};
    const std::int64_t bytes = std::span(values).size_bytes();
    const Region region = backend_.allocate(sizeof(T) + bytes).subregion(sizeof(T), bytes);
    backend_.upload(region, values.data(), {});
    return region;
  }

  std::vector<float> get(const Region& region) const {
    std::vector<float> values(region.bytes / sizeof(float));
    backend_.download(values.data(), region, {});
    return values;
  }

  Prepared& prepared() const { return *prepared_; }

 private:
  /// Full of NaN.
  Region workspace_for(const Problem& problem) const {
    return put(std::vector<std::uint8_t>(prepared_->workspace_bytes(problem), 0xFF));
  }

  Backend& backend_;
  std::int64_t n_;
  std::int64_t k_;
  std::vector<float> values_;
  std::unique_ptr<Prepared> prepared_;
};

void expect_same_rows(const Lowering& actual, const Lowering& expected) {
  const LoweredMatrix& matrix = expected.matrix();
  const auto facts = [](const LoweredMatrix& of) {
    return std::tie(of.encoding, of.rows, of.columns, of.source_columns, of.column_sources);
  };
  ASSERT_TRUE(facts(actual.matrix()) == facts(matrix));
  const auto fields_of = [&](const Lowering& lowering, std::int64_t index) {
    LoweredRow row(matrix.encoding, matrix.columns);
    lowering.lower_row(index, row);
    return std::tuple(row.codes, row.scales, row.offsets, row.super_scales, row.super_minimums,
                      row.factor);
  };
  for (std::int64_t row = 0; row < matrix.rows; ++row) {
    ASSERT_EQ(fields_of(actual, row), fields_of(expected, row)) << "row " << row;
  }
}

/// Under each plan, against the CPU's back end. Expert 2 fills more than one tile of sorted rows.
void expect_layer(Device device, const Corner& corner) {
  const auto stack = [&](std::int64_t n, std::int64_t k) {
    return synthesize(corner, 3 * n, k, Fill::kOrdinary).tensor().reshape({3, n, k});
  };
  std::vector<std::int32_t> chosen = {2, 2, 2, 0, -1, 3, 0, 2, 2, 2, 2, 2, 2, 2};
  const auto run = [&](Device on, const std::string& plan) {
    return values_of(moe(to(random({7, 40}, "f32"), on), prepare(stack(128, 40), on),
                         prepare(stack(35, 64), on), to(view(chosen.data(), {7, 2}, "i32"), on),
                         to(random({7, 2}, "f32", 1), on),
                         {.gate_up_bias = to(random({3, 128}, "f16"), on),
                          .down_bias = to(random({3, 35}, "f32"), on),
                          .residual = to(random({7, 35}, "f32"), on),
                          .gate_up_plan = plan,
                          .down_plan = plan}));
  };
  const std::vector<float> expected = run(Device(), "");
  const float largest =
      std::abs(std::ranges::max(expected, {}, [](float y) { return std::abs(y); }));
  const Explanation first = explain(empty({40}, "f32", device), prepare(stack(128, 40), device),
                                    {.experts = empty({1}, "i32", device)});
  for (const std::string& plan : first.plans) {
    EXPECT_THAT(run(device, plan),
                ::testing::Pointwise(::testing::FloatNear(1e-5F * largest), expected))
        << plan;
  }
}

class KernelOptions : public PosingTest {
 protected:
  static void expect_every_option(Device device, const Corner& corner) {
    const Bench bench(device, corner, 2 * 64, 40);
    bench.expect_exact({.m = 5});
    const Stack stack{.experts = 2, .rows = 35};
    bench.expect_exact({.m = 6, .stack = stack}, {1, 0, -1, 1, 2, 1}, 4, 2);
    bench.expect_exact({.m = 3, .stack = stack}, {1, (std::int64_t{1} << 32) + 1, 0}, 8);
    expect_layer(device, corner);
    // More rows than a small GPU's group or a CPU's step takes at once, and a ragged end.
    Bench(device, corner, 275, 40).expect_exact({.m = 5, .is_transposed = true});

    const Bench rounding(device, corner, 35, 70, Fill::kOrdinary);
    for (const bool is_transposed : {false, true}) {
      EXPECT_EQ(rounding.last_row(9, is_transposed), rounding.last_row(1, is_transposed));
    }
  }
};

TEST_F(KernelOptions, OnALargeGpu) { expect_every_option(posing_as(kLargeGpu), common_corner()); }
TEST_F(KernelOptions, OnASmallGpu) { expect_every_option(posing_as(kSmallGpu), kGathered); }
TEST_F(KernelOptions, OnAWideCpu) { expect_every_option(posing_as(kWideCpu), kGathered); }

TEST_F(KernelOptions, GatesAndOverwrites) {
  const Device device = posing_as(kWideCpu);
  const Bench bench(device, kGathered, 35, 40);
  const std::pair<Gate, float> at_minus_one[] = {
      {Gate::kSilu, -0.26894142F}, {Gate::kGelu, -0.15865525F}, {Gate::kGeluTanh, -0.15880801F}};
  for (const auto& [gate, value] : at_minus_one) {
    const Region y = bench.put<float>({1, 1, 1, 1});
    backend_of(device).finish({.sums = bench.put<float>({-1, 200, 2, 3, -200, 0, 5, 7}),
                               .y = y,
                               .output = Real::kF32,
                               .rows = 2,
                               .width = 2,
                               .gate = gate,
                               .residual = {&y}});
    const std::vector<float> values = bench.get(y);
    EXPECT_NEAR(values[0], 1 + 2 * value, 1e-6);
    EXPECT_EQ(std::vector(values.begin() + 1, values.end()), (std::vector<float>{601, 1, 1}));
  }

  bench.prepared().overwrite(Bench(device, kGathered, 35, 40, Fill::kOrdinary).prepared());
  expect_same_rows(*bench.prepared().read_back(),
                   *lowering_of(synthesize(kGathered, 35, 40, Fill::kOrdinary).tensor()));
  EXPECT_THROW(bench.prepared().overwrite(Bench(device, kGathered, 70, 40).prepared()), Error);
}

TEST(Layout, UnpackingUndoesPacking) {
  for (const Corner& corner : corners()) {
    for (const Fill fill : {Fill::kOrdinary, Fill::kMixed}) {
      SCOPED_TRACE(corner.name());
      const Tensor source = synthesize(corner, 35, 300, fill).tensor();
      const std::unique_ptr<Lowering> lowering = lowering_of(source);
      const Layout layout(lowering->matrix(), fill == Fill::kMixed ? kWideCpu : kLargeGpu);
      std::vector<std::byte> bytes(layout.bytes());
      LoweredRow row(layout.encoding, layout.columns());
      for (int index = 0; index < 35; ++index) {
        lowering->lower_row(index, row);
        pack_row(layout, row, index % layout.panel_rows,
                 std::span(bytes).subspan(index / layout.panel_rows * layout.geometry.panel_bytes));
      }
      std::ranges::copy(std::as_bytes(std::span(lowering->matrix().column_sources)),
                        bytes.begin() + layout.sources_offset());
      expect_same_rows(*unpack(layout, std::move(bytes)), *lowering);
    }
  }
}

}  // namespace
}  // namespace subtile::opencl
