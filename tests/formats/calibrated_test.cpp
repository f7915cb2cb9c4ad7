// `quantize` with an importance for each column, and with the covariance of x.

#include <algorithm>
#include <array>
#include <cmath>
#include <numeric>

#include <subtile/threads.hpp>

#include "base/arithmetic.hpp"
#include "formats/support.hpp"

namespace subtile::test {
namespace {

using testing::HasSubstr;

constexpr int kColumns = 256;
constexpr std::array kSearchedFormats{"q4_0",   "q4_1",  "q5_0",    "q5_1",     "q2_k",
                                      "q3_k",   "q4_k",  "q5_k",    "q6_k",     "iq4_nl",
                                      "iq4_xs", "nvfp4", "int4g32", "uint3g40", "nf4g32"};

/// The covariance of an x whose neighbouring columns correlate, and whose columns differ in size.
Floats covariance_of(int columns, float correlation, int phase = 0, float largest = 10) {
  const auto size_of_column = [&](int k) { return (k + phase) % 8 == 0 ? largest : 1.0F; };
  Floats covariance;
  for (int i = 0; i < columns; ++i) {
    for (int j = 0; j < columns; ++j) {
      const auto decay = static_cast<float>(std::pow(correlation, std::abs(i - j)));
      covariance.push_back(size_of_column(i) * size_of_column(j) * (decay < 1e-6F ? 0 : decay));
    }
  }
  return covariance;
}

Floats diagonal_of(const Floats& covariance, int columns) {
  Floats diagonal(columns);
  for (int k = 0; k < columns; ++k) diagonal[k] = covariance[k * columns + k];
  return diagonal;
}

/// The mean squared error of the product, summed over the rows.
double loss(const Tensor& quantized, const Tensor& weights, const Floats& covariance) {
  const Floats exact = values_of(weights);
  Floats errors = values_of(quantized);
  std::ranges::transform(errors, exact, errors.begin(), std::minus());
  const std::int64_t columns = weights.shape().back();
  double total = 0;
  for (const float* row = errors.data(); row != errors.data() + errors.size(); row += columns) {
    const float* entry = covariance.data();
    for (std::int64_t i = 0; i < columns; ++i) {
      for (std::int64_t j = 0; j < columns; ++j) total += row[i] * *entry++ * row[j];
    }
  }
  return total;
}

TEST(Importance, LowersTheErrorOfTheColumnsThatMatter) {
  const Floats covariance = covariance_of(kColumns, 0);
  const Tensor importance = dense({kColumns}, diagonal_of(covariance, kColumns));
  const Tensor weights = random({4, kColumns}, "f32");
  for (const char* name : kSearchedFormats) {
    EXPECT_LT(loss(quantize(weights, name, {.importance = importance}), weights, covariance),
              0.85 * loss(quantize(weights, name), weights, covariance))
        << name;
  }
  for (const char* name : {"f16", "q8_0", "fp8"}) {
    EXPECT_EQ(parts_of(quantize(weights, name, {.importance = importance})),
              parts_of(quantize(weights, name)));
  }
}

TEST(Covariance, LowersTheProductsErrorInEveryFormat) {
  for (const Format& format : quantizers()) {
    if (format == "int4g1")
      continue;  // Each value has a scale of its own, so no code has an error.
    // More than one tile of the factorisation, and no whole number of panels or groups.
    const int columns = static_cast<int>(round_up(272, format.block_size()));
    const Floats covariance = covariance_of(columns, 0.95F);
    const Tensor weights = random({3, columns}, "f32");
    const Tensor plain = quantize(
        weights, format, {.importance = dense({columns}, diagonal_of(covariance, columns))});
    const Tensor fed =
        quantize(weights, format, {.covariance = dense({columns, columns}, covariance)});
    EXPECT_EQ(fed.format(), format);
    EXPECT_LT(loss(fed, weights, covariance), 0.8 * loss(plain, weights, covariance))
        << format.name();
  }
}

// Where neighbours correlate by ρ, feedback leaves 1 − ρ² of the rounding error. Under scales that
// were fitted before it moved the values, that error is up to 1.4 times a search's.
TEST(Covariance, KeepsWhatTheSearchForScalesGains) {
  constexpr float kCorrelation = 0.7F;
  const Floats covariance = covariance_of(kColumns, kCorrelation, 0, 1);
  const Tensor weights = random({32, kColumns}, "f32");
  for (const char* name : kSearchedFormats) {
    const Tensor searched =
        quantize(weights, name, {.importance = dense({kColumns}, Floats(kColumns, 1))});
    const Tensor fed =
        quantize(weights, name, {.covariance = dense({kColumns, kColumns}, covariance)});
    EXPECT_LT(loss(fed, weights, covariance),
              1.12 * (1 - kCorrelation * kCorrelation) * loss(searched, weights, covariance))
        << name;
  }
}

TEST(Covariance, NeverWritesTheCodeThatGgmlCannotNegate) {
  const Tensor covariance = dense({kColumns, kColumns}, covariance_of(kColumns, 0.99F));
  const Bytes bytes =
      parts_of(quantize(random({64, kColumns}, "f32"), "q8_0", {.covariance = covariance})).front();
  for (std::size_t i = 0; i < bytes.size(); ++i) ASSERT_TRUE(i % 34 < 2 || bytes[i] != 0x80);
}

TEST(Covariance, MayBeSingularOrHaveDeadColumns) {
  const Tensor weights = random({8, 64}, "f32");
  const Floats identity = [] {
    Floats matrix(64 * 64);
    for (int k = 0; k < 64; ++k) matrix[k * 65] = 1;
    return matrix;
  }();
  const double plain = loss(quantize(weights, "q4_0"), weights, identity);
  // One token, some of whose columns are zero; and no token at all.
  Floats x = values_of(random({64}, "f32", 1));
  std::fill_n(x.begin() + 20, 20, 0);
  for (const float size : {1.0F, 1e30F, 1e-30F, 0.0F}) {
    Floats covariance;
    for (const float a : x) {
      for (const float b : x) covariance.push_back(size * a * b);
    }
    const Tensor fed = quantize(weights, "q4_0", {.covariance = dense({64, 64}, covariance)});
    EXPECT_LT(loss(fed, weights, identity), 2.5 * plain) << size;
    if (size != 1) continue;
    EXPECT_LT(loss(fed, weights, covariance),
              0.1 * loss(quantize(weights, "q4_0"), weights, covariance));
  }
}

TEST(Calibration, GivesEachExpertItsOwnOnAnyThreadsAndDevice) {
  const Tensor stack = random({2, 75, 64}, "f32");
  Floats covariances = covariance_of(64, 0.9F);
  const Floats second = covariance_of(64, -0.9F, 3);
  covariances.insert(covariances.end(), second.begin(), second.end());
  const Tensor both = dense({2, 64, 64}, covariances);
  const Tensor diagonals = both.strided({2, 64}, {64 * 64, 65}, 0);
  for (const char* name : {"iq4_nl", "uint3g32"}) {
    set_threads(3);
    const Floats fed =
        values_of(to(quantize(to(stack, devices().back()), name, {.covariance = both}), Device()));
    const Floats weighed = values_of(quantize(stack, name, {.importance = diagonals}));
    set_threads(1);
    for (int expert = 0; expert < 2; ++expert) {
      const auto own = [&](const Floats& all) {
        return Floats(all.begin() + expert * 75 * 64, all.begin() + (expert + 1) * 75 * 64);
      };
      // Rows fall into other tasks, where a product's sums may round otherwise.
      const Floats alone = values_of(quantize(stack[expert], name, {.covariance = both[expert]}));
      const Floats in_stack = own(fed);
      EXPECT_GT(std::inner_product(alone.begin(), alone.end(), in_stack.begin(), 0, std::plus(),
                                   std::equal_to()),
                0.98 * 75 * 64);
      EXPECT_EQ(own(weighed),
                values_of(quantize(stack[expert], name, {.importance = diagonals[expert]})));
    }
    EXPECT_EQ(fed, values_of(quantize(stack, name, {.covariance = both}))) << name;
  }
  set_threads(0);
}

TEST(Calibration, HoldsEveryFormatsWholeRange) {
  const Floats covariance = covariance_of(kColumns, 0.5F);
  const std::array<QuantizeOptions, 2> options{
      {{.importance = dense({kColumns}, diagonal_of(covariance, kColumns))},
       {.covariance = dense({kColumns, kColumns}, covariance)}}};
  for (const Format& format : quantizers()) {
    for (const float size : {format.codec().traits().range.highest, 1e-41F, 0.0F}) {
      Floats values = values_of(random({2, kColumns}, "f32"));
      for (float& value : values) value = std::clamp(value / 2, -1.0F, 1.0F) * size;
      for (const QuantizeOptions& each : options) {
        const Floats back = values_of(quantize(dense({2, kColumns}, values), format, each));
        EXPECT_TRUE(
            std::ranges::all_of(back, [&](float x) { return std::abs(x) <= 2.0 * size + 1e-5; }))
            << format.name() << " " << size << " " << each.covariance.has_value();
      }
    }
  }
}

TEST(Calibration, RefusesWhatDoesNotFitTheTensor) {
  const Tensor weights = random({2, 3, 32}, "f32");
  const auto error_with = [&](const QuantizeOptions& options) {
    return error_of([&] { quantize(weights, "q4_0", options); });
  };
  const auto ones_but = [](const Extents& shape, float value) {
    Floats values(size_of(shape), 1);
    values[0] = value;
    return dense(shape, values);
  };
  EXPECT_THAT(error_with({.importance = ones_but({3, 32}, 1)}),
              HasSubstr("must be [32] or [2, 32]"));
  EXPECT_THAT(error_with({.covariance = ones_but({32}, 1)}), HasSubstr("must be [32, 32] or"));
  EXPECT_THAT(error_with({.importance = ones_but({32}, -1)}), HasSubstr("cannot be negative"));
  EXPECT_THAT(error_with({.covariance = ones_but({32, 32}, -1)}), HasSubstr("cannot be negative"));
  EXPECT_THAT(error_with({.importance = ones_but({32}, std::nanf(""))}), HasSubstr("finite"));
  Floats indefinite(32 * 32, 100);
  for (int k = 0; k < 32; ++k) indefinite[k * 33] = 1;
  EXPECT_THAT(error_with({.covariance = dense({32, 32}, indefinite)}), HasSubstr("semidefinite"));
}

}  // namespace
}  // namespace subtile::test
