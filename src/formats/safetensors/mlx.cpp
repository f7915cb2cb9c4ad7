#include "formats/safetensors/mlx.hpp"

#include "base/fail.hpp"
#include "formats/bit_stream.hpp"
#include "formats/families.hpp"
#include "formats/random.hpp"
#include "formats/scale_array.hpp"

namespace subtile {
namespace {

// Groups of this many codes fill whole words at every width.
constexpr int kGroupMultiple = 32;

class MlxCodec final : public Codec {
 public:
  explicit MlxCodec(const MlxLayout& layout)
      : Codec({.name = name_of(layout), .block_size = layout.group}), layout_(layout) {}

  std::vector<std::int64_t> part_bytes(std::int64_t rows, std::int64_t columns) const override {
    const std::int64_t scale_bytes = rows * (columns / layout_.group) * bytes_of(layout_.scales);
    return {rows * row_bytes(columns), scale_bytes, scale_bytes};
  }

  void decode_row(const PackedMatrix& matrix, std::int64_t row,
                  std::span<float> values) const override {
    for (std::int64_t first = 0; first < matrix.columns; first += layout_.group) {
      const std::int64_t start = row * matrix.columns + first;
      const float scale = scales_of(matrix)[start / layout_.group];
      const float bias = biases_of(matrix)[start / layout_.group];
      for (int i = 0; i < layout_.group; ++i) {
        const int code = read_field(matrix.parts[0], (start + i) * layout_.bits, layout_.bits);
        values[first + i] = scale * code + bias;
      }
    }
  }

  std::unique_ptr<Lowering> lower(const PackedMatrix& matrix) const override {
    const auto lower_row = [codes = matrix.parts[0], scales = scales_of(matrix),
                            biases = biases_of(matrix), columns = matrix.columns,
                            layout = layout_](std::int64_t row, LoweredRow& target) {
      const std::int64_t groups = columns / layout.group;
      unpack_fields(codes, row * columns * layout.bits, layout.bits,
                    std::span(target.codes).first(columns));
      scales.read(row * groups, 1, std::span(target.scales).first(groups));
      for (std::int64_t group = 0; group < groups; ++group)
        target.offsets[group] = -biases[row * groups + group];
    };
    return make_lowering(lowered_in_order(encoding(), matrix), lower_row);
  }

  void store(const Lowering& source, std::int64_t first_row, std::int64_t rows,
             const PackedMatrix& matrix) const override {
    if (source.matrix().encoding != encoding() || !source.matrix().column_sources.empty())
      fail_to_store(*this);
    const std::int64_t groups = matrix.columns / layout_.group;
    const std::int64_t bytes = row_bytes(matrix.columns);
    LoweredRow lowered(encoding(), matrix.columns);
    for (std::int64_t row = first_row; row < first_row + rows; ++row) {
      source.lower_row(row, lowered);
      pack_fields(lowered.codes, layout_.bits, matrix.parts[0].subspan(row * bytes, bytes));
      for (std::int64_t group = 0; group < groups; ++group) {
        scales_of(matrix).write(row * groups + group, lowered.scales[group]);
        biases_of(matrix).write(row * groups + group, -lowered.offsets[group]);
      }
    }
  }

  void randomize(const PackedMatrix& matrix, std::uint64_t seed) const override {
    Random random(seed);
    random.fill(matrix.parts[0]);
    scales_of(matrix).randomize(1 << layout_.bits, /*is_signed=*/true, random.bits());
    biases_of(matrix).randomize(2, /*is_signed=*/true, random.bits());
  }

  void encode(const RowBlock& /*block*/, const PackedMatrix& /*matrix*/) const override {
    fail("{} can be read but not written", traits().name);
  }

 private:
  Encoding encoding() const {
    return {.bits = layout_.bits,
            .group = layout_.group,
            .scales = layout_.scales,
            .offsets = Offsets::kMinimums};
  }

  std::int64_t row_bytes(std::int64_t columns) const { return columns / 8 * layout_.bits; }
  ScaleArray scales_of(const PackedMatrix& matrix) const {
    return {matrix.parts[1], layout_.scales};
  }
  ScaleArray biases_of(const PackedMatrix& matrix) const {
    return {matrix.parts[2], layout_.scales};
  }

  MlxLayout layout_;
};

}  // namespace

std::shared_ptr<const Codec> make_codec(const MlxLayout& layout) {
  const auto require = [&](bool condition, std::string_view rule) {
    if (!condition) fail("there is no format {}: {}", name_of(layout), rule);
  };
  require(layout.bits >= 1 && layout.bits <= 8, "codes have 1 to 8 bits");
  require(layout.group > 0 && layout.group % kGroupMultiple == 0,
          "a group is a multiple of 32 columns");
  require(layout.scales != Scales::kE8M0, "scales are f16, bf16 or f32");
  return std::make_shared<MlxCodec>(layout);
}

}  // namespace subtile
