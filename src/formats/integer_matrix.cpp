#include "formats/integer_matrix.hpp"

#include <algorithm>
#include <atomic>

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

std::atomic<std::uint64_t> last_serial_number;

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
      scales_(matrix.parts[1], layout.scales),
      serial_number_(++last_serial_number) {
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

// A row of W is a column of the stored words, with each word on a cache line of its own. Rows are
// asked for in runs, so each thread transposes some neighbouring columns at once and keeps them.
std::span<const std::uint32_t> IntegerMatrix::word_column(std::int64_t index, std::int64_t width,
                                                          int neighbours) const {
  thread_local struct {
    std::uint64_t serial_number = 0;
    std::int64_t first = 0;
    std::vector<std::uint32_t> words;
  } kept;
  const std::span<const std::byte> stored = codes_;
  const std::int64_t height = std::ssize(stored) / kWordBytes / width;
  // An odd number of cache lines apart, so that the columns do not evict each other.
  const std::int64_t pitch = round_up(height, 32) + 16;
  const std::int64_t first = index / neighbours * neighbours;
  if (kept.serial_number != serial_number_ || kept.first != first) {
    const std::int64_t count = std::min<std::int64_t>(neighbours, width - first);
    kept.words.resize(count * pitch);
    std::uint32_t* const words = kept.words.data();
    for (std::int64_t line = 0; line < height; ++line) {
      // The hardware does not follow a stride of more than a page.
      __builtin_prefetch(&stored[(std::min(line + 16, height - 1) * width + first) * kWordBytes]);
      for (std::int64_t i = 0; i < count; ++i) {
        words[i * pitch + line] = load_at<std::uint32_t>(stored, line * width + first + i);
      }
    }
    kept.serial_number = serial_number_;
    kept.first = first;
  }
  return std::span(kept.words).subspan((index - first) * pitch, height);
}

void IntegerMatrix::read_codes(std::int64_t row, std::span<std::uint8_t> codes) const {
  constexpr int kRowsAtOnce = 16;
  const int bits = layout_.bits;
  if (layout_.packing == Packing::kRows) {
    unpack_fields(codes_, row * words_along_row_ * kWordBits, bits, codes);
  } else if (is_gptq(layout_.packing)) {
    unpack_fields(std::as_bytes(word_column(row, rows_, kRowsAtOnce)), 0, bits, codes);
  } else if (layout_.packing == Packing::kAwq) {
    const int shift = static_cast<int>(awq_place(row) % 8 * 4);
    std::ranges::transform(word_column(row / 8, words_along_column_, kRowsAtOnce / 8), codes.data(),
                           [shift](std::uint32_t word) { return word >> shift & 15; });
  } else if (layout_.packing == Packing::kBytes) {
    std::ranges::transform(codes_.subspan(row * columns_, columns_), codes.data(),
                           [](std::byte code) { return static_cast<int>(code) ^ kSignOfByte; });
  } else {
    const std::size_t in_word = kWordBits / bits;
    for (std::size_t first = 0, word = row * words_along_row_; first < codes.size();
         first += in_word) {
      auto fields = load_at<std::uint32_t>(codes_, word++);
      for (std::uint8_t& code : codes.subspan(first, std::min(in_word, codes.size() - first))) {
        code = fields & ((1U << bits) - 1);
        fields >>= bits;
      }
    }
  }
}

void IntegerMatrix::read_row(std::int64_t row, const RowTerms& terms) const {
  read_codes(row, terms.codes);
  if (is_transposed(layout_.packing)) {
    scales_.read(row, rows_, terms.scales);
  } else {
    scales_.read(layout_.group == kWholeTensor ? 0 : row * groups_.count, 1, terms.scales);
  }
  for (std::int64_t group = 0; group < std::ssize(terms.zero_points); ++group) {
    terms.zero_points[group] = zero_point(row, group);
  }
}

void IntegerMatrix::pack_words(std::span<const std::uint8_t> fields,
                               std::span<std::byte> words) const {
  std::ranges::fill(words, std::byte{});
  if (layout_.packing == Packing::kRows) return pack_fields(fields, layout_.bits, words);
  const std::size_t in_word = kWordBits / layout_.bits;
  for (std::size_t first = 0; first < fields.size(); first += in_word) {
    pack_fields(fields.subspan(first, std::min(in_word, fields.size() - first)), layout_.bits,
                words.subspan(first / in_word * kWordBytes));
  }
}

void IntegerMatrix::write_rows(
    std::int64_t first, std::int64_t count,
    FunctionRef<void(std::int64_t row, const RowTerms& terms)> make_row) const {
  std::vector<std::uint8_t> codes(columns_);
  std::vector<float> scales(groups_.count);
  std::vector<float> zero_points(groups_.count);
  std::vector<std::uint8_t> zero_points_by_group(groups_.count * count);
  const std::int64_t row_bytes = words_along_row_ * kWordBytes;
  for (std::int64_t row = first; row < first + count; ++row) {
    make_row(row, {codes, scales, zero_points});
    pack_words(codes, codes_.subspan(row * row_bytes, row_bytes));
    for (std::int64_t group = 0; group < groups_.count; ++group) {
      scales_.write(row * groups_.count + group, scales[group]);
      zero_points_by_group[group * count + row - first] =
          static_cast<std::uint8_t>(zero_points[group]);
    }
  }
  if (!layout_.has_zero_points) return;

  const std::int64_t first_word = words_for(layout_, first);
  std::vector<std::uint32_t> words(words_for(layout_, count));
  for (std::int64_t group = 0; group < groups_.count; ++group) {
    pack_words(std::span(zero_points_by_group).subspan(group * count, count),
               std::as_writable_bytes(std::span(words)));
    for (std::int64_t word = 0; word < std::ssize(words); ++word) {
      store_at(zero_points_, (first_word + word) * groups_.count + group, words[word]);
    }
  }
}

void IntegerMatrix::write_group_indices(std::span<const std::int32_t> indices) const {
  if (!layout_.has_group_indices) return;
  for (std::int64_t column = 0; column < columns_; ++column) {
    const std::int64_t group = indices.empty() ? column / groups_.size : indices[column];
    store_at(group_indices_, column, static_cast<std::int32_t>(group));
  }
}

}  // namespace subtile
