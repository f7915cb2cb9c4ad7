#pragma once

// A consumer warpgroup's products with weights that are rounded to x's type: f16, bf16 or E4M3.
// While one warpgroup decodes its slices into registers, the other's `wgmma`s run. A stage's x is
// in panels of 128 bytes a token, so with 16 bits it is
//
//     columns 0 to 63 | columns 64 to 127

#include <optional>

#include <subtile/core.hpp>
#include <subtile/tile.cuh>

#include "cuda/dequant/fp8_decoder.hpp"
#include "cuda/dequant/rounded_decoder.hpp"
#include "cuda/gemm/mainloop/wgmma.cuh"

namespace subtile::cuda {

template <class KernelConfig, class Kind, class T>
struct RoundedWgmmaProduct {
  static constexpr bool kIsFp8 = std::is_same_v<T, float_e4m3_t>;
  using Input = T;
  using Decoded = std::conditional_t<kIsFp8, half_t, T>;
  using SliceDecoder = std::conditional_t<kIsFp8, Fp8Decoder<Kind>, RoundedDecoder<Kind, Decoded>>;
  using Table = BlockTable<KernelConfig, Kind, Decoded>;
  static constexpr int kTokens = KernelConfig::kValue.tokens;
  static constexpr int kRegisters = KernelConfig::kValue.registers(Kind::kValue, true);
  static constexpr int kXBytes = KernelConfig::kValue.stage_x_bytes();
  static constexpr int kFragments = Tile::kC / FragmentA<T>::kDepth;
  /// Whether it starts on the next tile while this one's products run. On an H100 that gains up to
  /// 4% from 64 tokens on, but takes registers and holds a second stage.
  static constexpr bool kLooksAhead =
      DecoderTraits<Kind>::kBits <= 8 &&
      (kTokens >= 96 || (kTokens == 64 && Kind::kValue.use == Use::kCommonest));
  /// Fragments that are decoded while the ones before them multiply.
  static constexpr int kBatch = kFragments / (kLooksAhead ? 2 : 4);
  using Descriptor = TileDescriptor<T, kTokens>;

  __device__ static Layout specialize(const Layout& layout) {
    return DecoderTraits<Kind>::specialize(layout);
  }

  /// The rest of a stage's rows keep whatever they hold, since their sums are never stored.
  __device__ static int loaded_x_bytes(const GemmArguments& arguments) {
    return arguments.grid.tile_tokens * (kXBytes / kTokens);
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

  template <class LaneTable>
  __device__ static void multiply(Accumulator<float, kTokens>& sums, const LaneTable& table,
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
      for (int batch = 0; batch < kFragments / kBatch; ++batch) {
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
