#pragma once

// A format as data: where a matrix's codes and quantisation parameters lie in its parts. The host
// and a device's kernels read and write rows through this description, so neither knows any format.

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "base/function_ref.hpp"
#include "formats/codec.hpp"
#include "formats/fields.hpp"
#include "formats/scale_array.hpp"

namespace subtile {

/// A scale for each group of each row. It is element
///
///     (row / rows_sharing · row_stride + group · group_stride) / groups_sharing
struct StoredScales {
  ScaleArray array;
  std::int64_t row_stride = 0;
  std::int64_t group_stride = 1;
  std::int64_t rows_sharing = 1;
  std::int64_t groups_sharing = 1;

  /// Scales that are quantised themselves: `table[codes[i]] · scales[i / kBlock] + offset`, in f32.
  struct Nested {
    static constexpr int kBlock = 256;

    /// Empty if the scales are those of `array`.
    std::span<const std::byte> codes;
    std::span<const std::byte> table;
    std::span<const std::byte> scales;
    std::span<const std::byte> offset;
  } nested;

  SUBTILE_HOST_DEVICE std::int64_t first_of(std::int64_t row) const {
    return (rows_sharing == 1 ? row : row / rows_sharing) * row_stride;
  }

  SUBTILE_HOST_DEVICE std::int64_t index_of(std::int64_t row, std::int64_t group) const {
    const std::int64_t index = first_of(row) + group * group_stride;
    return groups_sharing == 1 ? index : index / groups_sharing;
  }

  /// Only the first of the rows and groups that share a scale writes it. Nested scales stay.
  SUBTILE_HOST_DEVICE void set(std::int64_t row, std::int64_t group, float scale) const {
    const bool is_first_row =
        row_stride == 0 ? row == 0 : rows_sharing == 1 || row % rows_sharing == 0;
    const bool is_first_group =
        group_stride == 0 ? group == 0
                          : groups_sharing == 1 || (first_of(row) + group) % groups_sharing == 0;
    if (is_first_row && is_first_group && nested.codes.empty())
      array.write(index_of(row, group), scale);
  }

  SUBTILE_HOST_DEVICE float at(std::int64_t row, std::int64_t group) const {
    const std::int64_t index = index_of(row, group);
    if (nested.codes.empty()) return array[index];
    return load_at<float>(nested.table, load_at<std::uint8_t>(nested.codes, index)) *
               load_at<float>(nested.scales, index / Nested::kBlock) +
           load_at<float>(nested.offset, 0);
  }
};

/// Where the codes and quantisation parameters lie in a matrix's bytes, on the host or a device.
/// Those that its encoding lacks are left out.
struct StoredPlaces {
  /// Codes wider than 8 bits, and blocks, are described as rows of bytes. Transposed codes never
  /// cross words, and only they are in `kEvenFirst` order.
  Fields codes;
  StoredScales scales;
  Fields zero_points;
  float factor = 1;
  /// Whether each row's only scale takes the place of `factor`.
  bool is_scale_a_factor = false;
  /// A place in `ggml::kBlockTypes` if the rows are blocks, which lower themselves. Otherwise −1.
  int block_type = -1;
};

/// How stored codes and parameters make up a lowered matrix. It borrows their bytes.
struct StoredForm {
  LoweredMatrix matrix;
  StoredPlaces places;
  /// The stored column of each lowered one, or −1 for a code of zero, and the stored group of each
  /// lowered one. Both are empty if all keep their places.
  std::vector<std::int32_t> columns;
  std::vector<std::int32_t> groups;
};

/// Gives a copy of a part on the host.
using Fetch = FunctionRef<std::vector<std::byte>(std::span<const std::byte> part)>;

/// A codec that describes its matrices, so that a device can prepare them.
class DescribedCodec : public Codec {
 public:
  using Codec::Codec;

  /// Nothing if the matrix must be decoded to f32. The parts may be on a device, so the few small
  /// ones that shape the form, such as a table, are read through `fetch`.
  virtual std::optional<StoredForm> form(const PackedMatrix& matrix, Fetch fetch) const = 0;

  /// These two go through the form. A codec of blocks has its own.
  std::unique_ptr<Lowering> lower(const PackedMatrix& matrix) const override;
  void store(const Lowering& source, std::int64_t first_row, std::int64_t rows,
             const PackedMatrix& matrix) const override;

 protected:
  /// For a matrix on the host.
  std::optional<StoredForm> host_form(const PackedMatrix& matrix) const;
};

/// One row in its format's own order: a code a column, and a scale and a zero point a group.
struct UnpackedRow {
  std::span<std::uint8_t> codes;
  /// Empty if the format has none, as are the zero points.
  std::span<float> scales;
  std::span<float> zero_points;
};

/// Writes one row on the host. A zero point that the whole tensor shares is left as it is.
void write_row(const StoredPlaces& places, std::int64_t row, const UnpackedRow& source);

/// Reads whole rows on the host, quickly. The bytes must not change between calls.
class RowReader {
 public:
  explicit RowReader(const StoredPlaces& places);

  void read(std::int64_t row, const UnpackedRow& target) const;

 private:
  void read_codes(std::int64_t row, std::span<std::uint8_t> codes) const;
  std::span<const std::uint32_t> word_column(std::int64_t index, std::int64_t width,
                                             int neighbours) const;

  StoredPlaces places_;
  /// Tells this object from every other, also from a later one at the same address.
  std::uint64_t serial_number_;
};

}  // namespace subtile
