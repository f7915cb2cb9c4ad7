#pragma once

// The two ways in which a dgrad block fills its stages. `start` fills all but the last, and waits
// for the stream's previous kernel before it reads x; weights never depend on that kernel. Each
// `load` then fills one more.

#include <subtile/core.hpp>
#include <subtile/tile.cuh>

#include "cuda/gemm/arguments.cuh"

namespace subtile::cuda {

/// A block's part of the product. Its CTA tile is one column of W's tiles, and its k runs down W's
/// rows.
struct DgradBlock {
  __device__ DgradBlock(const GemmArguments& arguments, const WorkTile& work, const Layout& layout,
                        int tile_tokens, std::byte* first_stage)
      : memory{tile_tokens, layout.load_bytes()},
        stages(first_stage),
        // Through a shuffle, so that the compiler knows that a warp's lanes agree.
        warp(__shfl_sync(~0U, threadIdx.x / kWarpSize, 0)),
        lane(threadIdx.x % kWarpSize),
        tile_column(work.row_tile),
        first_token(work.tokens.first),
        tokens(work.tokens.count),
        weights(arguments.weights.parts[0].arrays),
        tiles(weights.tiles + layout.load_start(tile_column)),
        tile_row_bytes(arguments.weights.geometry.tile_row_bytes),
        k(work.k),
        end_tile_row(min(k.end * kDgradTiles, arguments.weights.geometry.tile_rows)) {}

  __device__ std::byte* stage(int index) const { return stages + index * memory.stage_bytes(); }

  DgradMemory memory;
  std::byte* stages;
  int warp;
  int lane;
  int tile_column;
  int first_token;
  int tokens;
  const WeightArrays& weights;
  /// The column's tile in the first row of tiles.
  const std::byte* tiles;
  const std::int64_t& tile_row_bytes;
  KRange k;
  int end_tile_row;
};

/// By TMA. Each warp starts one copy a stage: four of tiles, one each of exponents
/// and factors, and two of x's panels.
class DgradTmaLoader {
 public:
  __device__ DgradTmaLoader(const GemmArguments& arguments, const DgradBlock& block,
                            const TensorMap<2>& x, Barrier* barriers)
      : arguments_(arguments), block_(block), x_(x), barriers_(barriers) {
    const WeightArrays& weights = block.weights;
    const int first = block.k.first * kDgradTiles;
    left_ = block.end_tile_row - first;
    if (block.warp < kDgradTiles) {
      left_ -= block.warp;
      source_ = block.tiles + (first + block.warp) * block.tile_row_bytes;
      step_ = kDgradTiles * block.tile_row_bytes;
      at_ = block.memory.tile_at(block.warp);
      tile_bytes_ = block.memory.load_bytes;
      most_tiles_ = 1;
    } else if (copies_x()) {
      at_ = block.memory.x_at(0, (block.warp - kFirstXWarp) * DgradMemory::kPanelRowBytes);
    } else {
      const bool is_exponents = block.warp == kDgradTiles;
      const void* const array =
          is_exponents ? static_cast<const void*>(weights.exponents) : weights.factors;
      at_ = is_exponents ? block.memory.exponent_at(0) : block.memory.factor_at(0);
      tile_bytes_ = Tile::kH * (is_exponents ? 1 : 4);
      step_ = kDgradTiles * tile_bytes_;
      source_ = static_cast<const std::byte*>(array) + block.k.first * step_;
      if (array == nullptr) left_ = 0;
    }
  }

  __device__ void start() {
    if (threadIdx.x < arguments_.block.stages) {
      barriers_[threadIdx.x].init(kDgradWarps);
      fence_barrier_init();
    }
    if (threadIdx.x == kFirstXWarp * kWarpSize) prefetch(x_);
    __syncthreads();
    if (copies_x()) {
      if (block_.lane == 0) barriers_[0].arrive();
      ptx::griddepcontrol_wait();
    }
#pragma unroll 1
    for (int stage = copies_x() ? 1 : 0; stage < arguments_.block.stages - 1; ++stage) load(stage);
    ptx::griddepcontrol_wait();
    ptx::griddepcontrol_launch_dependents();
  }

  __device__ void load(int stage) {
    if (ptx::elect_one()) {
      Barrier& barrier = barriers_[stage];
      std::byte* const target = block_.stage(stage) + at_;
      if (left_ <= 0) {
        barrier.arrive();
      } else if (copies_x()) {
        const int column = (block_.end_tile_row - left_) * Tile::kH +
                           (block_.warp - kFirstXWarp) * DgradMemory::kPanelRowBytes / 2;
        load_tile(
            target, x_, {block_.first_token, column},
            barrier.arrive_and_expect_bytes(block_.memory.tokens * DgradMemory::kPanelRowBytes));
      } else {
        const int bytes = min(left_, most_tiles_) * tile_bytes_;
        memcpy_async(target, source_, aligned_size_t<16>(bytes),
                     barrier.arrive_and_expect_bytes(bytes));
      }
    }
    source_ += step_;
    left_ -= kDgradTiles;
  }

  __device__ void wait(RingCursor at) const { barriers_[at.stage].wait(at.phase); }

 private:
  static constexpr int kFirstXWarp = kDgradTiles + 2;
  static_assert(kDgradWarps - kFirstXWarp ==
                DgradMemory::kTokenBytes / DgradMemory::kPanelRowBytes);

  __device__ bool copies_x() const { return block_.warp >= kFirstXWarp; }

  const GemmArguments& arguments_;
  const DgradBlock& block_;
  const TensorMap<2>& x_;
  Barrier* barriers_;
  /// Rows of tiles, from that of the next copy to the block's last.
  int left_;
  int at_;
  const std::byte* source_ = nullptr;
  std::int64_t step_ = 0;
  int tile_bytes_ = 0;
  int most_tiles_ = kDgradTiles;
};

/// By `cp.async`. The two warps that decode a tile copy it, and all copy x. The rows of tokens that
/// do not exist are left as they are, since their sums are never stored.
template <class Traits, int Tokens>
class DgradCpAsyncLoader {
 public:
  __device__ DgradCpAsyncLoader(const GemmArguments& arguments, const DgradBlock& block,
                                const TensorMap<2>&, Barrier*)
      : arguments_(arguments),
        block_(block),
        in_round_(threadIdx.x * kAtomBytes % kRoundBytes),
        tile_row_(block.k.first * kDgradTiles + block.warp / kSlicesInTile),
        source_(block.tiles + tile_row_ * block.tile_row_bytes + in_round_),
        x_iteration_(block.k.first) {
    const int byte = threadIdx.x % kAtomsInRow * kAtomBytes;
    x_at_ = block.memory.x_at(first_token(), byte);
    x_ = arguments.x.data + (block.first_token + first_token()) * arguments.x.row_bytes +
         std::int64_t{x_iteration_} * DgradMemory::kTokenBytes + byte;
    iterations_in_x_ = divide_up(arguments.x.row_bytes - byte, DgradMemory::kTokenBytes);
  }

  __device__ void start() {
#pragma unroll 1
    for (int stage = 0; stage < arguments_.block.stages - 1; ++stage)
      load_weights(block_.stage(stage));
    Pipeline().commit();
    ptx::griddepcontrol_wait();
    ptx::griddepcontrol_launch_dependents();
#pragma unroll 1
    for (int stage = 1; stage < arguments_.block.stages - 1; ++stage) {
      load_x(block_.stage(stage));
      Pipeline().commit();
    }
  }

  __device__ void load(int stage) {
    load_weights(block_.stage(stage));
    load_x(block_.stage(stage));
    Pipeline().commit();
  }

  /// All stages but one are in flight. The instruction takes only a constant.
  template <int Stages = kMostDgradStages>
  __device__ void wait(RingCursor at) const {
    if (arguments_.block.stages <= Stages) Pipeline().wait<Stages - 2>();
    if constexpr (Stages > 2) wait<Stages - 1>(at);
  }

 private:
  static constexpr int kAtomBytes = 16;
  static constexpr int kRoundBytes = kSlicesInTile * kWarpSize * kAtomBytes;
  static constexpr int kAtomsInRow = DgradMemory::kTokenBytes / kAtomBytes;
  static constexpr int kRoundTokens = kDgradThreads / kAtomsInRow;

  __device__ static int first_token() { return threadIdx.x / kAtomsInRow; }

  __device__ void load_weights(std::byte* stage) {
    const WeightArrays& weights = block_.weights;
    if (tile_row_ < block_.end_tile_row) {
      const int tile = block_.warp / kSlicesInTile;
      std::byte* const target = stage + block_.memory.tile_at(tile) + in_round_;
      constexpr int kWhole = Traits::kCodeBytes / kRoundBytes * kRoundBytes;
#pragma unroll
      for (int at = 0; at < kWhole; at += kRoundBytes)
        ptx::cp_async<kAtomBytes>(target + at, source_ + at);
      constexpr int kUnroll = Traits::kIsFixed ? 2 : 1;
#pragma unroll kUnroll
      for (int at = kWhole; at < block_.memory.load_bytes; at += kRoundBytes) {
        if (at + in_round_ < block_.memory.load_bytes)
          ptx::cp_async<kAtomBytes>(target + at, source_ + at);
      }
      const int row = tile_row_ * Tile::kH;
      if (in_round_ < Tile::kH) {
        ptx::cp_async<kAtomBytes>(stage + block_.memory.exponent_at(tile * Tile::kH + in_round_),
                                  weights.exponents + (row + in_round_));
      }
      if (weights.factors != nullptr && in_round_ / 4 < Tile::kH) {
        ptx::cp_async<kAtomBytes>(stage + block_.memory.factor_at(tile * Tile::kH + in_round_ / 4),
                                  weights.factors + (row + in_round_ / 4));
      }
    }
    source_ += kDgradTiles * block_.tile_row_bytes;
    tile_row_ += kDgradTiles;
  }

  __device__ void load_x(std::byte* stage) {
    if (x_iteration_ < block_.k.end) {
      const int bytes = x_iteration_ < iterations_in_x_ ? kAtomBytes : 0;
#pragma unroll
      for (int token = 0; token < Tokens; token += kRoundTokens) {
        if (first_token() + token < block_.tokens) {
          ptx::cp_async<kAtomBytes>(stage + x_at_ + token * DgradMemory::kPanelRowBytes,
                                    x_ + token * arguments_.x.row_bytes, bytes);
        }
      }
    }
    x_ += DgradMemory::kTokenBytes;
    ++x_iteration_;
  }

  const GemmArguments& arguments_;
  const DgradBlock& block_;
  int in_round_;
  int tile_row_;
  const std::byte* source_;
  int x_iteration_;
  int x_at_;
  const std::byte* x_;
  /// The iterations in which this thread's columns lie within x. Past them it writes zeros.
  int iterations_in_x_;
};

}  // namespace subtile::cuda
