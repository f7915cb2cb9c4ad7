// Integer codes in groups: compressed-tensors, GPTQ and AWQ.

#include <algorithm>
#include <utility>

#include "base/arithmetic.hpp"
#include "base/fail.hpp"
#include "formats/families.hpp"
#include "formats/random.hpp"
#include "formats/safetensors/array_codec.hpp"
#include "formats/safetensors/integer_matrix.hpp"

namespace subtile {
namespace {

CodecTraits traits_of(const IntegerLayout& layout) {
  const float reach = (1 << (layout.bits - 1)) - (layout.has_zero_points ? 0.5F : 0);
  const float largest = largest_value(layout.scales, reach);
  const bool shares_words = layout.has_zero_points && layout.packing != Packing::kBytes;
  return {.name = name_of(layout),
          .is_writable = is_writable(layout),
          .is_row_major = !is_transposed(layout.packing),
          .row_multiple = shares_words ? fields_in_whole_words(layout) : 1,
          .range = {-largest, largest}};
}

class IntegerCodec final : public ArrayCodec {
 public:
  explicit IntegerCodec(const IntegerLayout& layout)
      : ArrayCodec(traits_of(layout)), layout_(layout) {}

  const IntegerLayout& layout() const { return layout_; }

  std::vector<std::int64_t> part_bytes(std::int64_t rows, std::int64_t columns) const override {
    return subtile::part_bytes(layout_, rows, columns);
  }

  void decode_row(const PackedMatrix& matrix, std::int64_t row,
                  std::span<float> values) const override {
    const IntegerMatrix stored(layout_, matrix);
    std::vector<GroupParameters> groups(stored.groups().count);
    for (std::int64_t group = 0; group < std::ssize(groups); ++group) {
      groups[group] = {stored.scale(row, group), static_cast<float>(stored.zero_point(row, group))};
    }
    for (std::int64_t column = 0; column < matrix.columns; ++column) {
      const auto [scale, zero_point] = groups[stored.group_of(column)];
      values[column] = scale * (stored.code(row, column) - zero_point);
    }
  }

  StoredArrays arrays(const PackedMatrix& matrix) const override {
    const IntegerMatrix stored(layout_, matrix);
    return {.encoding = encoding(),
            .group = stored.groups().size,
            .places = stored.places(),
            .has_group_indices = layout_.has_group_indices};
  }

  std::optional<StoredForm> form(const PackedMatrix& matrix, Fetch fetch) const override {
    // Group indices, and the zero point of a whole tensor, are checked as they are read.
    std::vector<std::byte> zero_point;
    std::vector<std::byte> indices;
    PackedMatrix fetched = matrix;
    if (has_one_zero_point()) fetched.parts[2] = zero_point = fetch(matrix.parts[2]);
    if (layout_.has_group_indices) fetched.parts.back() = indices = fetch(matrix.parts.back());
    const IntegerMatrix checked(layout_, fetched);
    if (has_one_zero_point()) checked.zero_point(0, 0);
    return grouped_form(encoding(), matrix, checked.groups(), checked.group_indices(),
                        arrays(matrix).places);
  }

  std::vector<int> side_parts(std::int64_t /*columns*/) const override {
    std::vector<int> parts;
    if (has_one_zero_point()) parts.push_back(2);
    if (layout_.has_group_indices) parts.push_back(layout_.has_zero_points ? 3 : 2);
    return parts;
  }

  void randomize(const PackedMatrix& matrix, std::uint64_t seed) const override {
    const IntegerMatrix stored(layout_, matrix);
    Random random(seed);
    random.fill(matrix.parts[0]);
    stored.scales().randomize(1 << (layout_.bits - 1), /*is_signed=*/true, random.bits());
    if (layout_.has_zero_points) {
      random.fill(matrix.parts[2]);
      // A whole tensor's zero point has a byte to itself. −1 fits every width.
      if (layout_.group == kWholeTensor) matrix.parts[2][0] = std::byte{0xFF};
    }
    if (layout_.has_group_indices) {
      std::vector<std::int32_t> indices(matrix.columns);
      for (std::int64_t column = 0; column < matrix.columns; ++column) {
        indices[column] = static_cast<std::int32_t>(column / stored.groups().size);
        std::swap(indices[column], indices[random.bits() % (column + 1)]);
      }
      stored.write_group_indices(indices);
    }
  }

  std::optional<Quantizer> quantizer(std::int64_t columns) const override {
    const std::int64_t size = Groups(layout_.group, columns).size;
    return Quantizer{.encoding = encoding(),
                     .group = round_up(size, kSmallestGroup),
                     .search = integer_search(layout_.bits, size)};
  }

  void encode(const RowBlock& block, const PackedMatrix& matrix) const override {
    const IntegerMatrix stored(layout_, matrix);
    stored.clear_rows(block.first_row, block.rows);
    ArrayCodec::encode(block, matrix);
    if (block.first_row == 0) stored.write_group_indices({});
  }

 private:
  Encoding encoding() const {
    return {.bits = layout_.bits,
            .zero = layout_.has_zero_points ? 0 : 1 << (layout_.bits - 1),
            .scales = layout_.scales,
            .offsets = layout_.has_zero_points ? Offsets::kZeroPoints : Offsets::kNone};
  }

  bool has_one_zero_point() const {
    return layout_.has_zero_points && layout_.group == kWholeTensor;
  }

  IntegerLayout layout_;
};

void check(const IntegerLayout& layout) {
  const auto require = [&](bool condition, std::string_view rule) {
    if (!condition) fail("there is no format {}: {}", name_of(layout), rule);
  };
  const int bits = layout.bits;
  require(bits >= 1 && bits <= 8, "codes have 1 to 8 bits");
  require(layout.group >= kWholeTensor && layout.group <= std::numeric_limits<int>::max(),
          "a group has 1 to 2^31 - 1 columns");
  require(layout.scales == Scales::kF16 || layout.scales == Scales::kBF16 ||
              layout.scales == Scales::kF32,
          "scales are f16, bf16 or f32");
  const bool is_awq = layout.packing == Packing::kAwq;
  require(!is_gptq(layout.packing) || bits == 2 || bits == 3 || bits == 4 || bits == 8,
          "GPTQ has 2, 3, 4 or 8 bits");
  require(!is_awq || bits == 4, "AWQ has 4 bits");
  require(!(is_gptq(layout.packing) || is_awq) ||
              (layout.has_zero_points && layout.group != kWholeTensor),
          "GPTQ and AWQ have a zero point for each group of each row");
}

bool needs_zero_points(const IntegerLayout& layout, const PackedMatrix& matrix) {
  if (!layout.has_zero_points) return false;
  const IntegerMatrix stored(layout, matrix);
  for (std::int64_t group = 0; group < stored.groups().count; ++group) {
    for (std::int64_t row = 0; row < matrix.rows; ++row) {
      if (stored.zero_point(row, group) != 1 << (layout.bits - 1)) return true;
    }
  }
  return false;
}

bool needs_group_indices(const IntegerLayout& layout, const PackedMatrix& matrix) {
  const IntegerMatrix stored(layout, matrix);
  return !are_in_order(stored.group_indices(), stored.groups().size);
}

}  // namespace

std::shared_ptr<const Codec> make_codec(const IntegerLayout& layout) {
  check(layout);
  // Layouts with the same bytes get the same name.
  IntegerLayout simplest = layout;
  if (layout.packing == Packing::kPaddedRows && 32 % layout.bits == 0) {
    simplest.packing = Packing::kRows;
  }
  if (layout.packing == Packing::kBytes) simplest.bits = 8;
  return std::make_shared<IntegerCodec>(simplest);
}

const IntegerLayout* integer_layout(const Codec& codec) {
  const auto* integers = dynamic_cast<const IntegerCodec*>(&codec);
  return integers != nullptr ? &integers->layout() : nullptr;
}

IntegerLayout exact_row_layout(const IntegerLayout& layout, const PackedMatrix& matrix) {
  return {.bits = layout.bits,
          .group = std::max(layout.group, kWholeRow),
          .scales = layout.scales,
          .has_zero_points = needs_zero_points(layout, matrix),
          .has_group_indices = needs_group_indices(layout, matrix)};
}

bool can_repack(const IntegerLayout& layout, const PackedMatrix& matrix,
                const IntegerLayout& target) {
  return is_writable(target) && target.bits == layout.bits && matrix.columns > 0 &&
         Groups(target.group, matrix.columns).size == Groups(layout.group, matrix.columns).size &&
         (target.scales == layout.scales || target.scales == Scales::kF32) &&
         (target.has_zero_points || !needs_zero_points(layout, matrix)) &&
         (target.has_group_indices || !needs_group_indices(layout, matrix));
}

void repack_rows(const IntegerLayout& source_layout, const PackedMatrix& source,
                 const IntegerLayout& target_layout, const PackedMatrix& target, std::int64_t first,
                 std::int64_t count) {
  const IntegerMatrix from(source_layout, source);
  const IntegerMatrix to(target_layout, target);
  const RowReader reader(from.places());
  // Refuses a whole tensor's zero point that does not fit.
  std::vector<float> zero_points(to.groups().count, static_cast<float>(from.zero_point(0, 0)));
  std::vector<float> scales(zero_points.size());
  std::vector<std::uint8_t> codes(source.columns);
  const auto row_of = [&](const IntegerLayout& layout) {
    return UnpackedRow{codes, scales, layout.has_zero_points ? zero_points : std::span<float>()};
  };
  to.clear_rows(first, count);
  const StoredPlaces places = to.places();
  for (std::int64_t row = first; row < first + count; ++row) {
    reader.read(row, row_of(source_layout));
    write_row(places, row, row_of(target_layout));
  }
  if (first == 0) to.write_group_indices(from.group_indices());
}

}  // namespace subtile
