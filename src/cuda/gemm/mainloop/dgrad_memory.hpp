#pragma once

// The memory of the dgrad mainloop: its stages, and the partial sums that it leaves.

#include <cstddef>
#include <cstdint>

#include <subtile/core/swizzle.hpp>
#include <subtile/tile/tile_swizzle.hpp>

#include "cuda/gemm/configs.hpp"

namespace subtile::cuda {

/// In a k iteration each warp decodes one slice, and then multiplies one step of all the slices.
inline constexpr int kDgradWarps = kStepsInSlice;
inline constexpr int kDgradThreads = kDgradWarps * kWarpSize;
inline constexpr int kDgradRows = kDgradWarps * Step::kH;
inline constexpr int kDgradTiles = kDgradRows / Tile::kH;
inline constexpr int kMostDgradStages = DgradMma32::kValue.most_stages();
static_assert(kDgradWarps == kConsumerWarps);

/// More tokens take one launch after another, which bounds the room for their partial sums.
inline constexpr int kMostDgradTokens = 1024;

/// A block's shared memory is
///
///     one iteration's decoded weights | stage | stage | ...
///
/// and a stage is
///
///     x | four tiles | the rows' exponents | their factors
struct DgradMemory {
  static constexpr int kStepBytes = ShapeCount<Step>::kCount * 2;
  static constexpr int kDecodedBytes = kDgradWarps * kStepsInSlice * kStepBytes;
  static constexpr int kTokenBytes = kDgradRows * 2;
  /// x lies as `wgmma` wants it: in two panels, each with this many swizzled bytes of every token.
  static constexpr int kPanelRowBytes = static_cast<int>(TileSwizzle::k128);

  int tokens;
  int load_bytes;

  SUBTILE_HOST_DEVICE constexpr int x_at(int token, int byte) const {
    return byte / kPanelRowBytes * tokens * kPanelRowBytes +
           Swizzle<3, 4, 3>::apply(token * kPanelRowBytes + byte % kPanelRowBytes);
  }
  SUBTILE_HOST_DEVICE constexpr int tile_at(int tile) const {
    return tokens * kTokenBytes + tile * load_bytes;
  }
  SUBTILE_HOST_DEVICE constexpr int exponent_at(int row) const {
    return tile_at(kDgradTiles) + row;
  }
  SUBTILE_HOST_DEVICE constexpr int factor_at(int row) const {
    return exponent_at(kDgradRows) + 4 * row;
  }
  SUBTILE_HOST_DEVICE constexpr int stage_bytes() const {
    return round_up(factor_at(kDgradRows), static_cast<int>(tile_alignment(TileSwizzle::k128)));
  }
};

/// The sums of each rank of split-K, as `[split_k, tokens, padded_columns]`. Columns c and c + 8 of
/// a step lie side by side, because one lane has both.
struct PartialSums {
  float* data;
  int split_k;
  int tokens;
  int padded_columns;

  SUBTILE_HOST_DEVICE float* row(int rank, int token) const {
    return data + (std::int64_t{rank} * tokens + token) * padded_columns;
  }
  SUBTILE_HOST_DEVICE static constexpr int column_at(int place) {
    return place / Step::kC * Step::kC + place % Step::kC / 2 + place % 2 * (Step::kC / 2);
  }
};

}  // namespace subtile::cuda
