#pragma once

// Stream-K. The k iterations of the first `stream_tiles` CTA tiles are laid end to end, and each
// block takes an equal run of them. The other tiles follow, data-parallel.
//
//     CTA tiles  |       0       |       1       |       2       |
//     blocks     |     0     |     1     |     2     |     3     |
//
// A block goes through its run from the last tile to the first. So it computes what another block
// waits for first, and waits last.

#include <algorithm>
#include <cstdint>

#include "cuda/gemm/scheduler/work_tile.hpp"

namespace subtile::cuda {

class StreamK {
 public:
  SUBTILE_HOST_DEVICE constexpr StreamK(const TileGrid& grid, int block)
      : grid_(grid), block_(block) {}

  /// Between one and two waves of tiles are shared, so that few blocks meet in any one of them.
  static constexpr void share_out(TileGrid& grid, int blocks) {
    const int tiles = grid.tiles();
    grid.stream_tiles = tiles < 2 * blocks ? tiles : blocks + tiles % blocks;
    const std::uint64_t iterations = std::uint64_t{1} * grid.stream_tiles * grid.k_tiles;
    grid.stream_share = ((iterations << 32) + blocks - 1) / blocks;
  }

  SUBTILE_HOST_DEVICE constexpr int first_tile() const {
    return static_cast<int>(static_cast<unsigned>(start(block_ + 1) - 1) / grid_.k_tiles);
  }

  /// The CTA tile after `tile`, which is one of the shared ones.
  SUBTILE_HOST_DEVICE constexpr int after(int tile) const {
    return tile * grid_.k_tiles > start(block_) ? tile - 1 : grid_.stream_tiles + block_;
  }

  /// Gives the block's part of a shared tile its range of k and its peers.
  SUBTILE_HOST_DEVICE constexpr void assign(WorkTile& work, int tile, const Worker& worker) const {
    const int origin = tile * grid_.k_tiles;
    work.k = {std::max(start(block_) - origin, 0) + worker.column,
              std::min(start(block_ + 1) - origin, +grid_.k_tiles), worker.columns};
    if (work.k.end < grid_.k_tiles) {
      work.peers = kContributes;
      return;
    }
    while (start(block_ - work.peers) > origin) ++work.peers;
  }

 private:
  SUBTILE_HOST_DEVICE constexpr int start(unsigned block) const {
    return static_cast<int>(block * grid_.stream_share >> 32);
  }

  const TileGrid& grid_;
  int block_;
};

}  // namespace subtile::cuda
