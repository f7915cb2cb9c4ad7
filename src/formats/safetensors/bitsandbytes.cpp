// bitsandbytes' NF4 and FP4. The matrix is one long row: blocks run on over the ends of rows, and
// even elements are in high nibbles.

#include <algorithm>
#include <array>
#include <numeric>

#include "base/arithmetic.hpp"
#include "base/fail.hpp"
#include "formats/bit_stream.hpp"
#include "formats/families.hpp"
#include "formats/random.hpp"
#include "formats/safetensors/array_codec.hpp"

namespace subtile {
namespace {

using Table = std::array<float, 16>;

enum Part { kCodes, kScales, kTable, kNestedScales, kNestedTable, kNestedOffset };
constexpr int kNestedTableSize = 256;
static_assert(BitsAndBytesLayout::kNestedBlock == StoredScales::Nested::kBlock);

/// Quantiles of the normal distribution, as bitsandbytes stores them.
constexpr Table kNf4{-1.0F,        -0.69619280F, -0.52507305F,  -0.39491749F,
                     -0.28444138F, -0.18477343F, -0.091050036F, 0.0F,
                     0.079580300F, 0.16093020F,  0.24611230F,   0.33791524F,
                     0.44070983F,  0.56261700F,  0.72295684F,   1.0F};
constexpr Table kFp4{0, 1 / 192.F,  2 / 3.F,  1,  1 / 3.F,  1 / 2.F,  1 / 6.F,  1 / 4.F,
                     0, -1 / 192.F, -2 / 3.F, -1, -1 / 3.F, -1 / 2.F, -1 / 6.F, -1 / 4.F};

class BitsAndBytesCodec final : public ArrayCodec {
 public:
  explicit BitsAndBytesCodec(const BitsAndBytesLayout& layout)
      : ArrayCodec({.name = name_of(layout),
                    .is_writable = layout.is_nf4 && !layout.is_nested,
                    .row_multiple = layout.block,
                    .range = {-largest_value(Scales::kF32, 1), largest_value(Scales::kF32, 1)}}),
        layout_(layout) {}

  const BitsAndBytesLayout& layout() const { return layout_; }

  std::vector<std::int64_t> part_bytes(std::int64_t rows, std::int64_t columns) const override {
    constexpr std::int64_t kFloat = sizeof(float);
    const std::int64_t codes = divide_up(rows * columns, 2);
    const std::int64_t blocks = divide_up(rows * columns, layout_.block);
    if (!layout_.is_nested) return {codes, blocks * kFloat, sizeof(Table)};
    return {codes,
            blocks,
            sizeof(Table),
            divide_up(blocks, layout_.kNestedBlock) * kFloat,
            kNestedTableSize * kFloat,
            kFloat};
  }

  void decode_row(const PackedMatrix& matrix, std::int64_t row,
                  std::span<float> values) const override {
    for (std::int64_t column = 0; column < matrix.columns; ++column) {
      const std::int64_t index = row * matrix.columns + column;
      const int code = read_field(matrix.parts[kCodes], (index ^ 1) * 4, 4);
      values[column] =
          load_at<float>(matrix.parts[kTable], code) * scale_of(matrix, index / layout_.block);
    }
  }

  StoredArrays arrays(const PackedMatrix& matrix) const override {
    const std::int64_t group = group_of(matrix.columns);
    StoredScales scales{.array = {matrix.parts[kScales], Scales::kF32},
                        .row_stride = matrix.columns / group,
                        .groups_sharing = layout_.block / group};
    if (layout_.is_nested) {
      scales.nested = {matrix.parts[kScales], matrix.parts[kNestedTable],
                       matrix.parts[kNestedScales], matrix.parts[kNestedOffset]};
    }
    const Fields codes{.bytes = matrix.parts[kCodes],
                       .bits = 4,
                       .line_bits = matrix.columns * 4,
                       .order = Fields::Order::kSwappedPairs};
    return {encoding(), group, {codes, scales}, matrix.parts[kTable]};
  }

  std::optional<StoredForm> form(const PackedMatrix& matrix, Fetch fetch) const override {
    if (!has_form(matrix.columns)) return std::nullopt;
    StoredArrays stored = arrays(matrix);
    stored.encoding.table = load_at<Table>(fetch(stored.table), 0);
    stored.encoding.group = static_cast<int>(stored.group);
    return StoredForm{lowered_in_order(stored.encoding, matrix), stored.places};
  }

  std::vector<int> side_parts(std::int64_t columns) const override {
    if (layout_.is_nested) return {kScales, kTable, kNestedScales, kNestedTable, kNestedOffset};
    return has_form(columns) ? std::vector<int>{kTable} : std::vector<int>{kScales, kTable};
  }

  void store(const Lowering& source, std::int64_t first_row, std::int64_t rows,
             const PackedMatrix& matrix) const override {
    if (has_form(matrix.columns)) return ArrayCodec::store(source, first_row, rows, matrix);
    // The rows were decoded to f32, so each value is looked for among the levels under its scale.
    const auto table = load_at<Table>(matrix.parts[kTable], 0);
    const std::vector<std::int64_t> places = lowered_places(source.matrix());
    LoweredRow lowered(source.matrix().encoding, source.matrix().columns);
    for (std::int64_t row = first_row; row < first_row + rows; ++row) {
      source.lower_row(row, lowered);
      for (std::int64_t column = 0; column < matrix.columns; ++column) {
        const std::int64_t index = row * matrix.columns + column;
        const float value = code_value(source.matrix().encoding, lowered, places[column]);
        const float scale = scale_of(matrix, index / layout_.block);
        const auto* level =
            std::ranges::find(table, value, [&](float each) { return each * scale; });
        write_field(matrix.parts[kCodes], (index ^ 1) * 4, 4, level - table.begin());
      }
    }
  }

  void randomize(const PackedMatrix& matrix, std::uint64_t seed) const override {
    Random random(seed);
    random.fill(matrix.parts[kCodes]);
    store_at(matrix.parts[kTable], 0, encoding().table);
    const auto fill_with_floats = [&](Part part, float reach, bool is_signed) {
      ScaleArray(matrix.parts[part], Scales::kF32).randomize(reach, is_signed, random.bits());
    };
    if (!layout_.is_nested) return fill_with_floats(kScales, 1, false);
    random.fill(matrix.parts[kScales]);
    fill_with_floats(kNestedScales, 4, false);
    fill_with_floats(kNestedTable, 1.5F, true);
    fill_with_floats(kNestedOffset, 1, false);
  }

  std::optional<Quantizer> quantizer(std::int64_t /*columns*/) const override {
    return Quantizer{.encoding = encoding(),
                     .group = layout_.block,
                     .search = {.trials = 4, .from = 0.92F, .to = 1.2F},
                     .has_positive_scales = true};
  }

  // Blocks run on over the ends of rows, so each is quantised as a row of its own.
  void encode(const RowBlock& block, const PackedMatrix& matrix) const override {
    const std::int64_t count = std::ssize(block.values);
    const std::int64_t first = block.first_row * matrix.columns;
    if (count % 2 != 0) matrix.parts[kCodes][(first + count) / 2] = {};
    ArrayCodec::encode(
        {first / layout_.block, divide_up(count, layout_.block), block.values, 0, block.weights},
        {divide_up(matrix.rows * matrix.columns, layout_.block), layout_.block, matrix.parts});
  }

 private:
  Encoding encoding() const {
    return {.values = Values::kTable,
            .bits = 4,
            .table = layout_.is_nf4 ? kNf4 : kFp4,
            .scales = Scales::kF32};
  }

  /// No block ends inside a run of this length, in any row.
  std::int64_t group_of(std::int64_t columns) const { return std::gcd(columns, layout_.block); }
  bool has_form(std::int64_t columns) const { return group_of(columns) % kSmallestGroup == 0; }

  float scale_of(const PackedMatrix& matrix, std::int64_t block) const {
    if (!layout_.is_nested) return load_at<float>(matrix.parts[kScales], block);
    const int code = load_at<std::uint8_t>(matrix.parts[kScales], block);
    return load_at<float>(matrix.parts[kNestedTable], code) *
               load_at<float>(matrix.parts[kNestedScales], block / layout_.kNestedBlock) +
           load_at<float>(matrix.parts[kNestedOffset], 0);
  }

  BitsAndBytesLayout layout_;
};

}  // namespace

std::shared_ptr<const Codec> make_codec(const BitsAndBytesLayout& layout) {
  constexpr std::int64_t kLargestBlock = 4096;
  if (layout.block <= 0 || layout.block > kLargestBlock || layout.block % kSmallestGroup != 0) {
    fail("a bitsandbytes block is a multiple of {} up to {}, not {}", kSmallestGroup, kLargestBlock,
         layout.block);
  }
  return std::make_shared<BitsAndBytesCodec>(layout);
}

const BitsAndBytesLayout* bitsandbytes_layout(const Codec& codec) {
  const auto* found = dynamic_cast<const BitsAndBytesCodec*>(&codec);
  return found != nullptr ? &found->layout() : nullptr;
}

}  // namespace subtile
