#include "cuda/packing.hpp"

#include <algorithm>
#include <array>
#include <cmath>
#include <cstring>
#include <optional>

#include <subtile/core/narrow_float.hpp>

#include "base/fail.hpp"
#include "cuda/row_range.hpp"
#include "runtime/thread_pool.hpp"

namespace subtile::cuda {
namespace {

template <class Number>
void store(std::byte* array, std::int64_t index, Number value) {
  std::memcpy(array + index * sizeof value, &value, sizeof value);
}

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

void store_scale(Scales type, std::byte* array, int index, float value) {
  switch (type) {
    case Scales::kNone: return;
    case Scales::kF16: return store(array, index, half_t(value));
    case Scales::kBF16: return store(array, index, bfloat16_t(value));
    case Scales::kF32: return store(array, index, value);
    case Scales::kE8M0: return store(array, index, float_ue8m0_t(value));
    case Scales::kE4M3: return store(array, index, float_e4m3_t(value));
    case Scales::kInt8UnderF16: return store(array, index, static_cast<std::int8_t>(value));
    case Scales::kUint4UnderF16: return store(array, index, static_cast<std::uint8_t>(value));
  }
}

class RowWriter {
 public:
  RowWriter(const Encoding& encoding, const Layout& layout)
      : encoding_(encoding),
        layout_(layout),
        low_(low_plane(layout.bits), layout.values),
        high_(high_plane(layout.bits), layout.values) {}

  /// Writes `source` as row `row` of the `index`-th tile in `tile_row`.
  void write(std::byte* tile_row, int index, int row, const LoweredRow& source) const {
    std::byte* const start = tile_row + layout_.window_start(index);
    const Window window = layout_.window(start, index);
    std::byte* const tile = start + (window.tile - start);
    const std::int64_t column = std::int64_t{index} * Tile::kC;

    const Plane low = low_plane(layout_.bits);
    std::byte* const strip = tile + row / Step::kH * layout_.strip_bytes;
    const std::uint8_t* const codes = &source.codes[column * encoding_.code_bytes()];
    low_.write(strip, row % Step::kH, codes, 0);
    high_.write(strip + low.bytes(), row % Step::kH, codes, low.width);

    for (int group = 0; group < 1 << layout_.groups_shift; ++group) {
      const std::int64_t from = (column + group * layout_.group()) / encoding_.group;
      write_group(tile, layout_.term_index(row, group), source.scales[from], source.offsets[from]);
    }
    if (encoding_.has_two_levels()) {
      std::byte* const superblock = start + (window.superblock - start);
      store(superblock, row, half_t(source.super_scales[column / kSuperblock]));
      if (layout_.offsets == Offsets::kMinimums) {
        store(superblock, Tile::kH + row, half_t(source.super_minimums[column / kSuperblock]));
      }
    }
  }

 private:
  void write_group(std::byte* tile, int index, float scale, float offset) const {
    if (layout_.scales == Scales::kUint4UnderF16) {
      scale += offset * 16;
    } else if (layout_.offsets == Offsets::kMinimums) {
      store_scale(layout_.scales, tile + layout_.offsets_start, index, offset);
    } else if (layout_.offsets == Offsets::kZeroPoints) {
      store(tile + layout_.offsets_start, index, static_cast<std::uint8_t>(offset));
    }
    store_scale(layout_.scales, tile + layout_.scales_start, index, scale);
  }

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
      if (geometry.has_factors) store(&bytes[geometry.factors_start()], row, source.factor);
    }
  });
  PackedWeights packed{std::move(bytes)};
  Magnitudes all;
  for (const RowRange& range : found) {
    packed.worst_row.fits_f16 &= range.fits_f16;
    packed.worst_row.fits_one_step &= range.fits_one_step;
    all.add(range.magnitudes.smallest, range.magnitudes.largest);
  }
  packed.whole_range = range_of(all);
  return packed;
}

}  // namespace subtile::cuda
