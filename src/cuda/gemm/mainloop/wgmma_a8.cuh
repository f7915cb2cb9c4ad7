#pragma once

#include "cuda/dequant/a8_decoder.hpp"
#include "cuda/gemm/mainloop/wgmma.cuh"
#include "cuda/gemm/prologue/quantized_x.hpp"

namespace subtile::cuda {

/// Multiplies a tile at a time on the int8 tensor cores, and adds its sums to the f32 ones under
/// the scales of their rows and tokens. One warpgroup does that while the other's products run.
template <class KernelConfig, class Kind>
struct A8Product {
  using SliceDecoder = A8Decoder<Kind>;
  using Table = ArgumentTable;
  using Input = std::int8_t;
  static constexpr int kTokens = QuantizedX::kTokens;
  static constexpr int kRegisters = KernelConfig::kValue.fixed_registers;
  static constexpr int kXBytes = QuantizedX::kBytes;
  static constexpr bool kTakesFactors = false;
  static_assert(KernelConfig::kValue.tokens == kTokens);

  __device__ static Layout specialize(Layout layout) {
    layout.superblock_bytes = 0;
    return layout;
  }

  __device__ static Gains gains(Exponents) { return {}; }

  __device__ static int loaded_x_bytes(const GemmArguments&) { return kXBytes; }

  __device__ static void prefetch_x(const TensorMap<2>&) {}

  __device__ static void load_x(const GemmArguments& arguments, const TensorMap<2>&,
                                std::byte* stage, int first_token, int tile,
                                AnnouncedBytes announced) {
    const std::int64_t block =
        std::int64_t{first_token / kTokens} * arguments.weights.geometry.tile_columns + tile;
    memcpy_async(stage, arguments.x.data + block * kXBytes, aligned_size_t<16>(kXBytes), announced);
  }

  __device__ static void multiply(Accumulator<float, kTokens>& sums, const CodeTable&,
                                  const StoredScaling& stored, KRange k, const ConsumerWarp& warp,
                                  RingCursor& cursor) {
    // With the factor among the scales, a huge x under tiny weights does not overflow.
    const RowPair factor = stored.scaling<A8Product>().factor;
    warp.ring.wait(cursor);
    SliceDecoder slice(warp.layout, warp.place(cursor, 0), factor);
#pragma unroll 1
    for (int left = k.end - k.first; left > 0; --left) {
      const RingCursor current = cursor;
      const TileDescriptor<Input, kTokens> x(warp.stage(current));
      Accumulator<std::int32_t, kTokens> products;
      pin_registers(slice.fragments);
      ptx::wgmma_fence();
#pragma unroll
      for (int i = 0; i < kStepsInSlice / 2; ++i)
        wgmma(products, slice.fragments[i], x.step(i), i > 0);
      ptx::wgmma_commit_group();

      Array<float, 4> scales[kTokens / 16];
#pragma unroll
      for (int i = 0; i < kTokens / 16; ++i) {
        const int index = QuantizedX::scale_index(16 * i + warp.lane % 4 * 2);
        scales[i] = bit_cast<Array<float, 4>>(
            load_words<4>(warp.stage(current) + QuantizedX::kScalesStart + index * 4));
      }
      warp.ring.advance(cursor);
      // The next tile is decoded among this one's sums, which hides the time that loads take. After
      // the last tile that one is decoded again, which is cheaper than a branch.
      const RingCursor following = left > 1 ? cursor : current;
      warp.ring.wait(following);

      ptx::wgmma_wait_group<0>();
      pin_registers(products);
      const RowPair row_scale = slice.scale;
      slice = SliceDecoder(warp.layout, warp.place(following, 0), factor);
      warp.ring.release(current);
#pragma unroll
      for (int i = 0; i < kTokens / 2; ++i) {
        const float scale = scales[i / 8][i / 4 % 2 * 2 + i % 2] * row_scale[i / 2 % 2];
        sums[i] += static_cast<float>(products[i]) * scale;
      }
    }
  }
};

}  // namespace subtile::cuda
