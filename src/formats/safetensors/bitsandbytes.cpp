// bitsandbytes' NF4 and FP4. The matrix is one long row: blocks run on over the ends of rows, and
// even elements are in high nibbles.

#include <algorithm>
#include <array>
#include <numeric>

#include "base/arithmetic.hpp"
#include "base/fail.hpp"
#include "formats/bit_stream.hpp"
#include "formats/families.hpp"
#include "formats/nf4.hpp"
#include "formats/quantize/fitting.hpp"
#include "formats/random.hpp"
#include "formats/scale_array.hpp"
#include "formats/stored_form.hpp"

namespace subtile {
namespace {

using Table = std::array<float, 16>;

enum Part { kCodes, kScales, kTable, kNestedScales, kNestedTable, kNestedOffset };
constexpr int kNestedTableSize = 256;
static_assert(BitsAndBytesLayout::kNestedBlock == StoredScales::Nested::kBlock);

constexpr Table kFp4{0, 1 / 192.F,  2 / 3.F,  1,  1 / 3.F,  1 / 2.F,  1 / 6.F,  1 / 4.F,
                     0, -1 / 192.F, -2 / 3.F, -1, -1 / 3.F, -1 / 2.F, -1 / 6.F, -1 / 4.F};

class BitsAndBytesCodec final : public DescribedCodec {
 public:
  explicit BitsAndBytesCodec(const BitsAndBytesLayout& layout)
      : DescribedCodec(
            {.name = name_of(layout),
             .is_writable = layout.is_nf4 && !layout.is_nested,
             .band_rows = layout.block,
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

  std::optional<StoredForm> form(const PackedMatrix& matrix, Fetch fetch) const override {
    // No block ends inside a run of this length, in any row.
    const std::int64_t group = std::gcd(matrix.columns, layout_.block);
    if (group % kSmallestGroup != 0) return std::nullopt;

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
    const Encoding encoding{.values = Values::kTable,
                            .bits = 4,
                            .table = load_at<Table>(fetch(matrix.parts[kTable]), 0),
                            .group = static_cast<int>(group),
                            .scales = Scales::kF32};
    return StoredForm{lowered_in_order(encoding, matrix), {codes, scales}};
  }

  void randomize(const PackedMatrix& matrix, std::uint64_t seed) const override {
    Random random(seed);
    random.fill(matrix.parts[kCodes]);
    store_at(matrix.parts[kTable], 0, layout_.is_nf4 ? kNf4Levels : kFp4);
    const auto fill_with_floats = [&](Part part, float reach, bool is_signed) {
      ScaleArray(matrix.parts[part], Scales::kF32).randomize(reach, is_signed, random.bits());
    };
    if (!layout_.is_nested) return fill_with_floats(kScales, 1, false);
    random.fill(matrix.parts[kScales]);
    fill_with_floats(kNestedScales, 4, false);
    fill_with_floats(kNestedTable, 1.5F, true);
    fill_with_floats(kNestedOffset, 1, false);
  }

  void encode(const Band& band, const PackedMatrix& matrix) const override {
    static constexpr TableLevels levels(kNf4Levels);
    if (band.first_row == 0) store_at(matrix.parts[kTable], 0, kNf4Levels);
    std::vector<float> values(layout_.block);
    std::vector<std::uint8_t> codes(layout_.block);
    for (std::int64_t first = 0; first < std::ssize(band.values); first += layout_.block) {
      const std::int64_t count = std::min(layout_.block, std::ssize(band.values) - first);
      std::fill(std::copy_n(&band.values[first], count, values.begin()), values.end(), 0);
      // Positive, as an `absmax` is expected to be.
      const float scale = refine_scale(values, levels, largest_magnitude(values), kNf4Search);
      round_to_codes(values, levels, {scale}, codes.data());

      const std::int64_t start = band.first_row * matrix.columns + first;
      store_at(matrix.parts[kScales], start / layout_.block, scale);
      for (std::int64_t i = 0; i < count; i += 2) {
        store_at<std::uint8_t>(matrix.parts[kCodes], (start + i) / 2, codes[i] << 4 | codes[i + 1]);
      }
    }
  }

 private:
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
