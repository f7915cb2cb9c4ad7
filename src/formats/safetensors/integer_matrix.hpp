#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "formats/groups.hpp"
#include "formats/safetensors/layouts.hpp"
#include "formats/scale_array.hpp"
#include "formats/stored_form.hpp"

namespace subtile {

/// The size of each part.
std::vector<std::int64_t> part_bytes(const IntegerLayout& layout, std::int64_t rows,
                                     std::int64_t columns);

/// Whether `quantize` writes the layout.
bool is_writable(const IntegerLayout& layout);

/// Fields of that layout that fill a whole number of words.
int fields_in_whole_words(const IntegerLayout& layout);

/// Finds the codes, scales and zero points of an `IntegerLayout` in its parts, which it borrows.
/// Codes and zero points come out unsigned, whatever the packing.
class IntegerMatrix {
 public:
  IntegerMatrix(const IntegerLayout& layout, const PackedMatrix& matrix);

  Groups groups() const { return groups_; }
  const ScaleArray& scales() const { return scales_; }

  int code(std::int64_t row, std::int64_t column) const;
  int zero_point(std::int64_t row, std::int64_t group) const;
  float scale(std::int64_t row, std::int64_t group) const;
  /// Throws if the stored index is of no group.
  std::int64_t group_of(std::int64_t column) const;
  /// `group_of` each column, or nothing if the layout stores no indices.
  std::vector<std::int32_t> group_indices() const;

  /// Where the codes, scales and zero points lie, for all but the reference decoder. It reads
  /// nothing.
  StoredPlaces places() const;

  /// Zeroes the words of those rows' codes and zero points, so that the bits that pad them are the
  /// same every time. Only for a layout that `is_writable`.
  void clear_rows(std::int64_t first, std::int64_t count) const;
  /// Writes `indices`, or those of groups in order if it is empty.
  void write_group_indices(std::span<const std::int32_t> indices) const;

 private:
  /// Field `index` of the words at `first`, `first + stride` and so on. `excess` is added to a
  /// word before it is taken apart.
  int field(std::span<const std::byte> words, std::int64_t first, std::int64_t stride,
            std::int64_t index, std::uint32_t excess = 0) const;

  IntegerLayout layout_;
  std::int64_t rows_;
  std::int64_t columns_;
  Groups groups_;
  /// Words that hold a field for each column, and for each row.
  std::int64_t words_along_row_;
  std::int64_t words_along_column_;
  std::span<std::byte> codes_;
  ScaleArray scales_;
  std::span<std::byte> zero_points_;
  std::span<std::byte> group_indices_;
};

}  // namespace subtile
