#pragma once

// Activations quantised to int8, as a workspace holds them: for each 128 tokens and each tile
// along k, one block that is copied to a stage as it is.
//
//     a swizzled row of 128 bytes for each token | an f32 scale for each token

#include <cstdint>

#include <subtile/tile/tile_swizzle.hpp>

#include "cuda/layout/layout.hpp"

namespace subtile::cuda {

struct QuantizedX {
  static constexpr int kTokens = 128;
  static constexpr int kScalesStart = kTokens * Tile::kC;
  static constexpr int kBytes = kScalesStart + kTokens * 4;

  /// The column of a step that goes to `place` of its 16 bytes. A sum does not mind the order of
  /// its addends, so x takes the one in which the weights' layout yields four bytes to a lane.
  SUBTILE_HOST_DEVICE static constexpr int column_at(int place) {
    return place / 4 * 2 + place % 2 * 8 + place / 2 % 2;
  }

  SUBTILE_HOST_DEVICE static constexpr std::uint32_t step_start(int token, int step) {
    return swizzled_offset(TileSwizzle::k128, token * Tile::kC + step * Step::kC);
  }

  /// The four tokens that a lane has in two neighbouring `Sums` lie together, for one load.
  SUBTILE_HOST_DEVICE static constexpr int scale_index(int token) {
    return token / 16 * 16 + token % 8 / 2 * 4 + token / 8 % 2 * 2 + token % 2;
  }
};

}  // namespace subtile::cuda
