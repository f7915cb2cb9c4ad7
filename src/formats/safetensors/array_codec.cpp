#include "formats/safetensors/array_codec.hpp"

#include <algorithm>
#include <vector>

#include "base/arithmetic.hpp"
#include "formats/quantize/host.hpp"

namespace subtile {
namespace {

/// A row as whole groups of a multiple of 16 values. Zero is a level of every format whose groups
/// can need padding, so padding with zeros does not change a group's fit.
class PaddedRow {
 public:
  PaddedRow(std::int64_t groups, std::int64_t size, std::int64_t padded_size)
      : groups_(groups), size_(size), padded_size_(padded_size) {}

  std::span<const float> pad(std::span<const float> row) {
    if (row.empty() || std::ssize(row) == groups_ * padded_size_) return row;
    padded_.assign(groups_ * padded_size_, 0);
    for (std::int64_t first = 0; first < std::ssize(row); first += size_) {
      std::copy_n(&row[first], std::min(size_, std::ssize(row) - first),
                  &padded_[first / size_ * padded_size_]);
    }
    return padded_;
  }

  /// Closes the gaps between the groups' codes.
  void unpad(std::span<std::uint8_t> codes) const {
    for (std::int64_t group = 1; group < groups_ && size_ != padded_size_; ++group) {
      const auto first = codes.begin() + group * padded_size_;
      std::copy(first, first + size_, codes.begin() + group * size_);
    }
  }

 private:
  std::int64_t groups_;
  std::int64_t size_;
  std::int64_t padded_size_;
  std::vector<float> padded_;
};

/// The largest magnitude in each tile of `size` columns of some whole rows.
void find_largest(std::span<const float> rows, std::int64_t columns, std::int64_t size,
                  std::span<float> largest) {
  std::ranges::fill(largest, 0);
  for (; !rows.empty(); rows = rows.subspan(columns)) {
    for (std::int64_t first = 0; first < columns; first += size) {
      const float own = largest_magnitude(rows.subspan(first, std::min(size, columns - first)));
      largest[first / size] = std::max(largest[first / size], own);
    }
  }
}

}  // namespace

void ArrayCodec::encode(const RowBlock& block, const PackedMatrix& matrix) const {
  const StoredArrays stored = arrays(matrix);
  const Quantizer settings = quantizer(matrix.columns).value_or(Quantizer());
  if (block.first_row == 0) stored.write_shared_parts(block.largest);

  const std::int64_t columns = matrix.columns;
  const std::int64_t groups = divide_up(columns, stored.group);
  PaddedRow values(groups, stored.group, settings.group);
  PaddedRow weights = values;
  std::vector<std::uint8_t> codes(groups * settings.group);
  std::vector<float> scales(groups);
  std::vector<float> offsets(groups);
  std::vector<float> largest(groups, block.largest);
  const bool has_tiles = Fitter(settings).is_fp8() && !traits().has_tensor_scale;
  const bool has_zero_points = stored.encoding.offsets == Offsets::kZeroPoints;
  const std::int64_t tile_rows = stored.places.scales.rows_sharing;

  for (std::int64_t row = 0; row < block.rows; ++row) {
    const std::span rest = block.values.subspan(row * columns);
    if (has_tiles && row % tile_rows == 0) {
      find_largest(rest.first(std::min(tile_rows, block.rows - row) * columns), columns,
                   stored.group, largest);
    }
    const std::int64_t count = std::min(columns, std::ssize(rest));
    quantize_groups(settings, values.pad(rest.first(count)),
                    weights.pad(block.weights_of(row * columns, count)), largest,
                    {codes.data(), scales.data(), offsets.data()});
    values.unpad(codes);
    write_row(stored.places, block.first_row + row,
              {std::span(codes).first(count), scales,
               std::span(offsets).first(has_zero_points ? groups : 0)});
  }
}

}  // namespace subtile
