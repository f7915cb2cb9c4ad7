#pragma once

// The GEMV for codes of 2 and 4 bits and for codebooks, whose time goes to instructions as much as
// to memory.
//
// Weights go straight from memory to registers, and x from L1, so a k iteration has no copies and
// no barriers. The other warps of the multiprocessor hide the trip to memory. On an H100, loading a
// tile ahead or prefetching into L2 only made it slower. Lanes are in the blocked arrangement, so
// each decodes only the scales that it uses itself.

#include <subtile/core.hpp>
#include <subtile/tile.cuh>

#include "cuda/dequant/rounded_decoder.hpp"
#include "cuda/gemm/mainloop/block_table.cuh"
#include "cuda/gemm/mainloop/pin_register.cuh"
#include "cuda/gemm/mainloop/warp_grid.cuh"

namespace subtile::cuda {

/// What a lane reads in place of a token that does not exist, or of columns past the end of x.
__device__ const uint4 kZeroColumns[kLdgColumnMultiple * 2 / sizeof(uint4)] = {};

/// A load through L1 that stays where it is written. nvcc would move a plain one up, and then
/// spill.
__device__ inline uint4 load_cached(const uint4* address) {
#ifdef __CUDA_ARCH__
  return __ldca(address);
#else
  return *address;
#endif
}

/// Walks along one token's x, a tile at a time, for a lane in the blocked arrangement.
class TokenCursor {
 public:
  __device__ TokenCursor(const GemmArguments& arguments, const WorkTile& work, KRange k, int lane) {
    const int token = lane / 4;
    const bool exists = token < work.tokens.count;
    const unsigned first = lane % 4 * kLdgColumnMultiple;
    const unsigned columns = arguments.weights.geometry.columns;
    at_ = arguments.x.data + work.row_of_x(exists ? token : 0) * arguments.x.row_bytes +
          (k.first * Tile::kC + first) * 2;
    tiles_ = pin_register(exists ? (columns + Tile::kC - 1 - first) / Tile::kC : 0);
  }

  /// The lane's columns of `tile`. It then moves on by `stride` tiles.
  __device__ const uint4* next(int tile, int stride) {
    const uint4* const columns = tile < tiles_ ? reinterpret_cast<const uint4*>(at_) : kZeroColumns;
    at_ += static_cast<unsigned>(stride * kTokenTileBytes);
    return columns;
  }

 private:
  const std::byte* at_;
  /// The tiles in which the lane's columns lie within x.
  int tiles_;
};

template <class KernelConfig, class Kind, class T>
class LdgMainloop {
  using SliceDecoder = RoundedDecoder<Kind, T, Arrangement::kBlocked>;
  using Table = BlockTable<KernelConfig, Kind, T>;
  static constexpr int kTokens = KernelConfig::kValue.tokens;
  static_assert(kTokens == 8, "each quad reads one token");

 public:
  __device__ static void run(const GemmArguments& arguments, const TensorMap<2>&) {
    for (int pass = 0;; ++pass) {
      const WarpGrid<KernelConfig> warp = WarpGrid<KernelConfig>::again(arguments);
      const WorkTile work = warp.scheduler().tile(pass);
      if (work.tokens.count == 0) return ptx::griddepcontrol_wait();
      multiply(arguments, warp, work, pass == 0);
      if (WarpGrid<KernelConfig>::again(arguments).saved_tile().load().tokens.count <= kTokens)
        return;
      __syncthreads();  // The sums and the tokens' rows have been read.
    }
  }

 private:
  __device__ static void multiply(const GemmArguments& arguments,
                                  const WarpGrid<KernelConfig>& warp, const WorkTile& work,
                                  bool is_first) {
    extern __shared__ __align__(128) std::byte ldg_memory[];
    __shared__ Barrier arrived;
    const BlockConfig& block = arguments.block;
    const Layout layout = DecoderTraits<Kind>::specialize(arguments.weights.geometry.layout);
    const Table table(arguments.table, layout, ldg_memory);
    const SplitKReduction<KernelConfig> reduction(arguments, ldg_memory + table.bytes(), arrived);
    const auto opened = warp.open(work);
    const KRange k = opened.k;
    const StoredScaling stored[] = {warp.stored_scaling(opened, 0), warp.stored_scaling(opened, 1)};
    if (is_first) {
      if (warp.thread() == 0) reduction.init();
      table.fill(warp.thread(), warp.threads());
      if constexpr (Table::kIsShared) __syncthreads();
    }
    const int lane = warp.lane;
    TokenCursor x(arguments, work, k, lane);
    RowScaling scaling[] = {stored[0].template scaling<SliceDecoder>(),
                            stored[1].template scaling<SliceDecoder>()};
    // The loop has no registers for the factors, and the reduction's memory is free until it ends.
    auto* const factors = reinterpret_cast<RowPair(*)[kSlicesInTile]>(ldg_memory + table.bytes());
#pragma unroll
    for (int i = 0; i < kSlicesInTile && !Kind::kValue.is_one_step(); ++i)
      factors[warp.thread()][i] = scaling[i].factor;

    WarpSums<kTokens> sums = {};
    const int trigger_from = k.end - block.pdl_lead * k.stride;
    const std::byte* start = opened.tile_row.tiles + layout.load_start(k.first);
#pragma unroll 1
    for (int tile = k.first; tile < k.end; tile += k.stride) {
      const TileView found = layout.view(start, tile);
      const TileView view{pin_global(found.tile), pin_global(found.superblock)};
      SliceDecoder slices[] = {{layout, {view, 0, lane}, scaling[0].gain},
                               {layout, {view, 1, lane}, scaling[1].gain}};
      // Weights never depend on the previous kernel, so the first tile is loaded while it ends.
      if (tile == k.first && !block.defers_wait) ptx::griddepcontrol_wait();
      if (tile >= trigger_from) ptx::griddepcontrol_launch_dependents();
      add_products(sums, slices, table.of_lane(lane), x.next(tile, k.stride));
      start += layout.distance(tile, k.stride);
    }
    if (k.first >= k.end) {
      ptx::griddepcontrol_wait();
      ptx::griddepcontrol_launch_dependents();
    }
    const WarpGrid<KernelConfig> same_warp = WarpGrid<KernelConfig>::again(arguments);
#pragma unroll
    for (int i = 0; i < kSlicesInTile && !Kind::kValue.is_one_step(); ++i)
      scaling[i].factor = factors[same_warp.thread()][i];
    same_warp.template finish<SliceDecoder, T>(sums, scaling, reduction);
  }

  /// An `mma` takes two neighbouring registers of x, which are four neighbouring columns. So its
  /// weights come from two decoded fragments, the low halves of both or the high ones.
  template <class LaneTable>
  __device__ static void add_products(WarpSums<kTokens>& sums,
                                      SliceDecoder (&slices)[kSlicesInTile], const LaneTable& table,
                                      const uint4* columns) {
    using Operands = Array<FragmentB<T>, 2>;
#pragma unroll
    for (int step = 0; step < 2; ++step) {
      const Operands tokens[] = {bit_cast<Operands>(load_cached(columns + 2 * step)),
                                 bit_cast<Operands>(load_cached(columns + 2 * step + 1))};
#pragma unroll
      for (int slice = 0; slice < kSlicesInTile; ++slice) {
        Array<std::uint32_t, 4> decoded[4];
#pragma unroll
        for (int i = 0; i < 4; ++i)
          decoded[i] = slices[slice].decode(2 * i + step, table).registers;
#pragma unroll
        for (int i = 0; i < 4; ++i) {
          const int half = i / 2;
          const auto& first = decoded[i % 2 * 2];
          const auto& second = decoded[i % 2 * 2 + 1];
          mma(sums[slice][0],
              FragmentA<T>(first[2 * half], first[2 * half + 1], second[2 * half],
                           second[2 * half + 1]),
              tokens[half][i % 2]);
        }
      }
    }
  }
};

}  // namespace subtile::cuda
