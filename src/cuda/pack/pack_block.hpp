#pragma once

// The kernel that prepares weights works on pack blocks, each one superblock of a row of tiles. A
// source first lowers the block into shared memory, and `pack_tiles.hpp` then writes its two tiles.
//
// All of it is plain C++, so that tests run it without a card. `Threads` stands for a thread block:
//
//     each(count, task)      calls task(index) for all indices below count, and waits for them
//     raise(word, value)     an atomic maximum
//
// and a source has
//
//     group(job)             the columns that share a scale in the `BlockRow`s that it fills
//     scratch_bytes()        the shared memory that it needs for itself
//     lower(block, threads)  fills the block, with zeros in its padding

#include <algorithm>
#include <cstddef>
#include <cstdint>

#include "cuda/layout/layout.hpp"
#include "cuda/layout/row_range.hpp"

namespace subtile::cuda {

using PackBlock = Shape<1, Tile::kH, 1, kSuperblock>;
inline constexpr int kTilesInBlock = ShapeDivExact<PackBlock, Tile>::Shape::kC;
inline constexpr int kMostGroupsInBlock = PackBlock::kC / kSmallestGroup;

/// The matrix that is being made.
struct PackingJob {
  Encoding encoding;
  Geometry geometry;
  std::byte* target;
  RowRanges ranges{encoding};
};

/// A row of a pack block, but for its codes. An odd number of words keeps rows in different banks.
struct BlockRow {
  float scales[kMostGroupsInBlock];
  float offsets[kMostGroupsInBlock];
  float super_scale;
  float super_minimum;
  float factor;
};
static_assert(sizeof(BlockRow) / 4 % 2 == 1);

/// A pack block in shared memory:
///
///     a `BlockRow` for each row | each row's codes, `Encoding::code_bytes` each | the source's
///     scratch
struct SharedBlock {
  /// `memory` has `bytes(job)` and the source's scratch, on a multiple of 8. `index` counts along
  /// the row of tiles.
  SUBTILE_HOST_DEVICE SharedBlock(const PackingJob& whole, std::byte* memory, int tile_row,
                                  int index, int group_size)
      : job(whole),
        first_row(tile_row * PackBlock::kH),
        first_column(index * PackBlock::kC),
        rows(std::min(job.geometry.rows - first_row, +PackBlock::kH)),
        columns(std::min(job.geometry.columns - first_column, +PackBlock::kC)),
        group(group_size),
        params_(reinterpret_cast<BlockRow*>(memory)),
        pitch_(pitch_of(job)) {}

  static int bytes(const PackingJob& job) {
    return PackBlock::kH * (sizeof(BlockRow) + pitch_of(job));
  }

  SUBTILE_HOST_DEVICE BlockRow& params(int row) const { return params_[row]; }
  SUBTILE_HOST_DEVICE std::uint8_t* codes(int row) const {
    return reinterpret_cast<std::uint8_t*>(params_ + PackBlock::kH) + row * pitch_;
  }
  SUBTILE_HOST_DEVICE std::uint8_t* scratch() const { return codes(PackBlock::kH); }

  const PackingJob& job;
  int first_row;
  int first_column;
  /// The rows and columns that are not padding.
  int rows;
  int columns;
  /// The columns that share a scale of a `BlockRow`. It divides the encoding's group.
  int group;

 private:
  /// An odd multiple of 8 bytes, so that neighbouring rows start in different banks.
  SUBTILE_HOST_DEVICE static int pitch_of(const PackingJob& job) {
    return PackBlock::kC * job.encoding.code_bytes() + 8;
  }

  BlockRow* params_;
  int pitch_;
};

}  // namespace subtile::cuda
