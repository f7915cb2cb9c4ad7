#pragma once

// Finds the tiles of cells that a block's queries see. llama.cpp says only through the mask which
// cells are padding, in the future, outside a sliding window or of another sequence.

#include <cstdint>

#include "block.cuh"

namespace subtile::attention {

inline constexpr std::uint16_t kHalfMinusInfinity = 0xfc00;
__device__ constexpr bool is_half_zero(std::uint16_t bits) { return (bits & 0x7fff) == 0; }

template <int Cells>
struct CellTile {
  static constexpr int kWords = divide_up(Cells, 32);
  /// A prompt's tiles come from the mask's summary. Decoding has few queries, and reads the mask.
  static constexpr bool kIsSummarized = Cells >= 32;

  int first;
  /// A bit for each cell that some query sees. The others are never read, and enter as zeros.
  std::uint32_t live[kWords];
  /// If it is whole and not biased, the mask is all zeros here.
  bool is_whole;
  /// Whether the mask must be read, because `visible_cells` does not say all that it does.
  bool is_biased;

  __device__ bool is_empty() const {
    std::uint32_t any = 0;
#pragma unroll
    for (const std::uint32_t word : live) any |= word;
    return any == 0;
  }

  /// For a cell known only at run time: indexing by it would move `live` to local memory.
  __device__ bool is_live(unsigned cell) const {
    std::uint32_t bits = 0;
#pragma unroll
    for (int word = 0; word < kWords; ++word) bits |= ptx::shr(live[word], cell - 32 * word);
    return bits & 1;
  }
};

/// A thread's scores for one query are for two cells in every eight, from `first_column` on. One
/// word has a bit for each of them. The first 32 cells keep their distances, and later ones fill
/// the gaps, so that a shift by 2 moves on by 32 cells:
///
///     bit       0  1   2  3   4  5   6  7   8  9  10 11 ...
///     column    0  1  32 33  64 65  96 97   8  9  40 41 ...
__device__ constexpr std::uint32_t visible_bit(int column) {
  return 1U << (column % 32 + column / 32 * 2);
}
__device__ inline int first_column() { return ptx::lane_id() % 4 * 2; }

/// The index in the mask's summary of the tile that has `cell`.
__device__ inline std::int64_t summary_index(const QueryTile& queries, unsigned cell) {
  const SummaryShape& shape = queries.arguments.summary_shape;
  const std::int64_t head =
      queries.arguments.mask_sequences.remainder(queries.sequence) * shape.heads +
      (shape.heads > 1 ? queries.kv_head : 0);
  return (head * shape.query_tiles + queries.index) * shape.cell_tiles + cell / kSummaryCells;
}

/// Which of the thread's cells the query in `row` may see, as `visible_bit`s.
template <int Cells>
__device__ std::uint32_t visible_cells(const QueryTile& queries, int row,
                                       const CellTile<Cells>& tile) {
  if constexpr (CellTile<Cells>::kIsSummarized) {
    if (tile.is_whole) return ~0U;
    const MaskTile& summary = queries.arguments.summary[summary_index(queries, tile.first)];
    const int skipped_words = Cells == kSummaryCells ? 0 : tile.first % kSummaryCells / 32;
    return summary.visible[row][ptx::lane_id() % 4] >> 2 * skipped_words;
  } else {
    return tile.live[0] >> first_column();
  }
}

template <int Cells>
__device__ CellTile<Cells> read_summary(const QueryTile& queries, unsigned first) {
  const MaskTile& summary = queries.arguments.summary[summary_index(queries, first)];
  CellTile<Cells> tile{static_cast<int>(first), {}, summary.is_whole, summary.is_biased};
#pragma unroll
  for (int word = 0; word < tile.kWords; ++word) {
    tile.live[word] = summary.live[first % kSummaryCells / Cells * tile.kWords + word];
  }
  return tile;
}

template <int Cells>
__device__ CellTile<Cells> read_mask(const QueryTile& queries, int first) {
  const Arguments& arguments = queries.arguments;
  const int cells = min(arguments.problem.cells - first, Cells);
  std::uint32_t live = (1U << cells) - 1;
  std::uint32_t nonzero = 0;
  if (arguments.problem.mask.heads != 0) {
    live = 0;
    // Where a token's heads share their mask, one query of each token is enough.
    const int step = arguments.problem.mask.heads > 1 ? 1 : arguments.group.value();
    const int last = queries.count() - 1;
#pragma unroll 1
    for (int row = 0; row < last + step; row += step) {
      const std::uint16_t* const mask = queries.mask_of(queries.query(min(row, last))) + first;
#pragma unroll
      for (int cell = 0; cell < Cells; ++cell) {
        const std::uint16_t value = cell < cells ? mask[cell] : kHalfMinusInfinity;
        if (value != kHalfMinusInfinity) live |= 1U << cell;
        if (!is_half_zero(value)) nonzero |= 1U << cell;
      }
    }
  }
  return {first, {live}, live == (1U << Cells) - 1, (live & nonzero) != 0};
}

/// Goes through every `stride`-th tile of cells and skips the empty ones. Shares of the cells are
/// interleaved in this way so that they stay even, whichever range the mask hides. A whole warp
/// calls together, and its lanes inspect 32 tiles at a time.
template <int Cells>
class CellWalk {
 public:
  using Tile = CellTile<Cells>;

  __device__ CellWalk(const QueryTile& queries, int first_tile, int stride)
      : queries_(queries), next_cell_(first_tile * Cells), stride_cells_(stride * Cells) {}

  /// Gives the next tile, or false at the end.
  __device__ bool next(Tile& tile) {
    while (pending_ == 0) {
      if (next_cell_ >= queries_.arguments.problem.cells) return false;
      own_ = inspect(next_cell_ + ptx::lane_id() * stride_cells_);
      next_cell_ += kWarpSize * stride_cells_;
      pending_ = __ballot_sync(kAllLanes, !own_.is_empty());
    }
    tile = take();
    return true;
  }

 private:
  __device__ Tile inspect(int first) const {
    if (first >= queries_.arguments.problem.cells) return {};
    if constexpr (Tile::kIsSummarized) {
      return read_summary<Cells>(queries_, first);
    } else {
      return read_mask<Cells>(queries_, first);
    }
  }

  /// Gives the tile of the lowest pending lane to all.
  __device__ Tile take() {
    const int lane = __ffs(pending_) - 1;
    pending_ &= pending_ - 1;
    Tile tile{.first = __shfl_sync(kAllLanes, own_.first, lane)};
#pragma unroll
    for (int word = 0; word < Tile::kWords; ++word) {
      tile.live[word] = __shfl_sync(kAllLanes, own_.live[word], lane);
    }
    tile.is_whole = __ballot_sync(kAllLanes, own_.is_whole) >> lane & 1;
    tile.is_biased = __ballot_sync(kAllLanes, own_.is_biased) >> lane & 1;
    return tile;
  }

  const QueryTile& queries_;
  int next_cell_;
  int stride_cells_;
  Tile own_{};
  std::uint32_t pending_ = 0;  // The lanes whose tiles `next` has yet to give.
};

}  // namespace subtile::attention
