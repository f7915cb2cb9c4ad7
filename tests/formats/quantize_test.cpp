#include <algorithm>
#include <limits>

#include <subtile/model.hpp>
#include <subtile/threads.hpp>

#include "base/arithmetic.hpp"
#include "formats/safetensors/layouts.hpp"
#include "formats/support.hpp"

namespace subtile::test {
namespace {

using testing::HasSubstr;

constexpr float kInfinity = std::numeric_limits<float>::infinity();

double distance(const Floats& actual, const Floats& expected) {
  double misses = 0;
  double squares = 0;
  for (std::size_t i = 0; i < expected.size(); ++i) {
    misses += std::pow(double{actual[i]} - expected[i], 2);
    squares += std::pow(double{expected[i]}, 2);
  }
  return std::sqrt(misses / squares);
}

double error_in(const Format& format, const Tensor& tensor) {
  return distance(values_of(quantize(tensor, format)), values_of(tensor));
}

// Rounding bell-shaped values to evenly spaced levels out to 3σ loses 2^(1−b)·√3/2 of them.
double expected_error(const Format& format) {
  const Tensor tensor = random({1, 256}, format);
  const Encoding encoding = format.codec().lower(packed_matrix(tensor))->matrix().encoding;
  if (encoding.values == Values::kE4M3) return 0.03;
  if (encoding.values == Values::kE5M2) return 0.06;
  const bool has_coarse_scales = encoding.scales == Scales::kE8M0;
  return std::sqrt(3.0) / (1 << encoding.bits) * (has_coarse_scales ? 1.1 : 1.05);
}

TEST(Quantize, IsWithinOnePercentOfGgmlOnItsSamples) {
  const std::string path = sample_path("ggml/ggml-types.gguf");
  if (path.empty()) GTEST_SKIP() << "SUBTILE_TEST_DATA has no ggml/ggml-types.gguf";
  const Model samples = load(path);
  const Tensor original = samples["f32"];
  for (const char* name : {"q4_0", "q4_1", "q5_0", "q5_1", "q8_0", "q2_k", "q3_k", "q4_k", "q5_k",
                           "q6_k", "iq4_nl", "iq4_xs", "mxfp4", "nvfp4"}) {
    const double theirs = distance(values_of(samples[name]), values_of(original));
    EXPECT_LE(error_in(name, original), 1.01 * theirs) << name;
  }
  for (const char* name : {"f16", "bf16"}) {
    EXPECT_EQ(parts_of(quantize(original, name)), parts_of(samples[name])) << name;
  }
}

TEST(Quantize, LosesNoMoreThanItsBitsAllowAtAnyShape) {
  for (const Format& format : quantizers()) {
    const Tensor tensor = random({3, 45, round_up(277, format.block_size())}, "f32");
    EXPECT_LT(error_in(format, tensor), expected_error(format)) << format.name();
  }
}

TEST(Quantize, BeatsRoundingUnderTheLargestValue) {
  const Tensor tensor = random({8, 512}, "f32");
  for (int bits = 2; bits <= 8; ++bits) {
    Floats rounded = values_of(tensor);
    for (auto group = rounded.begin(); group != rounded.end(); group += 128) {
      const auto [lowest, highest] = std::minmax_element(group, group + 128);
      const float step = std::max(-*lowest, *highest) / ((1 << (bits - 1)) - 1);
      std::for_each(group, group + 128, [&](float& x) { x = step * std::rint(x / step); });
    }
    const double symmetric = error_in(Format(make_codec({.bits = bits, .group = 128})), tensor);
    const IntegerLayout with_zeros{.bits = bits, .group = 128, .has_zero_points = true};
    EXPECT_LT(symmetric, distance(rounded, values_of(tensor))) << bits;
    EXPECT_LT(error_in(Format(make_codec(with_zeros)), tensor), symmetric) << bits;
  }
}

TEST(Quantize, WritesEveryByteAndTheSameOnesOnAnyThreads) {
  set_threads(3);
  for (const Format& format : all_formats()) {
    if (!format.is_writable() || format == "f32") continue;
    const Extents shape{141, round_up(243, format.block_size())};
    // Plain integers get values that they hold.
    const Floats values = values_of(random(shape, format.is_quantized() ? Format("f32") : format));
    const Tensor in_one_call = empty(shape, format);
    const PackedMatrix matrix = packed_matrix(in_one_call);
    for (const std::span<std::byte> part : matrix.parts) std::ranges::fill(part, std::byte{0xA5});
    const auto [lowest, highest] = std::ranges::minmax(values);
    format.codec().encode({0, shape[0], values, std::max(-lowest, highest)}, matrix);
    EXPECT_TRUE(parts_of(quantize(dense(shape, values), format)) == parts_of(in_one_call))
        << format.name();
    if (!format.is_quantized()) {
      EXPECT_TRUE(are_equal(values_of(in_one_call), values)) << format.name();
    }
  }
  set_threads(0);
}

TEST(Quantize, HandlesGroupsThatAreZeroConstantOrOneSpike) {
  for (const Format& format : quantizers()) {
    SCOPED_TRACE(format.name());
    EXPECT_TRUE(has_values(quantize(dense({1, 256}, Floats(256)), format), Floats(256)));
    Floats spike(256);
    spike[77] = 3;
    for (const Floats& values : {Floats(256, 1.5), Floats(256, -0.75), spike}) {
      EXPECT_LT(error_in(format, dense({1, 256}, values)), expected_error(format)) << values[0];
    }
  }
}

TEST(Quantize, AScaleThatRowsShareSeesEachOfThem) {
  for (const Format format : {"fp8g128x128", "fp8-tensor", "nvfp4-modelopt"}) {
    for (int row = 0; row < 3; ++row) {
      Floats spike(3 * 128);
      spike[row * 128 + 127] = 3;
      EXPECT_LT(error_in(format, dense({3, 128}, spike)), expected_error(format)) << format.name();
    }
  }
}

TEST(Quantize, AShortLastGroupIsFittedToItsOwnValues) {
  for (const char* name : {"int4g32", "uint4g32", "nf4g32", "fp8g32"}) {
    Floats values = values_of(random({1, 40}, "f32"));
    const Floats alone = values_of(quantize(dense({1, 40}, values), name));
    std::fill_n(values.begin(), 32, 1000);
    const Floats beside_large = values_of(quantize(dense({1, 40}, values), name));
    EXPECT_TRUE(std::equal(alone.begin() + 32, alone.end(), beside_large.begin() + 32)) << name;
  }
}

TEST(Quantize, Nvfp4FindsAScaleThatLeavesItsTopLevelUnused) {
  // Only a scale of 1 holds all of these, and the largest value alone would suggest 4 / 6.
  const Floats levels{4, -3, 2, -1.5, 1, -0.5, 0, 3};
  Floats values;
  while (values.size() < 64) values.insert(values.end(), levels.begin(), levels.end());
  EXPECT_TRUE(has_values(quantize(dense({1, 64}, values), "nvfp4"), values));
}

TEST(Quantize, HoldsItsWholeRangeAndFadesToZeroBelowIt) {
  const Floats normal = values_of(random({2, 256}, "f32"));
  const auto [lowest, highest] = std::ranges::minmax(normal);
  const auto with_largest = [&, peak = std::max(-lowest, highest)](float largest) {
    Floats values = normal;
    for (float& value : values) value = value / peak * largest;
    return dense({2, 256}, values);
  };
  for (const Format& format : quantizers()) {
    SCOPED_TRACE(format.name());
    const float largest = format.codec().traits().range.highest;
    EXPECT_LT(error_in(format, with_largest(largest)), 1.2 * expected_error(format));
    EXPECT_THAT(error_of([&] { quantize(with_largest(1.01F * largest), format); }),
                HasSubstr("holds values from"));
    for (int exponent = -2; exponent >= -44; exponent -= 2) {
      const auto size = static_cast<float>(std::pow(10.0, exponent));
      EXPECT_LE(error_in(format, with_largest(size)), 1) << size;
    }
  }
}

TEST(Quantize, NamesThePlaceOfAValueThatIsNotFinite) {
  for (const Format& format : quantizers()) {
    for (const float culprit : {std::nanf(""), kInfinity, -kInfinity}) {
      Floats values(512, 1);
      values[256 + 9] = culprit;
      EXPECT_THAT(error_of([&] { quantize(dense({2, 256}, values), format); }),
                  HasSubstr("row 1, column 9 is"))
          << format.name();
    }
  }
}

TEST(Quantize, KeepsInfinityInPlainFloatsButNeverMakesIt) {
  const Floats special{-kInfinity, std::nanf(""), 65504};
  EXPECT_TRUE(are_equal(values_of(quantize(dense({3}, special), "f16")), special));
  EXPECT_THROW(quantize(dense({1}, {1e5}), "f16"), Error);
  EXPECT_THROW(quantize(dense({1}, {kInfinity}), "f8_e4m3"), Error);
  EXPECT_THROW(quantize(dense({1}, {4}), "i3"), Error);
  EXPECT_THROW(quantize(dense({1}, {-1}), "u16"), Error);
  EXPECT_THROW(quantize(tensor_of({1}, "i64", {bytes_of<std::int64_t>({(1 << 24) + 1})}), "i32"),
               Error);
  EXPECT_EQ(values_of(quantize(dense({3}, {0.5, 1.5, -2.7}), "i3")), (Floats{0, 2, -3}));
  // `dequantize` is a cast, as on a device.
  EXPECT_EQ(values_of(dequantize(dense({2}, {1e5, 2049}), "f16")), (Floats{kInfinity, 2048}));
}

TEST(Quantize, MovesMxfp4BetweenItsLayoutsExactly) {
  const Tensor tensor = random({4, 256}, kMxfp4Safetensors);
  const Tensor in_blocks = quantize(tensor, "mxfp4");
  EXPECT_EQ(values_of(in_blocks), values_of(tensor));
  EXPECT_EQ(values_of(quantize(in_blocks, kMxfp4Safetensors)), values_of(tensor));
}

TEST(Quantize, TakesEmptyTensorsAndRefusesWhatAFormatCannotHold) {
  for (const Format& format : quantizers()) {
    for (const Extents& shape : {Extents{0, 256}, {4, 0}, {0}}) {
      EXPECT_EQ(dequantize(quantize(empty(shape, "f32"), format)).shape(), shape) << format.name();
    }
  }
  EXPECT_THAT(error_of([] { quantize(random({2, 172}, "f32"), "q4_0"); }),
              HasSubstr("blocks of 32"));
  EXPECT_THAT(error_of([] { quantize(random({256}, "f32"), "iq1_s"); }), HasSubstr("not written"));
  EXPECT_THAT(error_of([] { dequantize(random({32}, "f32"), "q4_0"); }), HasSubstr("f16, bf16"));
}

TEST(Dequantize, KeepsTheShapeAndDevice) {
  const Tensor tensor = random({2, 3, 128}, "int4g32");
  for (const Device device : devices()) {
    const Tensor result = dequantize(to(tensor, device));
    EXPECT_EQ(result.device(), device);
    EXPECT_EQ(result.shape(), tensor.shape());
    EXPECT_EQ(values_of(to(result, Device())), values_of(tensor)) << device.name();
    EXPECT_EQ(quantize(result, "q8_0").device(), device);
  }
}

}  // namespace
}  // namespace subtile::test
