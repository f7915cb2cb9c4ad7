#pragma once

// What every scheduler speaks of: the grid of CTA tiles, and one block's work on one of them.

#include <cstdint>

#include <subtile/core/host_device.hpp>

namespace subtile::cuda {

/// How a product is cut into CTA tiles, and each of those along k.
struct TileGrid {
  int row_tiles;
  int token_tiles;
  /// The most tokens of a CTA tile, which may be fewer than the config has room for.
  int tile_tokens;
  /// The token tiles that pass over all the weights together, while their x stays in L2.
  int raster_group;
  /// The tiles of weights along k, and the blocks that share them.
  int k_tiles;
  int split_k;
  /// Zero, or the CTA tiles that stream-K shares out, and each block's k iterations of those, times
  /// 2^32.
  int stream_tiles = 0;
  std::uint64_t stream_share = 0;

  SUBTILE_HOST_DEVICE constexpr int tiles() const { return row_tiles * token_tiles; }
};

/// The tokens of a CTA tile, and the expert that they take.
struct TokenRange {
  /// Zero without MoE, and negative for a token whose index names no expert.
  int expert;
  int first;
  int count;
};

/// The tiles along k at `first`, `first + stride` and so on, before `end`.
struct KRange {
  int first;
  int end;
  int stride = 1;
};

/// Who asks for work: a block among those that share k, and within it one of the columns of warps
/// that share k further.
struct Worker {
  int rank = 0;
  int column = 0;
  int columns = 1;
  /// The times that the block has been over this CTA tile, with other tokens.
  int pass = 0;
};

/// In place of a count of peers: the block hands its sums on to a later one.
inline constexpr int kContributes = -1;

struct WorkTile {
  int row_tile;
  int token_tile;
  KRange k;
  /// A count of zero means that the block has nothing to do, and one that exceeds the config's that
  /// another pass follows.
  TokenRange tokens;
  /// The row of x that belongs to the first token.
  int x_row;
  /// What the worker's sums are multiplied by before they are added to the others'.
  float weight = 1;
  /// Under stream-K, the blocks whose partial sums this one adds, or `kContributes`.
  int peers = 0;
  /// Null, or in place of `x_row` the row of sums of each token, of which `repeats` share a row of
  /// x.
  const int* token_rows = nullptr;
  int repeats = 1;

  SUBTILE_HOST_DEVICE int row_of_x(int token) const {
    return token_rows != nullptr ? token_rows[token] / static_cast<unsigned>(repeats)
                                 : x_row + token;
  }
};

struct TileCoordinates {
  int row;
  int token;
};

/// The `index`-th CTA tile. Neighbours in this order run at about the same time.
SUBTILE_HOST_DEVICE constexpr TileCoordinates rasterize(const TileGrid& grid, int index) {
  if (grid.token_tiles == 1) return {index, 0};
  const int in_group = grid.raster_group * grid.row_tiles;
  const int first = index / in_group * grid.raster_group;
  const int left = grid.token_tiles - first;
  const int width = left < grid.raster_group ? left : grid.raster_group;
  return {index % in_group / width, first + index % in_group % width};
}

/// Split-K: a block takes a run of k, and its columns of warps take that run's tiles alternately.
SUBTILE_HOST_DEVICE constexpr KRange split_k(const TileGrid& grid, const Worker& worker) {
  if (grid.split_k == 1) return {worker.column, grid.k_tiles, worker.columns};
  const auto start = [&](unsigned rank) {
    return static_cast<int>(grid.k_tiles * rank / static_cast<unsigned>(grid.split_k));
  };
  return {start(worker.rank) + worker.column, start(worker.rank + 1), worker.columns};
}

/// How a scheduler cuts a problem's tokens. The planner derives the `TileGrid` from it.
struct TokenTiling {
  /// The tiles that are launched, and those of them that are expected to have tokens.
  int tiles;
  double busy_tiles = tiles;
  int tile_tokens;
  /// Whether neighbouring token tiles read the same weights, and so should run together.
  bool shares_weights = true;
};

/// The MoE router's choice: an expert for each row of sums, and perhaps a weight.
struct Routing {
  const void* indices;
  int index_bytes;
  int experts;
  /// Row i of the sums takes row `i / repeats` of x.
  int repeats;
  /// As in `GemmProblem`. Where it is zero there are no `weights`.
  int top_k;
  const float* weights;

  /// −1 for an index that is out of range.
  SUBTILE_HOST_DEVICE int expert(int row) const {
    const std::int64_t index = index_bytes == 4 ? static_cast<const std::int32_t*>(indices)[row]
                                                : static_cast<const std::int64_t*>(indices)[row];
    return index >= 0 && index < experts ? static_cast<int>(index) : -1;
  }
};

/// What the launcher has to make a scheduler from.
struct SchedulerInputs {
  int tokens;
  Routing routing;
  /// What `sort_tokens` wrote, for a scheduler that asks for it.
  const TokenRange* sorted;
  /// Whether x is gathered between that kernel and the product.
  bool gathers_x;
};

/// A scheduler's answers to the planner and the launcher, unless it gives others.
struct SchedulerDefaults {
  /// Whether `sort_tokens` runs first, and x is gathered in its order.
  static constexpr bool kSortsTokens = false;
  /// Whether `assign` reads what the stream's previous kernel wrote, so that nothing can be
  /// prefetched.
  static constexpr bool kWaitsForIndices = false;
  /// Whether a block may take one CTA tile after another, as stream-K needs.
  static constexpr bool kIsPersistent = false;
  /// Whether a block may pass over a CTA tile several times. It then shares k with no other block.
  static constexpr bool kHasPasses = false;
};

}  // namespace subtile::cuda
