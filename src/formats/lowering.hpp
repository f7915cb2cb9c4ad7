#pragma once

#include <cstdint>
#include <vector>

#include "formats/encoding.hpp"
#include "formats/lowered_block.hpp"

namespace subtile {

/// One row of weights with every term of `Encoding`'s formula unpacked. It is scratch: a back end
/// keeps a few a thread, and packs them into its own layout while they are in the cache.
struct LoweredRow {
  /// Room for `columns`, which may include a back end's padding. All starts as zero, except that
  /// absent parameters hold their neutral value, and a lowering leaves those and padding alone.
  LoweredRow(const Encoding& encoding, std::int64_t columns);

  std::vector<std::uint8_t> codes;    ///< `Encoding::code_bytes` each, little-endian.
  std::vector<float> scales;          ///< s, one a group.
  std::vector<float> offsets;         ///< z or m, one a group.
  std::vector<float> super_scales;    ///< d, one a superblock.
  std::vector<float> super_minimums;  ///< dmin, one a superblock.
  float factor = 1;
};

/// `T[code] − zero` for one column.
float code_value(const Encoding& encoding, const LoweredRow& row, std::int64_t column);

/// The formula for the columns of one group in one superblock, as `scale · code_value − offset`.
inline GroupParameters affine_of(const Encoding& encoding, const LoweredRow& row,
                                 std::int64_t group, std::int64_t superblock) {
  const float scale = row.factor * row.super_scales[superblock] * row.scales[group];
  const float unit = encoding.offsets == Offsets::kZeroPoints
                         ? scale
                         : row.factor * row.super_minimums[superblock];
  return {scale, unit * row.offsets[group]};
}

/// The whole formula for one column, slowly.
double weight_value(const Encoding& encoding, const LoweredRow& row, std::int64_t column);

/// The shape and encoding of a matrix after lowering.
struct LoweredMatrix {
  Encoding encoding;
  std::int64_t rows = 0;
  /// Lowered columns: K, or the size of `column_sources` where there is one. Codewords are whole,
  /// so with a codebook it is a multiple of 8.
  std::int64_t columns = 0;
  /// K, the extent of x.
  std::int64_t source_columns = 0;
  /// Empty if lowered column j is column j. Otherwise the column that each one came from, so that
  /// x is gathered in the same order; -1 marks a hole, where x counts as zero and the weight is
  /// any finite value. Act-order is sorted this way, and odd groups are padded.
  std::vector<std::int32_t> column_sources;
};

/// The lowered column of each column of x.
std::vector<std::int64_t> lowered_places(const LoweredMatrix& matrix);

/// A matrix of some format, read as rows of one `Encoding`. It borrows the matrix's bytes.
class Lowering {
 public:
  explicit Lowering(LoweredMatrix matrix) : matrix_(std::move(matrix)) {}
  virtual ~Lowering() = default;

  const LoweredMatrix& matrix() const { return matrix_; }

  /// Safe to call from several threads at once.
  virtual void lower_row(std::int64_t row, LoweredRow& target) const = 0;

 private:
  LoweredMatrix matrix_;
};

}  // namespace subtile
