// The layouts with several parts, packed here bit by bit from their descriptions.

#include <functional>

#include <subtile/core/narrow_float.hpp>
#include <subtile/matmul.hpp>
#include <subtile/weights.hpp>

#include "base/arithmetic.hpp"
#include "formats/random.hpp"
#include "formats/safetensors/layouts.hpp"
#include "formats/support.hpp"

namespace subtile::test {
namespace {

using Words = std::vector<std::uint32_t>;
using Entry = std::function<int(int row, int column)>;

Bytes halves(const Floats& values) {
  return bytes_of(std::vector<half_t>(values.begin(), values.end()));
}

Bytes words(std::size_t count, std::uint32_t word) { return bytes_of(Words(count, word)); }

/// A matrix of fields, packed along its rows. `in_word` is zero where fields cross words.
std::vector<Words> pack_rows(int rows, int columns, int bits, int in_word, const Entry& entry) {
  std::vector<Words> packed(rows);
  for (int row = 0; row < rows; ++row) {
    for (int column = 0; column < columns; ++column) {
      const int first =
          in_word > 0 ? column / in_word * 32 + column % in_word * bits : column * bits;
      packed[row].resize(divide_up(first + bits, 32));
      for (int bit = 0; bit < bits; ++bit) {
        const std::uint32_t is_set = entry(row, column) >> bit & 1;
        packed[row][(first + bit) / 32] |= is_set << (first + bit) % 32;
      }
    }
  }
  return packed;
}

Bytes flat(const std::vector<Words>& matrix, bool is_transposed) {
  const std::size_t width = matrix[0].size();
  Words all(matrix.size() * width);
  for (std::size_t i = 0; i < all.size(); ++i) {
    all[i] =
        is_transposed ? matrix[i % matrix.size()][i / matrix.size()] : matrix[i / width][i % width];
  }
  return bytes_of(all);
}

/// Random codes and quantisation parameters of a matrix, before any packing. A quarter of the
/// fields are at an end.
struct Unpacked {
  static constexpr int kRows = 40;
  static constexpr int kColumns = 100;
  static constexpr int kGroup = 32;
  static constexpr int kGroups = 4;

  int bits;
  bool is_scattered;

  int draw(int row, int index, int salt) const {
    const std::uint64_t drawn = Random((row * kColumns + index) * 2 + salt).bits();
    const int largest = (1 << bits) - 1;
    return static_cast<int>(drawn % 4 == 0 ? (drawn >> 8) % 2 * largest : drawn >> 8 & largest);
  }
  int code(int row, int column) const { return draw(row, column, 0); }
  int zero_point(int row, int group) const { return draw(row, group, 1); }
  static float scale(int row, int group) { return (row * kGroups + group - 70) / 64.F; }
  /// Scattered groups are uneven: one is empty, and one has half of all columns.
  int group_of(int column) const {
    return is_scattered ? std::max(column * 7 % 4, 1) : column / kGroup;
  }

  Floats values() const {
    Floats all;
    for (int i = 0; i < kRows * kColumns; ++i) {
      const int row = i / kColumns;
      const int group = group_of(i % kColumns);
      all.push_back(scale(row, group) * (code(row, i % kColumns) - zero_point(row, group)));
    }
    return all;
  }

  std::vector<Words> pack_zero_points(Packing packing, int in_word) const {
    const int less = packing == Packing::kGptqV1 && bits == 3 ? 1 : 0;
    std::vector<Words> packed = pack_rows(kGroups, kRows, bits, in_word, [&](int group, int place) {
      return zero_point(row_at(packing, place), group) - less;
    });
    if (packing == Packing::kGptqV1 && bits != 3) {
      const std::uint32_t ones = bits == 2 ? 0x55555555 : (bits == 4 ? 0x11111111 : 0x01010101);
      for (Words& group : packed) {
        for (std::uint32_t& word : group) word -= ones;
      }
    }
    return packed;
  }

  static int row_at(Packing packing, int place) {
    constexpr int kAwqOrder[] = {0, 2, 4, 6, 1, 3, 5, 7};
    return packing == Packing::kAwq ? place / 8 * 8 + kAwqOrder[place % 8] : place;
  }

  Tensor pack(Packing packing) const {
    const bool by_rows = packing == Packing::kRows || packing == Packing::kPaddedRows;
    const int in_word = packing == Packing::kPaddedRows ? 32 / bits : 0;
    const Entry by_row = [&](int row, int column) { return code(row, column); };
    const Entry by_column = [&](int column, int place) {
      return code(row_at(packing, place), column);
    };
    Floats scales;
    for (int i = 0; i < kRows * kGroups; ++i) {
      scales.push_back(by_rows ? scale(i / kGroups, i % kGroups) : scale(i % kRows, i / kRows));
    }
    std::vector<Bytes> parts{
        packing == Packing::kAwq
            ? flat(pack_rows(kColumns, kRows, bits, 0, by_column), false)
            : flat(pack_rows(kRows, kColumns, bits, in_word, by_row), !by_rows),
        halves(scales), flat(pack_zero_points(packing, in_word), by_rows)};
    if (is_scattered) {
      Words indices(kColumns);
      for (int column = 0; column < kColumns; ++column) indices[column] = group_of(column);
      parts.push_back(bytes_of(indices));
    }
    const IntegerLayout layout{packing, bits, kGroup, Scales::kF16, true, is_scattered};
    return tensor_of({kRows, kColumns}, Format(make_codec(layout)), parts);
  }
};

Format exact_format(const Tensor& tensor) {
  return Format(make_codec(
      exact_row_layout(*integer_layout(tensor.format().codec()), packed_matrix(tensor))));
}

/// The first output of `x · Wᵀ` on every device.
void expect_product(const Tensor& weights, const Floats& x, float expected) {
  const Tensor input = quantize(dense({1, std::ssize(x)}, x), "f16");
  for (const Device device : devices()) {
    const Tensor y = empty({1, weights.shape()[0]}, "f32", device);
    matmul(to(input, device), prepare(weights, device), y);
    EXPECT_EQ(values_of(to(y, Device()))[0], expected) << device.name();
  }
}

TEST(Integers, EveryPackingAndWidthHasItsValuesAndRepacksExactly) {
  const auto check = [](Packing packing, int bits) {
    for (const bool is_scattered : {false, true}) {
      const Unpacked unpacked{bits, is_scattered};
      const Tensor tensor = unpacked.pack(packing);
      SCOPED_TRACE(tensor.format().name());
      EXPECT_TRUE(has_values(tensor, unpacked.values()));
      EXPECT_EQ(parts_of(quantize(tensor, exact_format(tensor))),
                parts_of(unpacked.pack(Packing::kRows)));
      const Tensor padded = unpacked.pack(Packing::kPaddedRows);
      EXPECT_EQ(parts_of(quantize(tensor, padded.format())), parts_of(padded));
    }
  };
  for (int bits = 1; bits <= 8; ++bits) check(Packing::kRows, bits);
  for (const int bits : {3, 5, 6, 7}) check(Packing::kPaddedRows, bits);
  for (const int bits : {2, 3, 4, 8}) check(Packing::kGptqV1, bits);
  for (const int bits : {2, 3, 4, 8}) check(Packing::kGptqV2, bits);
  check(Packing::kAwq, 4);
}

TEST(Integers, RepackingKeepsTheValuesOfEveryVariant) {
  for (const Format& format : all_formats()) {
    if (integer_layout(format.codec()) == nullptr) continue;
    const Tensor tensor = random({70, 1000}, format);  // More than one band.
    EXPECT_TRUE(are_equal(values_of(quantize(tensor, exact_format(tensor))), values_of(tensor)))
        << format.name();
  }
}

Tensor gptq(const char* format, std::uint32_t codes, std::uint32_t zero_points) {
  return tensor_of({8, 8}, format,
                   {words(8, codes), halves(Floats(8, 0.5)), words(1, zero_points), words(8, 0)});
}

TEST(Gptq, VersionOneStoresZeroPointsLessOne) {
  EXPECT_TRUE(has_values(gptq("gptq4-gidx", 0x99999999, 0x77777777), Floats(64, 0.5)));
  EXPECT_TRUE(has_values(gptq("gptq4-v2-gidx", 0x99999999, 0x77777777), Floats(64, 1)));
}

TEST(Gptq, AStoredFifteenWrapsToZeroAndCarries) {
  Floats expected(64, -2.5);
  std::fill_n(expected.begin(), 8, 1.5);
  EXPECT_TRUE(has_values(gptq("gptq4-gidx", 0x33333333, 0x7777776F), expected));
}

TEST(Gptq, RepacksWithoutWhatSaysNothing) {
  EXPECT_EQ(exact_format(gptq("gptq4-gidx", 0, 0x77777777)).name(), "int4");
  EXPECT_EQ(exact_format(gptq("gptq4-gidx", 0, 0x87777777)).name(), "uint4");
}

TEST(Integers, ActOrderSurvivesRepackingAndPreparing) {
  Words indices;
  Floats x;
  for (int k = 0; k < 64; ++k) {
    indices.push_back(k % 2);
    x.push_back(k + 1);
  }
  Floats scales(16, 10);
  std::fill_n(scales.begin(), 8, 1);
  std::vector<Bytes> parts{words(64, 0x99999999), halves(scales), words(2, 0x77777777),
                           bytes_of(indices)};
  const Tensor tensor = tensor_of({8, 64}, "gptq4g32-gidx", parts);
  expect_product(tensor, x, 11584);
  expect_product(quantize(tensor, exact_format(tensor)), x, 11584);

  for (const std::uint32_t index : {2U, ~0U}) {
    indices[5] = index;
    parts.back() = bytes_of(indices);
    const Tensor broken = tensor_of({8, 64}, "gptq4g32-gidx", parts);
    EXPECT_THAT(error_of([&] { dequantize(broken); }), testing::HasSubstr("g_idx[5]"));
    EXPECT_THAT(error_of([&] { prepare(broken); }), testing::HasSubstr("g_idx[5]"));
  }
}

TEST(Integers, ScalesMayBeNegative) {
  expect_product(tensor_of({1, 128}, "int4g32", {words(16, 0xBBBBBBBB), halves(Floats(4, -0.5))}),
                 Floats(128, 1), -192);
}

TEST(Minimums, DoNotOverflowWhereTheResultFits) {
  Bytes block = halves({0x1p-7F, 0x1p-6F});
  block.resize(20, 0x22);
  expect_product(tensor_of({1, 32}, "q4_1", {block}), Floats(32, 4096), 4096);
}

TEST(Integers, ThreeBitCodesCrossWords) {
  Floats expected(32, -4);
  expected[10] = expected[21] = 1;
  const Bytes codes = bytes_of<std::uint32_t>({0x40000000, 0x80000001, 0x00000002});
  EXPECT_TRUE(has_values(tensor_of({1, 32}, "int3", {codes, halves({1})}), expected));
}

TEST(Integers, TheTwoLayoutsOfThreeBitsAreToldApartBySize) {
  EXPECT_EQ(part_bytes({1, 128}, "int3")[0], 12 * 4);
  EXPECT_EQ(part_bytes({1, 128}, "int3-padded")[0], 13 * 4);
  EXPECT_THROW(tensor_of({1, 128}, "int3", {words(13, 0), halves({1})}), Error);
}

TEST(Integers, BytesAndWholeTensorsHaveSignedZeroPoints) {
  EXPECT_TRUE(has_values(
      tensor_of({2, 2}, "uint8-bytes", {{0x80, 0x7F, 0, 1}, halves({1, 2}), {0x7F, 0xFF}}),
      {-255, 0, 2, 4}));
  const auto with_zero_point = [](std::uint8_t stored) {
    return tensor_of({1, 2}, "uint4-tensor", {words(1, 0xF0), halves({2}), {stored}});
  };
  EXPECT_TRUE(has_values(with_zero_point(0xF8), {0, 30}));
  EXPECT_THAT(error_of([&] { dequantize(with_zero_point(8)); }), testing::HasSubstr("4 bits"));
}

TEST(Fp4, Nvfp4IsMultipliedOrDividedByItsTensorScale) {
  const std::vector<Bytes> parts{Bytes(8, 0xF1), {0x40}, bytes_of<float>({4})};
  Floats multiplied;
  Floats divided;
  for (int pair = 0; pair < 8; ++pair) {
    multiplied.insert(multiplied.end(), {4, -48});
    divided.insert(divided.end(), {0.25, -3});
  }
  EXPECT_TRUE(has_values(tensor_of({1, 16}, kNvfp4ModelOpt, parts), multiplied));
  EXPECT_TRUE(has_values(tensor_of({1, 16}, kNvfp4Compressed, parts), divided));
}

TEST(Fp8, TilesAtTheEdgesAreShort) {
  EXPECT_TRUE(
      has_values(tensor_of({3, 3}, "fp8g2x2", {Bytes(9, 0x38), bytes_of<float>({1, 2, 3, 4})}),
                 {1, 1, 2, 1, 1, 2, 3, 3, 4}));
}

TEST(BitsAndBytes, BlocksRunOnOverRowsAndUseTheStoredTables) {
  Floats table(16);
  table[1] = 3;
  table[2] = 5;
  Floats nested_table(256);
  nested_table[7] = 1;
  nested_table[9] = 2;
  const std::vector<Bytes> parts{Bytes(48, 0x12),        {7, 9},
                                 bytes_of(table),        bytes_of<float>({4}),
                                 bytes_of(nested_table), bytes_of<float>({0.5})};
  Floats expected;
  for (int i = 0; i < 96; ++i) expected.push_back((i % 2 == 0 ? 3 : 5) * (i < 64 ? 4.5F : 8.5F));
  for (const std::int64_t columns : {3, 32, 48, 96}) {
    EXPECT_TRUE(has_values(tensor_of({96 / columns, columns}, "nf4-nested", parts), expected));
  }
}

}  // namespace
}  // namespace subtile::test
