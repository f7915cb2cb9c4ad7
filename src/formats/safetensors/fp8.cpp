// FP8 codes under a scale for each tile, row or tensor.

#include <algorithm>

#include <subtile/core/narrow_float.hpp>

#include "base/arithmetic.hpp"
#include "base/fail.hpp"
#include "formats/bit_stream.hpp"
#include "formats/families.hpp"
#include "formats/groups.hpp"
#include "formats/quantize/fitting.hpp"
#include "formats/random.hpp"
#include "formats/scale_array.hpp"

namespace subtile {
namespace {

class Fp8Codec : public DescribedCodec {
 public:
  Fp8Codec(const Fp8Layout& layout, float largest)
      : DescribedCodec({.name = name_of(layout),
                        .is_writable = true,
                        .band_rows = layout.group_rows,
                        .range = {-largest, largest},
                        .has_tensor_scale = layout.group == kWholeTensor}),
        layout_(layout) {}

  const Fp8Layout& layout() const { return layout_; }

  std::vector<std::int64_t> part_bytes(std::int64_t rows, std::int64_t columns) const override {
    const std::int64_t tiles = divide_up(rows, layout_.group_rows) * groups_of(columns).count;
    return {rows * columns, (layout_.group == kWholeTensor ? 1 : tiles) * bytes_of(layout_.scales)};
  }

  std::optional<StoredForm> form(const PackedMatrix& matrix, Fetch /*fetch*/) const override {
    const Groups groups = groups_of(matrix.columns);
    return grouped_form({.values = layout_.values, .scales = layout_.scales}, matrix, groups, {},
                        {.codes = {.bytes = matrix.parts[0], .line_bits = matrix.columns * 8},
                         .scales = {.array = scales_of(matrix),
                                    .row_stride = layout_.group == kWholeTensor ? 0 : groups.count,
                                    .rows_sharing = layout_.group_rows}});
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
  Fp8Layout layout_;
};

/// The members that depend on the codes' type.
template <class Number>
class Fp8CodecOf final : public Fp8Codec {
 public:
  explicit Fp8CodecOf(const Fp8Layout& layout)
      : Fp8Codec(layout, largest_value(layout.scales, kReach)) {}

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

  void encode(const Band& band, const PackedMatrix& matrix) const override {
    const ScaleArray scales = scales_of(matrix);
    const auto scale_for = [&](float largest) {
      // Never zero: other programs divide by it.
      return storable_scale(layout().scales, std::max(largest / kReach, 0x1p-126F));
    };
    if (layout().group == kWholeTensor) {
      if (band.first_row == 0) scales.write(0, scale_for(band.largest));
      return encode_run(band.values, scale_for(band.largest),
                        matrix.parts[0].subspan(band.first_row * matrix.columns));
    }

    const Groups groups = groups_of(matrix.columns);
    for (std::int64_t top = 0; top < band.rows; top += layout().group_rows) {
      const std::int64_t bottom = std::min(top + layout().group_rows, band.rows);
      for (std::int64_t group = 0; group < groups.count; ++group) {
        const std::int64_t left = group * groups.size;
        const auto run_of = [&](std::int64_t row) {
          return band.values.subspan(row * matrix.columns + left,
                                     std::min(groups.size, matrix.columns - left));
        };
        float largest = 0;
        for (std::int64_t row = top; row < bottom; ++row) {
          largest = std::max(largest, largest_magnitude(run_of(row)));
        }
        const float scale = scale_for(largest);
        scales.write(first_scale(matrix, band.first_row + top) + group, scale);
        for (std::int64_t row = top; row < bottom; ++row) {
          encode_run(run_of(row), scale,
                     matrix.parts[0].subspan((band.first_row + row) * matrix.columns + left));
        }
      }
    }
  }

 private:
  static constexpr float kReach = Number::max();

  static void encode_run(std::span<const float> values, float scale, std::span<std::byte> codes) {
    for (std::size_t i = 0; i < values.size(); ++i) {
      store_at(codes, i, Number(std::clamp(values[i] / scale, -kReach, kReach)));
    }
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
