#include "formats/ggml/scaled.hpp"

#include <utility>

#include "base/fail.hpp"
#include "formats/bit_stream.hpp"
#include "formats/families.hpp"
#include "formats/random.hpp"

namespace subtile {
namespace {

class ScaledCodec final : public Codec {
 public:
  explicit ScaledCodec(CodecPointer base)
      : Codec({.name = base->traits().name + std::string(kScaledSuffix),
               .block_size = base->traits().block_size}),
        base_(std::move(base)) {}

  const CodecPointer& base() const { return base_; }

  std::vector<std::int64_t> part_bytes(std::int64_t rows, std::int64_t columns) const override {
    return {base_->part_bytes(rows, columns).front(), rows * std::int64_t{sizeof(float)}};
  }

  void decode_row(const PackedMatrix& matrix, std::int64_t row,
                  std::span<float> values) const override {
    base_->decode_row(unscaled(matrix), row, values);
    const auto scale = load_at<float>(matrix.parts[1], row);
    for (float& value : values) value *= scale;
  }

  std::unique_ptr<Lowering> lower(const PackedMatrix& matrix) const override {
    const std::shared_ptr<const Lowering> inner = base_->lower(unscaled(matrix));
    LoweredMatrix lowered = inner->matrix();
    lowered.encoding.has_factors = true;
    return make_lowering(std::move(lowered),
                         [inner, scales = matrix.parts[1]](std::int64_t row, LoweredRow& target) {
                           target.factor = 1;
                           inner->lower_row(row, target);
                           target.factor *= load_at<float>(scales, row);
                         });
  }

  void store(const Lowering& source, std::int64_t first_row, std::int64_t rows,
             const PackedMatrix& matrix) const override {
    const PackedMatrix codes = unscaled(matrix);
    const std::unique_ptr<Lowering> inner = base_->lower(codes);
    const Encoding& encoding = inner->matrix().encoding;
    // The type's own factor is a power of two, and the same in every row.
    LoweredRow blank(encoding, inner->matrix().columns);
    inner->lower_row(first_row, blank);

    LoweredMatrix lowered = source.matrix();
    lowered.encoding.has_factors = encoding.has_factors;
    const auto take_scale = [&](std::int64_t row, LoweredRow& target) {
      source.lower_row(row, target);
      store_at(matrix.parts[1], row, std::exchange(target.factor, blank.factor) / blank.factor);
    };
    base_->store(*make_lowering(std::move(lowered), take_scale), first_row, rows, codes);
  }

  void randomize(const PackedMatrix& matrix, std::uint64_t seed) const override {
    Random random(seed);
    base_->randomize(unscaled(matrix), random.bits());
    for (std::int64_t row = 0; row < matrix.rows; ++row)
      store_at(matrix.parts[1], row, random.peak());
  }

  void encode(const RowBlock& /*block*/, const PackedMatrix& /*matrix*/) const override {
    fail("{} can be read but not written", traits().name);
  }

 private:
  static PackedMatrix unscaled(const PackedMatrix& matrix) {
    return {matrix.rows, matrix.columns, {matrix.parts.front()}};
  }

  CodecPointer base_;
};

}  // namespace

CodecPointer make_scaled_codec(CodecPointer base) {
  const CodecTraits& traits = base->traits();
  if (!traits.ggml_type || !(traits.is_quantized || traits.real))
    fail("there is no format {}{}: only GGUF's weights are scaled", traits.name, kScaledSuffix);
  return std::make_shared<ScaledCodec>(std::move(base));
}

CodecPointer scaled_base(const Codec& codec) {
  const auto* scaled = dynamic_cast<const ScaledCodec*>(&codec);
  return scaled != nullptr ? scaled->base() : nullptr;
}

}  // namespace subtile
