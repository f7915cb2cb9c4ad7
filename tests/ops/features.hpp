// The fixture of `features_test`, which judges a product on every device and under every plan.

#pragma once

#include <cmath>
#include <cstring>
#include <set>

#include <subtile/subtile.hpp>

#include "ops/device_test.hpp"
#include "ops/inputs.hpp"
#include "ops/plain_product.hpp"
#include "runtime/tensor.hpp"

namespace subtile::testing {

using Values32 = std::vector<float>;

inline Tensor dense_tensor(Values32 values, const Extents& shape, const Format& format = "f32") {
  const Tensor result = empty(shape, format);
  copy(result, view(values.data(), shape, "f32"));
  return result;
}

inline Tensor transposed(const Tensor& weights) {
  return dense(dequantize(weights, "f32").permute({1, 0}));
}

class Features : public DeviceTest {
 protected:
  static Tensor moved(const Tensor& tensor) { return to(tensor, device()); }

  /// The layouts that differ most from each other.
  static std::vector<Corner> some_corners() {
    static const std::set<std::string> kNames = {"int4-0/g32/i8xf16+minimums", "table4/g32/e8m0",
                                                 "codebook1/g16/oddxf16+factors", "f16"};
    std::vector<Corner> chosen = corners_to_test();
    std::erase_if(chosen, [](const Corner& corner) {
      return !corner.is_essential && !kNames.contains(corner.name());
    });
    return chosen;
  }

  /// Full of NaN, and not aligned.
  static Tensor poisoned_workspace(std::int64_t bytes) {
    const Tensor memory = empty({bytes + 1}, "u8");
    std::memset(memory.data(), 0xff, bytes + 1);
    return moved(memory).slice(0, 1, bytes + 1);
  }

  /// The values of y that miss the bound, if each held `start` before the sums were added.
  static int count_wrong(const Tensor& y, const Sums& expected, double bound, double start = 0) {
    const Values32 values = values_of(y);
    int wrong = 0;
    for (std::size_t i = 0; i < values.size(); ++i) {
      wrong += !(std::abs(values[i] - start - expected.values[i]) <=
                 bound * (expected.sizes[i] + start));
    }
    return wrong;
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
      options.workspace = poisoned_workspace(workspace_bytes(x, weights, options));
      copy(y, dense_tensor(Values32(y.size(), accumulates ? 0.25F : NAN), y.shape(), y.format()));
      matmul(x, weights, y, options);
      ASSERT_EQ(count_wrong(y, expected, bound, start), 0)
          << weights.format().name() << " " << describe(weights.shape()) << " x "
          << x.format().name() << " " << describe(x.shape()) << " " << plan;
    }
  }
};

}  // namespace subtile::testing
