#pragma once

// What a warp of the `mma.sync` mainloop copies for each of its tiles, by `cp.async`. A loader
// moves on along its `KRange` with each `load`. It keeps running addresses, because working them
// out afresh would be a quarter of all the instructions of a k iteration.

#include <subtile/core.hpp>
#include <subtile/tile.cuh>

#include "cuda/gemm/arguments.cuh"
#include "cuda/gemm/mainloop/mma_products.cuh"
#include "cuda/gemm/mainloop/pin_register.cuh"

namespace subtile::cuda {

inline constexpr int kAtomBytes = 16;
using CopyAtom = aligned_size_t<kAtomBytes>;

/// Loads the tiles of one row of tiles.
template <class Traits>
class WeightLoader {
 public:
  /// `start` is where the tile lies in a stage.
  __device__ WeightLoader(const Layout& layout, const std::byte* tile_row, KRange k, int start,
                          int lane)
      : layout_(layout),
        stride_(k.stride),
        target_(pin_register(start + lane * kAtomBytes)),
        params_left_(pin_register(layout.load_bytes() - Traits::kCodeBytes - lane * kAtomBytes)),
        source_(tile_row + layout.load_start(k.first) + lane * kAtomBytes) {}

  __device__ void load(std::byte* stage, int tile) {
    const auto copy = [&](int at) {
      memcpy_async(stage + target_ + at, source_ + at, CopyAtom{kAtomBytes}, Pipeline());
    };
#pragma unroll
    for (int at = 0; at < Traits::kCodeBytes; at += kRound) copy(at);
    if (params_left_ > 0) copy(Traits::kCodeBytes);
    if (layout_.load_bytes() > Traits::kCodeBytes + kRound) {
#pragma unroll 1
      for (int at = kRound; at < params_left_; at += kRound) copy(Traits::kCodeBytes + at);
    }
    source_ += layout_.distance(tile, stride_);
  }

 private:
  static constexpr int kRound = kWarpSize * kAtomBytes;

  const Layout& layout_;
  int stride_;
  int target_;
  /// The bytes of scales and offsets from this lane's first copy of them on.
  int params_left_;
  const std::byte* source_;
};

/// Loads the `TokenTile`s that a column of warps shares. They alternate by eight tokens, which
/// is the period of the swizzle, and a warp copies two tokens at a time.
template <int Parts, int Tokens, bool IsWide>
class TokenLoader {
 public:
  __device__ TokenLoader(const DeviceInput& x, int first_token, int tokens, KRange k, int warp,
                         int warps, int lane)
      : x_(x),
        stride_(k.stride),
        warps_(warps),
        part_bytes_(tokens * kTokenTileBytes),
        row_bytes_(IsWide ? pin_register(x.row_bytes) : x.row_bytes),
        first_at_(pin_register(Banks::apply(warp * kPeriodBytes + lane * kAtomBytes))),
        periods_(divide_up(divide_up(IsWide ? Tokens : tokens, kPeriod) - warp, warps)) {
    const int in_tile = lane * kAtomBytes % kTokenTileBytes;
    source_ = x.data + (first_token + warp * kPeriod + lane / kAtomsInRow) * x.row_bytes +
              std::int64_t{k.first} * kTokenTileBytes + in_tile;
    tiles_in_x_ = divide_up(x.row_bytes - in_tile, kTokenTileBytes);
  }

  __device__ void load(std::byte* stage, int tile) {
    const bool is_in_x = tile < tiles_in_x_;
    const std::byte* source = source_;
    // What remains of the tokens' rows. The swizzle keeps a copy within its row.
    int left = IsWide && !is_in_x ? 0 : part_bytes_ - first_at_;
    unsigned at = first_at_ + (Parts == 1 ? ptx::shared_address(stage) : 0);
    const auto copy = [&](unsigned pair) {
      const int down = pair * kPairBytes;
      const unsigned place = (at ^ (Banks::apply(down) - down)) + down;
      const std::byte* const from = source + std::uint64_t{row_bytes_} * (2 * pair);
      if constexpr (IsWide) {
        memcpy_async_masked(shared_pointer(place), from, CopyAtom{kAtomBytes}, left > down,
                            Pipeline());
      } else if (left > down) {
#pragma unroll
        for (int part = 0; part < Parts; ++part) {
          // Swizzling twice undoes it.
          std::byte* const target =
              Parts == 1 ? shared_pointer(place)
                         : stage + Banks::apply(Banks::apply(place) + part * part_bytes_);
          memcpy_async_masked(target, from + part * x_.part_bytes, CopyAtom{kAtomBytes}, is_in_x,
                              Pipeline());
        }
      }
    };
    if constexpr (Tokens == kPeriod) {
      copy(0);
#pragma unroll
      for (int pair = 1; pair < kPeriod / 2 && part_bytes_ > kPairBytes; ++pair) copy(pair);
    } else {
#pragma unroll 1
      for (int period = periods_; period > 0; --period) {
#pragma unroll
        for (int pair = 0; pair < kPeriod / 2; ++pair) copy(pair);
        at += warps_ * kPeriodBytes;
        left -= warps_ * kPeriodBytes;
        source += std::uint64_t{row_bytes_} * static_cast<unsigned>(warps_ * kPeriod);
      }
    }
    source_ += static_cast<unsigned>(stride_ * kTokenTileBytes);
  }

 private:
  using Banks = TokenTile::Banks;
  static constexpr int kPeriod = 8;
  static constexpr int kPeriodBytes = kPeriod * kTokenTileBytes;
  static constexpr int kPairBytes = 2 * kTokenTileBytes;
  static constexpr int kAtomsInRow = kTokenTileBytes / kAtomBytes;
  static_assert(kWarpSize * kAtomBytes == kPairBytes);

  const DeviceInput& x_;
  int stride_;
  int warps_;
  int part_bytes_;
  unsigned row_bytes_;
  int first_at_;
  int periods_;
  const std::byte* source_;
  /// The tiles in which the lane's columns lie within x. Past them it writes zeros.
  int tiles_in_x_;
};

}  // namespace subtile::cuda
