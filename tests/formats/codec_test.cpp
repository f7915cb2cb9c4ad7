// What every codec promises, and the values of ggml's blocks and of plain elements.

#include <limits>
#include <set>

#include <subtile/core/narrow_float.hpp>
#include <subtile/model.hpp>

#include "base/arithmetic.hpp"
#include "formats/codebook.hpp"
#include "formats/random.hpp"
#include "formats/support.hpp"

namespace subtile::test {
namespace {

using testing::HasSubstr;

template <class Number>
bool is_a(float value) {
  return std::isnan(value) || static_cast<float>(Number(value)) == value;
}

bool is_whole(float value, float lowest, float highest) {
  return value == std::rint(value) && value >= lowest && value <= highest;
}

bool fits(Scales type, float value) {
  switch (type) {
    case Scales::kNone: return value == 1;
    case Scales::kF16: return is_a<half_t>(value);
    case Scales::kBF16: return is_a<bfloat16_t>(value);
    case Scales::kE8M0: return is_a<float_ue8m0_t>(value);
    case Scales::kE4M3: return is_a<float_e4m3_t>(value);
    case Scales::kInt8UnderF16: return is_whole(value, -128, 127);
    case Scales::kUint4UnderF16: return is_whole(value, 0, 15);
    case Scales::kOddUnderF16: return is_whole((value - 1) / 2, 0, 15);
    case Scales::kF32: break;
  }
  return true;
}

bool is_valid(Codebook codebook, const Codeword& codeword) {
  const CodebookShape shape = shape_of(codebook);
  return codeword.points[0] >> shape.point_bits == 0 &&
         codeword.points[1] >> (shape.point_weights == 4 ? shape.point_bits : 0) == 0 &&
         (shape.has_signs || codeword.signs == 0) && std::ranges::max(codeword.zeros) == 0;
}

// Back ends store each quantisation parameter in the type that the encoding names, so it must be
// exact there, and they count on their padding staying as it was.
bool keeps_to_its_encoding(const LoweredMatrix& matrix, const LoweredRow& row,
                           const LoweredRow& fresh) {
  const Encoding& encoding = matrix.encoding;
  bool kept = encoding.group % kSmallestGroup == 0 && (encoding.has_factors || row.factor == 1);
  for (std::int64_t i = 0; i < std::ssize(row.codes); ++i) {
    const bool is_padding = i >= matrix.columns * encoding.code_bytes();
    kept &= row.codes[i] >> (is_padding ? 0 : std::min(encoding.bits, 8)) == 0;
    if (encoding.values == Values::kCodebook)
      kept &= is_valid(encoding.codebook, load_codeword(row.codes.data(), i));
  }
  for (std::int64_t i = 0; i < std::ssize(row.scales); ++i) {
    const bool is_padding = i >= divide_up(matrix.columns, encoding.group);
    kept &= is_padding ? row.scales[i] == fresh.scales[i] : fits(encoding.scales, row.scales[i]);
    const Offsets offsets = is_padding ? Offsets::kNone : encoding.offsets;
    if (offsets == Offsets::kNone) kept &= row.offsets[i] == 0;
    if (offsets == Offsets::kMinimums) kept &= fits(encoding.scales, row.offsets[i]);
    if (offsets == Offsets::kZeroPoints)
      kept &= is_whole(row.offsets[i], 0, (1 << encoding.bits) - 1);
  }
  for (std::size_t i = 0; i < row.super_scales.size(); ++i) {
    const Scales type = encoding.has_two_levels() ? Scales::kF16 : Scales::kNone;
    kept &= fits(type, row.super_scales[i]) && fits(type, row.super_minimums[i]);
  }
  return kept;
}

}  // namespace

Floats lowered_values_of(const Tensor& tensor) {
  const PackedMatrix packed = packed_matrix(tensor);
  const std::unique_ptr<Lowering> lowering = tensor.format().codec().lower(packed);
  const LoweredMatrix& matrix = lowering->matrix();
  EXPECT_EQ(matrix.source_columns, packed.columns);
  const LoweredRow fresh(matrix.encoding, matrix.columns + 64);
  LoweredRow lowered = fresh;
  Floats values(tensor.size());
  // Backwards, since a lowering must not count on any order.
  for (std::int64_t row = matrix.rows - 1; row >= 0; --row) {
    lowering->lower_row(row, lowered);
    EXPECT_TRUE(keeps_to_its_encoding(matrix, lowered, fresh)) << "row " << row;
    for (std::int64_t column = 0; column < matrix.columns; ++column) {
      const std::int64_t source =
          matrix.column_sources.empty() ? column : matrix.column_sources.at(column);
      if (source < 0) continue;
      values[row * packed.columns + source] += weight_value(matrix.encoding, lowered, column);
    }
  }
  return values;
}

testing::AssertionResult are_equal(const Floats& actual, const Floats& expected, float tolerance) {
  if (actual.size() != expected.size()) return testing::AssertionFailure() << "the sizes differ";
  for (std::size_t i = 0; i < actual.size(); ++i) {
    if (actual[i] == expected[i] || (std::isnan(actual[i]) && std::isnan(expected[i]))) continue;
    if (std::abs(actual[i] / expected[i] - 1) <= tolerance) continue;
    return testing::AssertionFailure()
           << "value " << i << " is " << actual[i] << ", not " << expected[i];
  }
  return testing::AssertionSuccess();
}

std::vector<Format> all_formats() {
  std::vector<Format> all = formats();
  std::erase(all, Format("c64"));
  for (const char* name : {"int1g32",
                           "int2g16",
                           "int3g64",
                           "int5g48-bf16",
                           "int6g100",
                           "int7g7-f32",
                           "int8g32",
                           "int3",
                           "int4g1",
                           "int4-tensor",
                           "uint2g32",
                           "uint3g24",
                           "uint5g64-padded",
                           "uint7",
                           "uint8g128-f32",
                           "uint4-tensor",
                           "int3g128-padded",
                           "int6-padded",
                           "int4g32-gidx",
                           "uint3g20-gidx",
                           "int8-bytes",
                           "uint8g32-bytes",
                           "uint8-tensor-bytes",
                           "gptq2g32",
                           "gptq3g32-gidx",
                           "gptq4",
                           "gptq4g64-v2-bf16-gidx",
                           "gptq8g16",
                           "awq4g32",
                           "awq4",
                           "fp8-tensor",
                           "fp8g32-e8m0",
                           "fp8g24-e5m2-f16",
                           "fp8g16x64-bf16",
                           "fp8g3x1000",
                           "nf4g128",
                           "nf4g32-nested",
                           "fp4-nested"}) {
    all.emplace_back(name);
    EXPECT_EQ(all.back().name(), name);
  }
  return all;
}

namespace {

TEST(Formats, AreFoundByTheirNamesInAnyCase) {
  std::set<std::string> names;
  for (const Format& format : all_formats()) {
    EXPECT_TRUE(names.insert(format.name()).second) << format.name();
    std::string upper = format.name();
    for (char& letter : upper) letter = static_cast<char>(std::toupper(letter));
    EXPECT_EQ(Format(upper).name(), format.name());
  }
  EXPECT_EQ(Format("uint3g64-gidx-bf16").name(), "uint3g64-bf16-gidx");
  EXPECT_EQ(Format("int4g32-padded").name(), "int4g32");
  EXPECT_EQ(Format("E4M3").name(), "f8_e4m3");
}

TEST(Formats, ThatDoNotExistAreRefused) {
  for (const char* name :
       {"", "q4", "int", "int0", "int4g", "int4g0", "int4g-1", "int4g128x", "int4g99999999999",
        "int4-bf16-f32", "int4g32-tensor", "fp8g1x", "a\nb"}) {
    const std::string error = error_of([&] { Format{name}; });
    EXPECT_THAT(error, testing::ContainsRegex("^unknown format [^\n]* q4_k [^\n]*$")) << name;
  }
  EXPECT_THAT(error_of([] { Format{"int9g32"}; }), HasSubstr("1 to 8 bits"));
  EXPECT_THAT(error_of([] { Format{"gptq5g32"}; }), HasSubstr("2, 3, 4 or 8"));
  EXPECT_THAT(error_of([] { Format{"awq3g32"}; }), HasSubstr("4 bits"));
  EXPECT_THAT(error_of([] { Format{"nf4g24"}; }), HasSubstr("multiple of 16"));
  EXPECT_EQ(find_ggml_codec(153), nullptr);
}

TEST(Lowering, KeepsEveryValueOfEveryFormatAtAnyShape) {
  for (const Format& format : all_formats()) {
    for (const Extents& wanted : {Extents{1, 1}, {37, 101}, {18, 400}}) {
      const Extents shape{wanted[0], round_up(wanted[1], format.block_size())};
      SCOPED_TRACE(format.name() + " " + describe(shape));
      const Tensor tensor = tensor_of(shape, format, parts_of(random(shape, format, 7)));
      // NVFP4 alone rounds twice, in its scale and in its product.
      const float tolerance = format.name().starts_with("nvfp4-") ? 0x1p-22F : 0;
      EXPECT_TRUE(are_equal(lowered_values_of(tensor), values_of(tensor), tolerance));
    }
  }
}

// Negative, subnormal, huge and NaN scales, and every extreme field, all come up.
TEST(Lowering, KeepsTheValuesOfArbitraryBytes) {
  for (const Format& format : formats()) {
    if (format == "c64") continue;
    SCOPED_TRACE(format.name());
    const Tensor tensor = empty({16, 1024}, format);
    Random generator(3);
    for (const std::span<std::byte> part : packed_matrix(tensor).parts) generator.fill(part);
    Floats expected = values_of(tensor);
    Floats lowered = lowered_values_of(tensor);
    for (std::size_t i = 0; i < expected.size(); ++i) {
      // An infinite scale gives infinity or NaN by the order of the terms.
      if (!std::isfinite(expected[i]) && !std::isfinite(lowered[i])) expected[i] = lowered[i] = 0;
    }
    EXPECT_TRUE(are_equal(lowered, expected, 0x1p-22F));
  }
}

TEST(Stacks, GiveAnExpertsOwnValuesOrRefuse) {
  std::set<std::string> sliced;
  for (const Format& format : all_formats()) {
    for (const std::int64_t rows : {31, 128}) {
      const Tensor stack = random({2, rows, round_up(3, format.block_size())}, format);
      const std::string error = error_of([&] {
        const Floats all = values_of(stack);
        EXPECT_TRUE(are_equal(values_of(stack[1]), {all.begin() + std::ssize(all) / 2, all.end()}))
            << format.name() << " " << rows;
        sliced.insert(format.name());
      });
      EXPECT_THAT(error, testing::AnyOf("no error", HasSubstr("dequantize it first")));
    }
  }
  EXPECT_THAT(sliced, testing::IsSupersetOf({"q4_k", "i3", "int4g128", "uint4g128", "fp8g128x128",
                                             "mxfp4-safetensors"}));
}

TEST(Random, IsRepeatableAndOfOrdinarySize) {
  for (const Format& format : all_formats()) {
    SCOPED_TRACE(format.name());
    const Floats values = values_of(random({16, 256}, format, 1));
    EXPECT_EQ(values, values_of(random({16, 256}, format, 1)));
    EXPECT_NE(values, values_of(random({16, 256}, format, 2)));
    double squares = 0;
    for (const float value : values) squares += value * value;
    const double size = std::sqrt(squares / static_cast<double>(values.size()));
    if (format.codec().traits().real) {
      EXPECT_NEAR(size, 1, 0.05);
    }
    EXPECT_GT(size, 0.1);
    EXPECT_LT(size, format.is_quantized() ? 2 : 256);
  }
}

TEST(Ggml, EveryTypeHasTheValuesThatGgmlGivesIt) {
  const std::string path = sample_path("ggml/ggml-types.gguf");
  if (path.empty()) GTEST_SKIP() << "SUBTILE_TEST_DATA has no ggml/ggml-types.gguf";
  const Model samples = load(path);
  const Model expected = load(sample_path("ggml/ggml-types.expected.safetensors"));
  EXPECT_EQ(samples.tensors().size(), 27);
  for (const TensorInfo& info : samples.tensors()) {
    EXPECT_EQ(info.format, info.name);
    EXPECT_TRUE(has_values(samples[info.name], values_of(expected[info.name]))) << info.name;
  }
}

TEST(Ggml, Q2_0HasCodesFromMinusOneToTwo) {
  Bytes block(18, 0b11'10'01'00);
  block[0] = 0x00;  // The scale is −0.5.
  block[1] = 0xB8;
  Floats expected;
  for (int byte = 0; byte < 16; ++byte) expected.insert(expected.end(), {0.5, 0, -0.5, -1});
  EXPECT_TRUE(has_values(tensor_of({1, 64}, "q2_0", {block}), expected));
}

TEST(Fp4, EveryE8m0ScaleIsItsPowerOfTwoOrNan) {
  for (int scale = 0; scale < 256; ++scale) {
    const float power = scale == 255 ? std::nanf("") : std::ldexp(1.0F, scale - 127);
    const Bytes ones(16, 0x22);
    Bytes block(17, 0x22);
    block[0] = scale;
    const Floats expected(32, power);
    EXPECT_TRUE(has_values(tensor_of({1, 32}, "mxfp4", {block}), expected)) << scale;
    EXPECT_TRUE(has_values(tensor_of({1, 32}, "mxfp4-safetensors", {ones, {block[0]}}), expected));
    EXPECT_TRUE(
        has_values(tensor_of({1, 32}, "fp8g32-e8m0", {Bytes(32, 0x38), {block[0]}}), expected));
  }
}

TEST(Fp4, GgmlReadsTheNanOfAnNvfp4ScaleAsZero) {
  Bytes block(36, 0x22);
  std::memcpy(block.data(), Bytes{0x7F, 0x7E, 0x01, 0x00}.data(), 4);
  Floats expected;
  for (const float scale : {0.F, 448.F, 0x1p-9F, 0.F}) expected.insert(expected.end(), 16, scale);
  EXPECT_TRUE(has_values(tensor_of({1, 64}, "nvfp4", {block}), expected));
}

TEST(Elements, HaveTheirValues) {
  const auto has = [](const char* format, const Bytes& bytes, const Floats& values) {
    return has_values(tensor_of({1, std::ssize(values)}, format, {bytes}), values) << " " << format;
  };
  const float nan = std::nanf("");
  const float infinity = std::numeric_limits<float>::infinity();
  EXPECT_TRUE(has("f4", {0x21, 0x43, 0xF5}, {0.5, 1, 1.5, 2, 3, -6}));
  EXPECT_TRUE(has("i3", {0x88, 0xC6, 0xFA}, {0, 1, 2, 3, -4, -3, -2, -1}));
  EXPECT_TRUE(has("u3", {0x88, 0xC6, 0xFA}, {0, 1, 2, 3, 4, 5, 6, 7}));
  EXPECT_TRUE(has("i8", {0x80, 0xFF, 0x7F}, {-128, -1, 127}));
  EXPECT_TRUE(has("bool", {0, 1, 2}, {0, 1, 1}));
  EXPECT_TRUE(has("f6_e2m3", {0xDF, 0x0F}, {7.5, -7.5}));
  EXPECT_TRUE(has("f8_e4m3", {0x01, 0x7E, 0xFF}, {0x1p-9F, 448, nan}));
  EXPECT_TRUE(has("f8_e5m2", {0x01, 0x7B, 0xFC}, {0x1p-16F, 57344, -infinity}));
  EXPECT_TRUE(has("f8_e4m3fnuz", {0x01, 0x40, 0xFF, 0x80}, {0x1p-10F, 1, -240, nan}));
  EXPECT_TRUE(has("f8_e5m2fnuz", {0x01, 0x40, 0xFF, 0x80}, {0x1p-17F, 1, -57344, nan}));
  EXPECT_TRUE(has("i64", bytes_of<std::int64_t>({-5, 1LL << 40}), {-5, 0x1p40F}));
  EXPECT_TRUE(has("u16", bytes_of<std::uint16_t>({65535}), {65535}));
  EXPECT_TRUE(has("f64", bytes_of<double>({0.1}), {0.1F}));
  EXPECT_THAT(error_of([] { dequantize(empty({1}, "c64")); }), HasSubstr("complex"));
}

}  // namespace
}  // namespace subtile::test
