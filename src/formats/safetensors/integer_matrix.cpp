#include "formats/safetensors/integer_matrix.hpp"

#include <algorithm>

#include "base/arithmetic.hpp"
#include "base/fail.hpp"
#include "formats/bit_stream.hpp"

namespace subtile {
namespace {

constexpr int kWordBits = 32;
constexpr int kWordBytes = 4;
constexpr int kSignOfByte = 0x80;

std::int64_t words_for(const IntegerLayout& layout, std::int64_t fields) {
  if (layout.packing == Packing::kPaddedRows) return divide_up(fields, kWordBits / layout.bits);
  return divide_up(fields * layout.bits, kWordBits);
}

// An AWQ word holds its eight rows in the order 0, 2, 4, 6, 1, 3, 5, 7.
std::int64_t awq_place(std::int64_t row) { return row / 8 * 8 + row % 2 * 4 + row % 8 / 2; }

}  // namespace

std::vector<std::int64_t> part_bytes(const IntegerLayout& layout, std::int64_t rows,
                                     std::int64_t columns) {
  const std::int64_t groups = Groups(layout.group, columns).count;
  std::int64_t codes = rows * words_for(layout, columns) * kWordBytes;
  std::int64_t scales = rows * groups;
  std::int64_t zero_points = groups * words_for(layout, rows) * kWordBytes;
  if (layout.packing == Packing::kAwq) codes = columns * words_for(layout, rows) * kWordBytes;
  if (layout.packing == Packing::kBytes) {
    codes = rows * columns;
    zero_points = scales;
  }
  if (layout.group == kWholeTensor) scales = zero_points = 1;

  std::vector<std::int64_t> sizes{codes, scales * bytes_of(layout.scales)};
  if (layout.has_zero_points) sizes.push_back(zero_points);
  if (layout.has_group_indices) sizes.push_back(columns * kWordBytes);
  return sizes;
}

bool is_writable(const IntegerLayout& layout) {
  return (layout.packing == Packing::kRows || layout.packing == Packing::kPaddedRows) &&
         layout.group != kWholeTensor;
}

int fields_in_whole_words(const IntegerLayout& layout) {
  return layout.packing == Packing::kPaddedRows ? kWordBits / layout.bits : kWordBits;
}

IntegerMatrix::IntegerMatrix(const IntegerLayout& layout, const PackedMatrix& matrix)
    : layout_(layout),
      rows_(matrix.rows),
      columns_(matrix.columns),
      groups_(layout.group, matrix.columns),
      words_along_row_(words_for(layout, matrix.columns)),
      words_along_column_(words_for(layout, matrix.rows)),
      codes_(matrix.parts[0]),
      scales_(matrix.parts[1], layout.scales) {
  if (layout.has_zero_points) zero_points_ = matrix.parts[2];
  if (layout.has_group_indices) group_indices_ = matrix.parts.back();
}

int IntegerMatrix::field(std::span<const std::byte> words, std::int64_t first, std::int64_t stride,
                         std::int64_t index, std::uint32_t excess) const {
  std::int64_t bit = index * layout_.bits;
  if (layout_.packing == Packing::kPaddedRows) {
    const int in_word = kWordBits / layout_.bits;
    bit = index / in_word * kWordBits + index % in_word * layout_.bits;
  }
  const std::int64_t word = first + bit / kWordBits * stride;
  std::uint64_t window = load_at<std::uint32_t>(words, word) + excess;
  if (bit % kWordBits + layout_.bits > kWordBits) {
    window |= std::uint64_t{load_at<std::uint32_t>(words, word + stride)} << kWordBits;
  }
  return static_cast<int>(window >> bit % kWordBits & ((1U << layout_.bits) - 1));
}

int IntegerMatrix::code(std::int64_t row, std::int64_t column) const {
  if (layout_.packing == Packing::kBytes) {
    return load_at<std::int8_t>(codes_, row * columns_ + column) + kSignOfByte;
  }
  if (layout_.packing == Packing::kAwq) {
    return field(codes_, column * words_along_column_, 1, awq_place(row));
  }
  if (is_gptq(layout_.packing)) return field(codes_, row, rows_, column);
  return field(codes_, row * words_along_row_, 1, column);
}

int IntegerMatrix::zero_point(std::int64_t row, std::int64_t group) const {
  const int middle = 1 << (layout_.bits - 1);
  const std::uint32_t largest = 2 * middle - 1;
  if (!layout_.has_zero_points) return middle;
  if (layout_.group == kWholeTensor) {
    const int stored = load_at<std::int8_t>(zero_points_, 0);
    if (stored < -middle || stored >= middle) {
      fail("a zero point of {} does not fit {} bits", stored, layout_.bits);
    }
    return stored + middle;
  }
  const std::int64_t first = group * words_along_column_;
  switch (layout_.packing) {
    case Packing::kBytes:
      return load_at<std::int8_t>(zero_points_, row * groups_.count + group) + middle;
    case Packing::kAwq: return field(zero_points_, first, 1, awq_place(row));
    case Packing::kGptqV2: return field(zero_points_, first, 1, row);
    case Packing::kGptqV1:
      // GPTQModel takes one from all fields of a word in a single subtraction, so a zero point of
      // 0 has borrowed from its neighbour, and a single addition undoes it. At 3 bits, where
      // fields cross words, it wraps each field by itself.
      if (layout_.bits == 3)
        return static_cast<int>((field(zero_points_, first, 1, row) + 1) & largest);
      return field(zero_points_, first, 1, row, 0xFFFFFFFF / largest);
    default: return field(zero_points_, group, groups_.count, row);
  }
}

float IntegerMatrix::scale(std::int64_t row, std::int64_t group) const {
  if (layout_.group == kWholeTensor) return scales_[0];
  return scales_[is_transposed(layout_.packing) ? group * rows_ + row
                                                : row * groups_.count + group];
}

std::int64_t IntegerMatrix::group_of(std::int64_t column) const {
  if (!layout_.has_group_indices) return column / groups_.size;
  const auto group = load_at<std::int32_t>(group_indices_, column);
  if (group < 0 || group >= groups_.count) {
    fail("g_idx[{}] is {}, but the weight has {} groups", column, group, groups_.count);
  }
  return group;
}

std::vector<std::int32_t> IntegerMatrix::group_indices() const {
  std::vector<std::int32_t> indices(layout_.has_group_indices ? columns_ : 0);
  for (std::int64_t column = 0; column < std::ssize(indices); ++column) {
    indices[column] = static_cast<std::int32_t>(group_of(column));
  }
  return indices;
}

StoredPlaces IntegerMatrix::places() const {
  const int bits = layout_.bits;
  const bool is_padded = layout_.packing == Packing::kPaddedRows;
  Fields codes{codes_, bits, words_along_row_ * kWordBits};
  Fields zero_points{zero_points_, bits, words_along_column_ * kWordBits};
  zero_points.is_transposed = true;
  switch (layout_.packing) {
    case Packing::kRows:
    case Packing::kPaddedRows:
      zero_points.line_bits = kWordBits;
      zero_points.word_stride = groups_.count;
      codes.is_padded = zero_points.is_padded = is_padded;
      break;
    case Packing::kBytes:
      codes = {.bytes = codes_, .line_bits = columns_ * 8, .flip = kSignOfByte};
      zero_points = {.bytes = zero_points_, .line_bits = groups_.count * 8, .flip = kSignOfByte};
      break;
    case Packing::kGptqV1:
    case Packing::kGptqV2:
      codes.line_bits = kWordBits;
      codes.word_stride = rows_;
      zero_points.is_less_one = layout_.packing == Packing::kGptqV1;
      break;
    case Packing::kAwq:
      zero_points.order = Fields::Order::kEvenFirst;
      codes = zero_points;
      codes.bytes = codes_;
      break;
  }
  StoredScales scales{.array = scales_, .row_stride = groups_.count};
  if (is_transposed(layout_.packing)) scales = {scales_, 1, rows_};
  if (layout_.group == kWholeTensor) {
    scales.row_stride = 0;
    zero_points = {.bytes = zero_points_, .bits = bits, .flip = 1U << (bits - 1)};
  }
  return {codes, scales, zero_points};
}

void IntegerMatrix::clear_rows(std::int64_t first, std::int64_t count) const {
  const std::vector<std::int64_t> start = part_bytes(layout_, first, columns_);
  const std::vector<std::int64_t> end = part_bytes(layout_, first + count, columns_);
  const auto clear = [&](std::span<std::byte> part, int index) {
    std::fill(part.begin() + start[index], part.begin() + end[index], std::byte{});
  };
  clear(codes_, 0);
  if (layout_.has_zero_points) clear(zero_points_, 2);
}

void IntegerMatrix::write_group_indices(std::span<const std::int32_t> indices) const {
  if (!layout_.has_group_indices) return;
  for (std::int64_t column = 0; column < columns_; ++column) {
    const std::int64_t group = indices.empty() ? column / groups_.size : indices[column];
    store_at(group_indices_, column, static_cast<std::int32_t>(group));
  }
}

}  // namespace subtile
