// MXFP4 and NVFP4 as safetensors models hold them: scales apart, and even columns in low nibbles.

#include <algorithm>
#include <array>

#include "formats/bit_stream.hpp"
#include "formats/families.hpp"
#include "formats/quantize/fitting.hpp"
#include "formats/random.hpp"
#include "formats/scale_array.hpp"
#include "formats/stored_form.hpp"
#include "formats/tables.hpp"

namespace subtile {
namespace {

constexpr int kBits = 4;
constexpr int kMxfp4Group = 32;
constexpr int kNvfp4Group = 16;

/// What the one f32 of NVFP4 does to every scale. MXFP4 has none.
enum class TensorScale { kNone, kMultiplies, kDivides };

class Fp4Codec final : public DescribedCodec {
 public:
  Fp4Codec(std::string_view name, TensorScale tensor_scale)
      : DescribedCodec(
            {.name = std::string(name),
             .block_size = tensor_scale == TensorScale::kNone ? kMxfp4Group : kNvfp4Group,
             .is_writable = true,
             .range = {-kLargestMxfp4, kLargestMxfp4},
             .has_tensor_scale = tensor_scale != TensorScale::kNone}),
        tensor_scale_(tensor_scale) {}

  std::vector<std::int64_t> part_bytes(std::int64_t rows, std::int64_t columns) const override {
    std::vector<std::int64_t> sizes{rows * columns / 2, rows * columns / group()};
    if (is_nvfp4()) sizes.push_back(sizeof(float));
    return sizes;
  }

  void decode_row(const PackedMatrix& matrix, std::int64_t row,
                  std::span<float> values) const override {
    for (std::int64_t first = 0; first < matrix.columns; first += group()) {
      const std::int64_t start = row * matrix.columns + first;
      float scale = scales_of(matrix)[start / group()];
      if (is_nvfp4()) scale = under_tensor_scale(matrix.parts[2], scale);
      for (int i = 0; i < group(); ++i) {
        const int code = read_field(matrix.parts[0], (start + i) * kBits, kBits);
        values[first + i] = scale * float_e2m1_t::from_bits(code);
      }
    }
  }

  std::optional<StoredForm> form(const PackedMatrix& matrix, Fetch fetch) const override {
    return StoredForm{
        lowered_in_order(e2m1_encoding(group(), scale_type()), matrix),
        {.codes = {matrix.parts[0], kBits, matrix.columns * kBits},
         .scales = {scales_of(matrix), matrix.columns / group()},
         .factor =
             is_nvfp4() ? under_tensor_scale(fetch(matrix.parts[2]), kE2m1Factor) : kE2m1Factor}};
  }

  void randomize(const PackedMatrix& matrix, std::uint64_t seed) const override {
    Random random(seed);
    random.fill(matrix.parts[0]);
    const float tensor_scale = is_nvfp4() ? random.peak() / 1024 : 1;
    scales_of(matrix).randomize(E2m1Levels::kHighest * tensor_scale, false, random.bits());
    store_tensor_scale(matrix, tensor_scale);
  }

  void encode(const Band& band, const PackedMatrix& matrix) const override {
    // The largest group gets the largest E4M3, which leaves the most range for the others.
    const float ideal = band.largest / (E2m1Levels::kHighest * float_e4m3_t::max());
    const float tensor_scale = std::max(ideal, 0x1p-112F);
    if (band.first_row == 0) store_tensor_scale(matrix, tensor_scale);

    std::array<std::uint8_t, kMxfp4Group> codes;
    for (std::size_t first = 0; first < band.values.size(); first += group()) {
      const std::span values = band.values.subspan(first, group());
      const std::int64_t start = band.first_row * matrix.columns + first;
      store_at(matrix.parts[1], start / group(),
               is_nvfp4() ? fit_nvfp4(values, tensor_scale, codes.data()).bits()
                          : fit_mxfp4(values, codes.data()).bits());
      pack_fields(std::span(codes).first(group()), kBits, matrix.parts[0].subspan(start / 2));
    }
  }

 private:
  bool is_nvfp4() const { return tensor_scale_ != TensorScale::kNone; }
  int group() const { return is_nvfp4() ? kNvfp4Group : kMxfp4Group; }
  Scales scale_type() const { return is_nvfp4() ? Scales::kE4M3 : Scales::kE8M0; }
  ScaleArray scales_of(const PackedMatrix& matrix) const { return {matrix.parts[1], scale_type()}; }

  float under_tensor_scale(std::span<const std::byte> part, float scale) const {
    const auto stored = load_at<float>(part, 0);
    return tensor_scale_ == TensorScale::kDivides ? scale / stored : scale * stored;
  }

  void store_tensor_scale(const PackedMatrix& matrix, float multiplier) const {
    if (!is_nvfp4()) return;
    store_at(matrix.parts[2], 0,
             tensor_scale_ == TensorScale::kDivides ? 1 / multiplier : multiplier);
  }

  TensorScale tensor_scale_;
};

}  // namespace

std::vector<CodecPointer> fp4_codecs() {
  return {std::make_shared<Fp4Codec>(kMxfp4Safetensors, TensorScale::kNone),
          std::make_shared<Fp4Codec>(kNvfp4ModelOpt, TensorScale::kMultiplies),
          std::make_shared<Fp4Codec>(kNvfp4Compressed, TensorScale::kDivides)};
}

}  // namespace subtile
