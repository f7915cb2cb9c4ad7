#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "base/function_ref.hpp"
#include "formats/groups.hpp"
#include "formats/safetensors/layouts.hpp"
#include "formats/scale_array.hpp"
#include "formats/stored_form.hpp"

namespace subtile {

/// The size of each part.
std::vector<std::int64_t> part_bytes(const IntegerLayout& layout, std::int64_t rows,
                                     std::int64_t columns);

/// Whether `IntegerMatrix::write_rows` can write the layout.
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

  /// The same as a description, which reads nothing.
  StoredTerms terms() const;

  /// Writes the rows that `make_row` makes, which is always given room for zero points.
  void write_rows(std::int64_t first, std::int64_t count,
                  FunctionRef<void(std::int64_t row, const RowTerms& terms)> make_row) const;
  /// Writes `indices`, or those of groups in order if it is empty.
  void write_group_indices(std::span<const std::int32_t> indices) const;

 private:
  /// Field `index` of the words at `first`, `first + stride` and so on. `excess` is added to a
  /// word before it is taken apart.
  int field(std::span<const std::byte> words, std::int64_t first, std::int64_t stride,
            std::int64_t index, std::uint32_t excess = 0) const;
  void pack_words(std::span<const std::uint8_t> fields, std::span<std::byte> words) const;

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
