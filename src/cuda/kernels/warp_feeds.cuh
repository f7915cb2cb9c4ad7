#pragma once

// What a warp copies for each of its tiles, by `cp.async`. A feed starts at `first` and moves on by
// `stride` tiles with each `fetch`; past `end` it fetches nothing. It keeps running addresses,
// because working them out afresh would be a quarter of all the instructions of a turn.

#include <subtile/core.hpp>
#include <subtile/tile.cuh>

#include "cuda/arguments.hpp"
#include "cuda/kernels/warp_products.cuh"

namespace subtile::cuda {

struct TileWalk {
  int first;
  int stride;
  int end;
};

inline constexpr int kPieceBytes = 16;
using Piece = aligned_size_t<kPieceBytes>;

/// The windows of one row of tiles.
template <class Traits>
class WindowFeed {
 public:
  __device__ WindowFeed(const Layout& layout, const std::byte* tile_row, TileWalk walk, int lane)
      : layout_(layout),
        walk_(walk),
        in_round_(lane * kPieceBytes),
        source_(tile_row + layout.window_start(walk.first) + in_round_) {}

  __device__ void fetch(std::byte* window) {
    if (walk_.first < walk_.end) {
      std::byte* const target = window + in_round_;
#pragma unroll
      for (int at = 0; at < Traits::kCodeBytes; at += kRound) {
        memcpy_async(target + at, source_ + at, Piece{kPieceBytes}, Pipeline());
      }
      constexpr int kUnroll = Traits::kIsFixed ? 4 : 1;
#pragma unroll kUnroll
      for (int at = Traits::kCodeBytes; at < layout_.window_bytes(); at += kRound) {
        if (at + in_round_ < layout_.window_bytes()) {
          memcpy_async(target + at, source_ + at, Piece{kPieceBytes}, Pipeline());
        }
      }
    }
    const int superblocks = ((walk_.first & 1) + walk_.stride) >> 1;
    source_ += walk_.stride * layout_.tile_bytes + superblocks * layout_.superblock_bytes;
    walk_.first += walk_.stride;
  }

 private:
  static constexpr int kRound = kWarpSize * kPieceBytes;

  const Layout& layout_;
  TileWalk walk_;
  int in_round_;
  const std::byte* source_;
};

/// The `TokenTile`s that `threads` threads copy together.
template <int Parts>
class TokenFeed {
 public:
  __device__ TokenFeed(const DeviceInput& x, int first_token, int tokens, TileWalk walk, int thread,
                       int threads)
      : x_(x),
        walk_(walk),
        first_at_(thread * kPieceBytes),
        step_(threads * kPieceBytes),
        part_bytes_(tokens * kTokenTileBytes),
        source_step_(step_ / kTokenTileBytes * x.row_bytes) {
    const std::int64_t in_row =
        std::int64_t{walk.first} * kTokenTileBytes + first_at_ % kTokenTileBytes;
    source_ = x.data + (first_token + first_at_ / kTokenTileBytes) * x.row_bytes + in_row;
    tiles_in_x_ =
        (x.row_bytes - first_at_ % kTokenTileBytes + kTokenTileBytes - 1) / kTokenTileBytes;
    if (first_at_ >= part_bytes_) walk_.end = 0;
  }

  __device__ void fetch(std::byte* tile) {
    if (walk_.first < walk_.end) {
      const bool exists = walk_.first < tiles_in_x_;
      const std::byte* source = source_;
      std::uint32_t at = first_at_;
#pragma unroll 1
      do {
#pragma unroll
        for (int part = 0; part < Parts; ++part) {
          memcpy_async_masked(tile + TokenTile::Banks::apply(part * part_bytes_ + at),
                              source + part * x_.part_bytes, Piece{kPieceBytes}, exists,
                              Pipeline());
        }
        source += source_step_;
        at += step_;
      } while (at < part_bytes_);
    }
    source_ += walk_.stride * kTokenTileBytes;
    walk_.first += walk_.stride;
  }

 private:
  const DeviceInput& x_;
  TileWalk walk_;
  std::uint32_t first_at_;
  std::uint32_t step_;
  std::uint32_t part_bytes_;
  std::int64_t source_step_;
  const std::byte* source_;
  /// The tiles in which this thread's columns lie within x. Past them it writes zeros.
  int tiles_in_x_;
};

}  // namespace subtile::cuda
