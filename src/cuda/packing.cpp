#include "cuda/packing.hpp"

#include <algorithm>
#include <array>
#include <cstring>
#include <optional>

#include "base/fail.hpp"
#include "cuda/row_range.hpp"
#include "cuda/term_store.hpp"
#include "runtime/threads/thread_pool.hpp"

namespace subtile::cuda {
namespace {

/// Moves one plane's bits from a row's codes to their places in a strip.
class PlaneWriter {
 public:
  PlaneWriter(Plane plane, Values values) : width_(plane.width) {
    if (width_ == 0) return;
    for (int row = 0; row < Step::kH; ++row) {
      for (int column = 0; column < Tile::kC; ++column)
        bits_[row][column] = plane.bit_in_strip(values, row, column);
    }
  }

  /// Writes the bits from `shift` up of a tile's worth of codes. The plane starts as zeros.
  void write(std::byte* plane, int row, const std::uint8_t* codes, int shift) const {
    if (width_ == 16) return write_whole<2>(plane, row, codes);
    if (width_ == 32) return write_whole<4>(plane, row, codes);
    if (width_ == 0) return;
    const int mask = (1 << width_) - 1;
    for (int column = 0; column < Tile::kC; ++column) {
      const unsigned bit = bits_[row][column];
      plane[bit / 8] |= static_cast<std::byte>((codes[column] >> shift & mask) << bit % 8);
    }
  }

 private:
  template <int Bytes>
  void write_whole(std::byte* plane, int row, const std::uint8_t* codes) const {
    for (int column = 0; column < Tile::kC; ++column) {
      std::memcpy(plane + bits_[row][column] / 8, codes + column * Bytes, Bytes);
    }
  }

  int width_;
  std::array<std::array<std::uint16_t, Tile::kC>, Step::kH> bits_{};
};

class RowWriter {
 public:
  RowWriter(const Encoding& encoding, const Layout& layout)
      : encoding_(encoding),
        layout_(layout),
        low_(low_plane(layout.bits), layout.values),
        high_(high_plane(layout.bits), layout.values) {}

  /// Writes `source` as row `row` of the `index`-th tile in `tile_row`.
  void write(std::byte* tile_row, int index, int row, const LoweredRow& source) const {
    const TileTarget target(layout_, tile_row, index);
    const std::int64_t column = std::int64_t{index} * Tile::kC;

    const Plane low = low_plane(layout_.bits);
    std::byte* const strip = target.strip(row / Step::kH);
    const std::uint8_t* const codes = &source.codes[column * encoding_.code_bytes()];
    low_.write(strip, row % Step::kH, codes, 0);
    high_.write(strip + low.bytes(), row % Step::kH, codes, low.width);

    for (int group = 0; group < 1 << layout_.groups_shift; ++group) {
      const std::int64_t from = (column + group * layout_.group()) / encoding_.group;
      target.store_group(row, group, source.scales[from], source.offsets[from]);
    }
    if (encoding_.has_two_levels()) {
      target.store_superblock(row, source.super_scales[column / kSuperblock],
                              source.super_minimums[column / kSuperblock]);
    }
  }

 private:
  Encoding encoding_;
  Layout layout_;
  PlaneWriter low_;
  PlaneWriter high_;
};

}  // namespace

Geometry geometry_of(const LoweredMatrix& matrix) {
  if (std::max(matrix.rows, matrix.columns) > kLargestExtent) {
    fail("weights of [{}, {}] exceed the CUDA limit of {} for an extent", matrix.rows,
         matrix.columns, kLargestExtent);
  }
  return make_geometry(matrix.encoding, matrix.rows, matrix.columns);
}

PackedWeights pack(const Lowering& lowering) {
  const Encoding& encoding = lowering.matrix().encoding;
  const Geometry geometry = geometry_of(lowering.matrix());
  const RowWriter writer(encoding, geometry.layout);
  const RowRanges ranges(encoding);

  std::vector<std::byte> bytes(geometry.bytes());
  const int workers = threads();
  std::vector<std::optional<LoweredRow>> scratch(workers);
  std::vector<RowRange> found(geometry.rows);
  parallel_for(geometry.tile_rows, workers, [&](std::int64_t tile_row, int worker) {
    std::optional<LoweredRow>& slot = scratch[worker];
    LoweredRow& source = slot ? *slot : slot.emplace(encoding, geometry.padded_columns());
    const std::int64_t first = tile_row * Tile::kH;
    for (std::int64_t row = first; row < first + Tile::kH && row < geometry.rows; ++row) {
      lowering.lower_row(row, source);
      for (int index = 0; index < geometry.tile_columns; ++index) {
        writer.write(&bytes[tile_row * geometry.tile_row_bytes], index, row - first, source);
      }
      const RowRange range = ranges.measure(source, geometry.columns);
      found[row] = range;
      store(&bytes[geometry.exponents_start()], row, range.exponent);
      if (geometry.has_factors) store_float(&bytes[geometry.factors_start()], row, source.factor);
    }
  });
  PackedWeights packed{std::move(bytes)};
  Magnitudes all;
  for (const RowRange& range : found) {
    packed.ranges.worst_row.fits_f16 &= range.fits_f16;
    packed.ranges.worst_row.fits_one_step &= range.fits_one_step;
    all.add(range.magnitudes.smallest, range.magnitudes.largest);
  }
  packed.ranges.whole_range = range_of(all);
  return packed;
}

}  // namespace subtile::cuda
