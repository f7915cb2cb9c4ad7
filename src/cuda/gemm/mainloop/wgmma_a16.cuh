#pragma once

// A consumer warpgroup's products of 16-bit activations. While one warpgroup decodes its slices
// into registers, the other's `wgmma`s run. A stage's x is
//
//     columns 0 to 63 | columns 64 to 127

#include <optional>

#include <subtile/core.hpp>
#include <subtile/tile.cuh>

#include "cuda/dequant/rounded_decoder.hpp"
#include "cuda/gemm/mainloop/wgmma.cuh"

namespace subtile::cuda {

template <class KernelConfig, class Kind, class T>
struct A16Product {
  using Input = T;
  using SliceDecoder = RoundedDecoder<Kind, T>;
  static constexpr int kTokens = KernelConfig::kValue.tokens;
  static constexpr int kRegisters = KernelConfig::kValue.registers(Kind::kValue, true);
  static constexpr int kXBytes = kTokens * kTokenTileBytes;
  static constexpr int kTableBytes = KernelConfig::kValue.table_bytes(Kind::kValue.layout);
  static constexpr int kBits = DecoderTraits<Kind>::kBits;
  /// Whether it starts on the next tile while this one's products run. On an H100 that gains up to
  /// 4% from 64 tokens on, but takes registers and holds a second stage.
  static constexpr bool kLooksAhead =
      kBits <= 8 && (kTokens >= 96 || (kTokens == 64 && Kind::kValue.use == Use::kCommonest));
  /// Steps that are decoded while the ones before them multiply.
  static constexpr int kBatch = kLooksAhead ? 4 : 2;
  using Descriptor = TileDescriptor<T, kTokens>;

  __device__ static Layout specialize(const Layout& layout) {
    return DecoderTraits<Kind>::specialize(layout);
  }

  /// The rest of a stage's rows keep whatever they hold, since their sums are never stored.
  __device__ static int loaded_x_bytes(const TileGrid& grid) {
    return grid.tile_tokens * kTokenTileBytes;
  }

  __device__ static void prefetch_x(const TensorMap<2>& x) { prefetch(x); }

  __device__ static void load_x(const GemmArguments&, const TensorMap<2>& x, std::byte* stage,
                                int first_token, int tile, AnnouncedBytes announced) {
#pragma unroll
    for (int panel = 0; panel < kXBytes / Descriptor::kPanelBytes; ++panel) {
      const int column = tile * Tile::kC + panel * Descriptor::kRowBytes / sizeof(T);
      load_tile(stage + panel * Descriptor::kPanelBytes, x, {first_token, column}, announced);
    }
  }

  template <class Table>
  __device__ static void multiply(Accumulator<float, kTokens>& sums, const Table& table,
                                  const StoredScaling& stored, KRange k, const ConsumerWarp& warp,
                                  RingCursor& cursor) {
    const RowScaling scaling = stored.scaling<SliceDecoder>();
    FragmentA<T> weights[2][kBatch];
    int tile = k.first;
    const auto open_tile = [&] {
      warp.ring.wait(cursor);
      return SliceDecoder(warp.layout, warp.place(cursor, tile), scaling.gain);
    };
    const auto decode = [&](SliceDecoder& slice, int batch) {
#pragma unroll
      for (int i = 0; i < kBatch; ++i)
        weights[batch % 2][i] = slice.decode(batch * kBatch + i, table);
      pin_registers(weights[batch % 2]);
    };
    const auto start_products = [&](SliceDecoder& slice) {
      const Descriptor x(warp.stage(cursor));
#pragma unroll
      for (int batch = 0; batch < kStepsInSlice / kBatch; ++batch) {
        if (batch > 1) ptx::wgmma_wait_group<1>();  // Frees this half of `weights`.
        if (batch > 0 || !kLooksAhead) decode(slice, batch);
        ptx::wgmma_fence();
#pragma unroll
        for (int i = 0; i < kBatch; ++i)
          wgmma(sums, weights[batch % 2][i], x.step(batch * kBatch + i));
        ptx::wgmma_commit_group();
      }
    };
    std::optional<SliceDecoder> slice;
    if constexpr (kLooksAhead) decode(slice.emplace(open_tile()), 0);
#pragma unroll 1
    do {  // The planner leaves no block without a tile.
      if constexpr (!kLooksAhead) slice = open_tile();
      start_products(*slice);
      const RingCursor current = cursor;
      warp.ring.advance(cursor);
      if (++tile < k.end && kLooksAhead) {
        slice = open_tile();
        ptx::wgmma_wait_group<1>();
        decode(*slice, 0);
      }
      // A product left in flight across the loop's back edge makes ptxas serialise all of them.
      ptx::wgmma_wait_group<0>();
      warp.ring.release(current);
    } while (tile < k.end);
    pin_registers(sums);
    scale_rows(sums, scaling.factor);
  }
};

}  // namespace subtile::cuda
