// FP8 codes under a scale for each tile, row or tensor.

#include <algorithm>

#include <subtile/core/narrow_float.hpp>

#include "base/arithmetic.hpp"
#include "base/fail.hpp"
#include "formats/bit_stream.hpp"
#include "formats/families.hpp"
#include "formats/groups.hpp"
#include "formats/random.hpp"
#include "formats/safetensors/array_codec.hpp"

namespace subtile {
namespace {

class Fp8Codec : public ArrayCodec {
 public:
  Fp8Codec(const Fp8Layout& layout, float largest)
      : ArrayCodec({.name = name_of(layout),
                    .is_writable = true,
                    .row_multiple = layout.group_rows,
                    .range = {-largest, largest},
                    .has_tensor_scale = layout.group == kWholeTensor}),
        layout_(layout) {}

  const Fp8Layout& layout() const { return layout_; }

  std::vector<std::int64_t> part_bytes(std::int64_t rows, std::int64_t columns) const override {
    const std::int64_t tiles = divide_up(rows, layout_.group_rows) * groups_of(columns).count;
    return {rows * columns, (layout_.group == kWholeTensor ? 1 : tiles) * bytes_of(layout_.scales)};
  }

  StoredArrays arrays(const PackedMatrix& matrix) const override {
    const Groups groups = groups_of(matrix.columns);
    const bool has_one_scale = layout_.group == kWholeTensor;
    return {.encoding = encoding(),
            .group = groups.size,
            .places = {.codes = {.bytes = matrix.parts[0], .line_bits = matrix.columns * 8},
                       .scales = {.array = scales_of(matrix),
                                  .row_stride = has_one_scale ? 0 : groups.count,
                                  .group_stride = has_one_scale ? 0 : 1,
                                  .rows_sharing = layout_.group_rows}}};
  }

  std::optional<StoredForm> form(const PackedMatrix& matrix, Fetch /*fetch*/) const override {
    return grouped_form(encoding(), matrix, groups_of(matrix.columns), {}, arrays(matrix).places);
  }

  std::optional<Quantizer> quantizer(std::int64_t columns) const override {
    return Quantizer{.encoding = encoding(),
                     .group = round_up(groups_of(columns).size, kSmallestGroup)};
  }

 protected:
  Groups groups_of(std::int64_t columns) const { return {layout_.group, columns}; }
  ScaleArray scales_of(const PackedMatrix& matrix) const {
    return {matrix.parts[1], layout_.scales};
  }

  std::int64_t first_scale(const PackedMatrix& matrix, std::int64_t row) const {
    if (layout_.group == kWholeTensor) return 0;
    return row / layout_.group_rows * groups_of(matrix.columns).count;
  }

 private:
  Encoding encoding() const { return {.values = layout_.values, .scales = layout_.scales}; }

  Fp8Layout layout_;
};

/// The members that depend on the codes' type.
template <class Number>
class Fp8CodecOf final : public Fp8Codec {
 public:
  explicit Fp8CodecOf(const Fp8Layout& layout)
      : Fp8Codec(layout, largest_value(layout.scales, Number::max())) {}

  void decode_row(const PackedMatrix& matrix, std::int64_t row,
                  std::span<float> values) const override {
    const std::int64_t size = groups_of(matrix.columns).size;
    for (std::int64_t first = 0; first < matrix.columns; first += size) {
      const float scale = scales_of(matrix)[first_scale(matrix, row) + first / size];
      for (std::int64_t i = first; i < std::min(first + size, matrix.columns); ++i) {
        values[i] = scale * load_at<Number>(matrix.parts[0], row * matrix.columns + i);
      }
    }
  }

  void randomize(const PackedMatrix& matrix, std::uint64_t seed) const override {
    // Codes up to 240 in E4M3 and 224 in E5M2: as large as real ones, and never NaN.
    constexpr float kLargestCode = 256;
    constexpr int kCodes = Number(kLargestCode).bits();
    Random random(seed);
    random.fill(matrix.parts[0]);
    for (std::byte& code : matrix.parts[0]) {
      const int drawn = static_cast<int>(code);
      code = static_cast<std::byte>((drawn & 0x80) | (drawn & 0x7F) * kCodes / 0x80);
    }
    scales_of(matrix).randomize(kLargestCode, /*is_signed=*/false, random.bits());
  }
};

}  // namespace

std::shared_ptr<const Codec> make_codec(const Fp8Layout& layout) {
  constexpr std::int64_t kLargestSide = std::numeric_limits<int>::max();
  if (layout.group < kWholeTensor || layout.group > kLargestSide || layout.group_rows < 1 ||
      layout.group_rows > (layout.group > 0 ? kLargestSide : 1)) {
    fail("FP8 cannot have a scale for {} rows of {} columns", layout.group_rows, layout.group);
  }
  if (layout.scales != Scales::kF16 && layout.scales != Scales::kBF16 &&
      layout.scales != Scales::kF32 && layout.scales != Scales::kE8M0) {
    fail("the scales of FP8 are f16, bf16, f32 or E8M0");
  }
  if (layout.values == Values::kE4M3) return std::make_shared<Fp8CodecOf<float_e4m3_t>>(layout);
  if (layout.values == Values::kE5M2) return std::make_shared<Fp8CodecOf<float_e5m2_t>>(layout);
  fail("the codes of FP8 are E4M3 or E5M2");
}

const Fp8Layout* fp8_layout(const Codec& codec) {
  const auto* fp8 = dynamic_cast<const Fp8Codec*>(&codec);
  return fp8 != nullptr ? &fp8->layout() : nullptr;
}

}  // namespace subtile
