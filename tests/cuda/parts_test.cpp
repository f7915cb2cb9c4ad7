// One small product for each mainloop, scheduler and epilogue step under each of its plans. It is
// short enough to run under every tool of compute-sanitizer.

#include <gtest/gtest.h>

#include <cmath>
#include <cstdint>
#include <set>
#include <string>
#include <vector>

#include <subtile/subtile.hpp>

#include "cuda/gemm/scheduler/schedulers.hpp"
#include "cuda/plan/plan.hpp"

namespace subtile::cuda {
namespace {

struct Case {
  std::int64_t m;
  Format input = "f16";
  Activations activations = Activations::kExact;
  bool is_gated = false;
  bool is_transposed = false;
  /// The experts of each token, or zero.
  std::int64_t top_k = 0;
};

constexpr std::int64_t kExperts = 4;
constexpr std::int64_t kN = 192;
constexpr std::int64_t kK = 768;

/// The product with a bias and a residual, by a plan or else by the device's own choice.
class Product {
 public:
  Product(const Case& shape, const Format& format, Device device) {
    Extents rows = shape.top_k > 0 ? Extents{kExperts, kN} : Extents{kN};
    if (!shape.is_transposed) options_.bias = to(random(rows, "f32", 1), device);
    rows.push_back(kK);
    weights_ = {prepare(random(rows, format), device)};
    x_ = {to(random({shape.m, shape.is_transposed ? kN : kK}, shape.input, 2), device)};
    const std::int64_t width = shape.is_transposed ? kK : shape.is_gated ? kN / 2 : kN;
    options_.residual = to(random({shape.m, width}, shape.input, 3), device);
    options_.gate = shape.is_gated ? Gate::kSilu : Gate::kNone;
    options_.transposed = shape.is_transposed;
    if (device.kind() == DeviceKind::kCuda) options_.activations = shape.activations;
    if (shape.top_k == 0) return;
    std::vector<std::int32_t> indices(shape.m * shape.top_k);
    for (std::size_t i = 0; i < indices.size(); ++i)
      indices[i] = static_cast<std::int32_t>(i * 7 % (kExperts + 1));
    options_.experts = empty({shape.m, shape.top_k}, "i32", device);
    copy(*options_.experts, view(indices.data(), {shape.m, shape.top_k}, "i32"));
    options_.routing_weights = to(random({shape.m, shape.top_k}, "f32", 4), device);
  }

  std::vector<std::string> plans() const {
    return explain(x_.front(), weights_.front(), options_).plans;
  }

  std::vector<float> run(const std::string& plan = {}) const {
    MatmulOptions options = options_;
    options.plan = plan;
    const Tensor y = to(matmul(x_.front(), weights_.front(), options), "cpu");
    std::vector<float> values(y.size());
    copy(view(values.data(), y.shape(), "f32"), y);
    return values;
  }

 private:
  std::vector<Weights> weights_;
  std::vector<Tensor> x_;
  MatmulOptions options_;
};

double relative_error(const std::vector<float>& values, const std::vector<float>& expected) {
  double errors = 0;
  double norm = 0;
  for (std::size_t i = 0; i < expected.size(); ++i) {
    errors += std::pow(values.at(i) - expected[i], 2);
    norm += std::pow(expected[i], 2);
  }
  return std::sqrt(errors / norm);
}

TEST(CudaParts, StreamKGivesTheSameBitsOnEveryRunForAnyCountOfBlocks) {
  if (devices().front().kind() != DeviceKind::kCuda) GTEST_SKIP() << "no CUDA device";
  int runs = 0;
  for (const Case& shape :
       {Case{.m = 5}, {.m = 600}, {.m = 300, .is_gated = true}, {.m = 150, .input = "f32"}}) {
    const std::vector<float> expected = Product(shape, "q4_k", "cpu").run();
    const Product product(shape, "q4_k", "cuda");
    for (const std::string& name : product.plans()) {
      if (parse_plan(name).value_or(Plan()).stream_k == 0) continue;
      const std::vector<float> first = product.run(name);
      EXPECT_LT(relative_error(first, expected), 2e-3) << name;
      EXPECT_TRUE(product.run(name) == first) << name;
      ++runs;
    }
  }
  EXPECT_GT(runs, 0);
}

/// A test for each format, so that a slow tool can take them side by side.
using CudaPartsOfFormat = testing::TestWithParam<const char*>;

TEST_P(CudaPartsOfFormat, EachGivesTheCpusResult) {
  if (devices().front().kind() != DeviceKind::kCuda) GTEST_SKIP() << "no CUDA device";
  std::set<Mainloop> mainloops;
  std::set<int> schedulers;
  const Format format = GetParam();
  for (const Case& shape : {Case{.m = 3},
                            {.m = 140, .is_gated = true},
                            {.m = 3, .input = "f32"},
                            {.m = 20, .activations = Activations::kInt8},
                            {.m = 20, .activations = Activations::kFp8},
                            {.m = 20, .is_transposed = true},
                            {.m = 1, .top_k = 3},
                            {.m = 20, .is_gated = true, .top_k = 2}}) {
    const std::vector<float> expected = Product(shape, format, "cpu").run();
    const Product product(shape, format, "cuda");
    for (const std::string& name : product.plans()) {
      const Plan plan = parse_plan(name).value_or(Plan());
      const Mainloop mainloop = kConfigs[plan.config].mainloop;
      EXPECT_LT(relative_error(product.run(name), expected), mainloop == Mainloop::kWgmmaFp8 ? 6e-2
                                                             : mainloop == Mainloop::kWgmmaA8
                                                                 ? 2e-2
                                                                 : 2e-3)
          << format.name() << " m=" << shape.m << " " << name;
      mainloops.insert(mainloop);
      schedulers.insert(plan.scheduler);
    }
  }
  if (format.name() != "int4g128") return;  // Only it has every part.
  const bool has_wgmma = mainloops.contains(Mainloop::kWgmma);
  for (const Config& config : kConfigs) {
    if (!config.is_compiled_for(has_wgmma)) continue;
    EXPECT_TRUE(mainloops.contains(config.mainloop)) << config.name;
    for (int index = 0; index < std::ssize(kSchedulers); ++index)
      EXPECT_TRUE(schedulers.contains(index) || !kSchedulers[index].is_compiled_for(config))
          << kSchedulers[index].name;
  }
}

INSTANTIATE_TEST_SUITE_P(, CudaPartsOfFormat, testing::Values("int4g128", "nf4", "q4_k", "iq2_xs"),
                         [](const auto& test) { return std::string(test.param); });

}  // namespace
}  // namespace subtile::cuda
