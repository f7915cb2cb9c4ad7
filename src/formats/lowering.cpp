#include "formats/lowering.hpp"

#include <cstring>

#include <subtile/core/narrow_float.hpp>

#include "base/arithmetic.hpp"
#include "formats/codebook.hpp"
#include "formats/families.hpp"

namespace subtile {
namespace {

template <class Number>
float read(const std::uint8_t* code) {
  Number number;
  std::memcpy(&number, code, sizeof number);
  return static_cast<float>(number);
}

}  // namespace

LoweredRow::LoweredRow(const Encoding& encoding, std::int64_t columns)
    : codes(columns * encoding.code_bytes()),
      scales(divide_up(columns, encoding.group), encoding.scales == Scales::kNone ? 1.0F : 0.0F),
      offsets(scales.size()),
      super_scales(divide_up(columns, kSuperblock), encoding.has_two_levels() ? 0.0F : 1.0F),
      super_minimums(super_scales) {}

float code_value(const Encoding& encoding, const LoweredRow& row, std::int64_t column) {
  const std::uint8_t* code = &row.codes[column * encoding.code_bytes()];
  switch (encoding.values) {
    case Values::kInteger: return static_cast<float>(*code - encoding.zero);
    case Values::kTable: return encoding.table[*code];
    case Values::kCodebook:
      return static_cast<float>(weight_of(encoding.codebook,
                                          load_codeword(row.codes.data(), column),
                                          static_cast<int>(column % kCodewordColumns)));
    case Values::kE4M3: return read<float_e4m3_t>(code);
    case Values::kE5M2: return read<float_e5m2_t>(code);
    case Values::kF16: return read<half_t>(code);
    case Values::kBF16: return read<bfloat16_t>(code);
    case Values::kF32: break;
  }
  return read<float>(code);
}

double weight_value(const Encoding& encoding, const LoweredRow& row, std::int64_t column) {
  const std::int64_t group = column / encoding.group;
  const std::int64_t superblock = column / kSuperblock;
  const double zero_point = encoding.offsets == Offsets::kZeroPoints ? row.offsets[group] : 0;
  const double minimum = encoding.offsets == Offsets::kMinimums ? row.offsets[group] : 0;
  const double scale = double{row.super_scales[superblock]} * row.scales[group];
  return row.factor * (scale * (code_value(encoding, row, column) - zero_point) -
                       row.super_minimums[superblock] * minimum);
}

std::vector<std::int64_t> lowered_places(const LoweredMatrix& matrix) {
  std::vector<std::int64_t> places(matrix.source_columns);
  for (std::int64_t column = 0; column < matrix.columns; ++column) {
    const std::int64_t source =
        matrix.column_sources.empty() ? column : matrix.column_sources[column];
    if (source >= 0) places[source] = column;
  }
  return places;
}

std::unique_ptr<Lowering> lower_to_f32(const Codec& codec, const PackedMatrix& matrix) {
  const auto lower_row = [&codec, matrix](std::int64_t row, LoweredRow& target) {
    std::vector<float> values(matrix.columns);
    codec.decode_row(matrix, row, values);
    std::memcpy(target.codes.data(), values.data(), values.size() * sizeof(float));
  };
  return make_lowering(lowered_in_order({.values = Values::kF32, .bits = 32}, matrix), lower_row);
}

}  // namespace subtile
