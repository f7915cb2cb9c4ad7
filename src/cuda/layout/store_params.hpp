#pragma once

// Writes quantisation parameters into the prepared layout.

#include <cmath>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <limits>

#include <subtile/core/narrow_float.hpp>

#include "cuda/layout/layout.hpp"

namespace subtile::cuda {

template <class Number>
SUBTILE_HOST_DEVICE void store(std::byte* array, std::int64_t index, Number value) {
  memcpy(array + index * sizeof value, &value, sizeof value);
}

/// Processors differ in the NaNs that they make, and the prepared bytes must not.
SUBTILE_HOST_DEVICE inline void store_float(std::byte* array, std::int64_t index, float value) {
  store(array, index, std::isnan(value) ? std::numeric_limits<float>::quiet_NaN() : value);
}

SUBTILE_HOST_DEVICE inline void store_scale(Scales type, std::byte* array, int index, float value) {
  switch (type) {
    case Scales::kNone: return;
    case Scales::kF16: return store(array, index, half_t(value));
    case Scales::kBF16: return store(array, index, bfloat16_t(value));
    case Scales::kF32: return store_float(array, index, value);
    case Scales::kE8M0: return store(array, index, float_ue8m0_t(value));
    case Scales::kE4M3: return store(array, index, float_e4m3_t(value));
    case Scales::kInt8UnderF16: return store(array, index, static_cast<std::int8_t>(value));
    case Scales::kUint4UnderF16: return store(array, index, static_cast<std::uint8_t>(value));
    case Scales::kOddUnderF16: return;  // See `store_odd_scales`.
  }
}

/// The `index`-th tile of a row of tiles, and its superblock's d and dmin.
class TileTarget {
 public:
  SUBTILE_HOST_DEVICE TileTarget(const Layout& layout, std::byte* tile_row, int index)
      : layout_(layout) {
    std::byte* const start = tile_row + layout.load_start(index);
    const TileView view = layout.view(start, index);
    tile_ = start + (view.tile - start);
    superblock_ = start + (view.superblock - start);
  }

  SUBTILE_HOST_DEVICE std::byte* slice(int index) const {
    return tile_ + index * layout_.slice_bytes;
  }

  SUBTILE_HOST_DEVICE void store_group(int row, int group, float scale, float offset) const {
    const int index = layout_.param_index(row, group);
    if (layout_.scales == Scales::kUint4UnderF16) {
      scale += offset * 16;
    } else if (layout_.offsets == Offsets::kMinimums) {
      store_scale(layout_.scales, tile_ + layout_.offsets_start, index, offset);
    } else if (layout_.offsets == Offsets::kZeroPoints) {
      store(tile_ + layout_.offsets_start, index, static_cast<std::uint8_t>(offset));
    }
    store_scale(layout_.scales, tile_ + layout_.scales_start, index, scale);
  }

  /// Under `kOddUnderF16`, the scales of an even `row` and the next, which share a byte.
  SUBTILE_HOST_DEVICE void store_odd_scales(int row, int group, float first, float second) const {
    store(
        tile_ + layout_.scales_start, layout_.param_index(row, group) / 2,
        static_cast<std::uint8_t>(static_cast<int>(first) / 2 + static_cast<int>(second) / 2 * 16));
  }

  /// Only under two-level scales.
  SUBTILE_HOST_DEVICE void store_superblock(int row, float scale, float minimum) const {
    store(superblock_, row, half_t(scale));
    if (layout_.offsets == Offsets::kMinimums) store(superblock_, Tile::kH + row, half_t(minimum));
  }

 private:
  const Layout& layout_;
  std::byte* tile_;
  std::byte* superblock_;
};

}  // namespace subtile::cuda
