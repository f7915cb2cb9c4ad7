// MXFP4 and NVFP4 as safetensors models hold them: scales apart, and even columns in low nibbles.

#include "formats/bit_stream.hpp"
#include "formats/families.hpp"
#include "formats/random.hpp"
#include "formats/safetensors/array_codec.hpp"
#include "formats/tables.hpp"

namespace subtile {
namespace {

constexpr int kBits = 4;
constexpr int kMxfp4Group = 32;
constexpr int kNvfp4Group = 16;

/// What the one f32 of NVFP4 does to every scale. MXFP4 has none.
enum class TensorScale { kNone, kMultiplies, kDivides };

class Fp4Codec final : public ArrayCodec {
 public:
  Fp4Codec(std::string_view name, TensorScale tensor_scale)
      : ArrayCodec({.name = std::string(name),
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

  StoredArrays arrays(const PackedMatrix& matrix) const override {
    return {.encoding = e2m1_encoding(group(), scale_type()),
            .group = group(),
            .places = {.codes = {matrix.parts[0], kBits, matrix.columns * kBits},
                       .scales = {scales_of(matrix), matrix.columns / group()}},
            .tensor_scale = is_nvfp4() ? matrix.parts[2] : std::span<std::byte>(),
            .does_tensor_scale_divide = tensor_scale_ == TensorScale::kDivides};
  }

  std::optional<StoredForm> form(const PackedMatrix& matrix, Fetch fetch) const override {
    StoredArrays stored = arrays(matrix);
    stored.places.factor =
        is_nvfp4() ? under_tensor_scale(fetch(stored.tensor_scale), kE2m1Factor) : kE2m1Factor;
    return StoredForm{lowered_in_order(stored.encoding, matrix), stored.places};
  }

  std::vector<int> side_parts(std::int64_t /*columns*/) const override {
    return is_nvfp4() ? std::vector{2} : std::vector<int>();
  }

  void randomize(const PackedMatrix& matrix, std::uint64_t seed) const override {
    Random random(seed);
    random.fill(matrix.parts[0]);
    const float tensor_scale = is_nvfp4() ? random.peak() / 1024 : 1;
    scales_of(matrix).randomize(E2m1Levels::kHighest * tensor_scale, false, random.bits());
    arrays(matrix).write_tensor_scale(tensor_scale);
  }

  std::optional<Quantizer> quantizer(std::int64_t /*columns*/) const override {
    return Quantizer{.encoding = e2m1_encoding(group(), scale_type()),
                     .search = is_nvfp4() ? kNvfp4Search : kMxfp4Search,
                     .has_tensor_scale = is_nvfp4()};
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

  TensorScale tensor_scale_;
};

}  // namespace

std::vector<CodecPointer> fp4_codecs() {
  return {std::make_shared<Fp4Codec>(kMxfp4Safetensors, TensorScale::kNone),
          std::make_shared<Fp4Codec>(kNvfp4ModelOpt, TensorScale::kMultiplies),
          std::make_shared<Fp4Codec>(kNvfp4Compressed, TensorScale::kDivides)};
}

}  // namespace subtile
