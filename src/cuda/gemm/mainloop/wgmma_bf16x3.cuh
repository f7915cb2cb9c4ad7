#pragma once

// A consumer warpgroup's products of x in three bf16 parts with exact codes. Each run of steps is
// summed apart and then added under its scales, while the next run's products are in flight. A
// stage's x is
//
//     part 0 | part 1 | part 2 | the sum of each run of each token, for the minimums
//
// and each part has two panels, as in `wgmma_rounded.cuh`.

#include <subtile/core.hpp>
#include <subtile/tile.cuh>

#include "cuda/dequant/exact_decoder.hpp"
#include "cuda/gemm/mainloop/wgmma.cuh"
#include "cuda/gemm/prologue/run_sums.hpp"

namespace subtile::cuda {

template <class KernelConfig, class Kind>
struct Bf16x3WgmmaProduct {
  using Traits = DecoderTraits<Kind>;
  using SliceDecoder = ExactDecoder<Kind>;
  using Table = ArgumentTable;
  using Input = float;
  static constexpr int kTokens = KernelConfig::kValue.tokens;
  static constexpr int kRegisters = KernelConfig::kValue.fixed_registers;
  static constexpr int kPartBytes = kTokens * kTokenTileBytes;
  static constexpr int kXBytes = KernelConfig::kValue.stage_x_bytes();
  static_assert(kTokens == RunSums::kTokens);
  using Descriptor = TileDescriptor<bfloat16_t, kTokens>;

  __device__ static Layout specialize(const Layout& layout) { return Traits::specialize(layout); }

  __device__ static int loaded_x_bytes(const GemmArguments& arguments) {
    return kBf16Parts * kPartBytes + (arguments.x.run_sums != nullptr ? RunSums::kBytes : 0);
  }

  __device__ static void prefetch_x(const TensorMap<2>& x) { prefetch(x); }

  __device__ static void load_x(const GemmArguments& arguments, const TensorMap<2>& x,
                                std::byte* stage, int first_token, int tile,
                                AnnouncedBytes announced) {
#pragma unroll
    for (int panel = 0; panel < 2 * kBf16Parts; ++panel) {
      load_tile(stage + panel * Descriptor::kPanelBytes, x,
                {first_token + panel / 2 * arguments.x.part_rows,
                 tile * Tile::kC + panel % 2 * Tile::kC / 2},
                announced);
    }
    if (arguments.x.run_sums == nullptr) return;
    memcpy_async(stage + kBf16Parts * kPartBytes,
                 arguments.x.run_sums + RunSums::start(first_token, tile, arguments.grid.k_tiles),
                 aligned_size_t<16>(RunSums::kBytes), announced);
  }

  __device__ static void multiply(Accumulator<float, kTokens>& sums, const CodeTable& table,
                                  const StoredScaling& stored, KRange k, const ConsumerWarp& warp,
                                  RingCursor& cursor) {
#pragma unroll 1
    for (int tile = k.first; tile < k.end; ++tile, warp.ring.advance(cursor)) {
      warp.ring.wait(cursor);
      SliceDecoder slice(warp.layout, warp.place(cursor, tile));
      const std::byte* const stage = warp.stage(cursor);
      Run runs[2];
#pragma unroll
      for (int run = 0; run <= kRuns; ++run) {
        if (run < kRuns) runs[run % 2].start(slice, table, Descriptor(stage), run);
        if (run == 0) continue;
        run < kRuns ? ptx::wgmma_wait_group<1>() : ptx::wgmma_wait_group<0>();
        runs[(run - 1) % 2].add_to(sums, stage, run - 1, warp);
      }
      warp.ring.release(cursor);
    }
    scale_rows(sums, stored.scaling<SliceDecoder>().factor);
  }

 private:
  static constexpr int kStepsInRun = run_steps(Kind::kValue);
  static constexpr int kRuns = kStepsInSlice / kStepsInRun;

  struct Run {
    Accumulator<float, kTokens> products;
    FragmentA<bfloat16_t> codes[Traits::kMostParts][kStepsInRun];
    GroupParams params;

    __device__ void start(SliceDecoder& slice, const CodeTable& table, Descriptor x, int run) {
#pragma unroll
      for (int step = 0; step < kStepsInRun; ++step) {
        slice.enter(run * kStepsInRun + step);
#pragma unroll
        for (int part = 0; part < Traits::kMostParts; ++part)
          codes[part][step] = slice.decode(run * kStepsInRun + step, part, table);
      }
      params = slice.params();
#pragma unroll
      for (auto& part : codes) pin_registers(part);
      ptx::wgmma_fence();
      // The tensor cores truncate their sums, so small products go first. Those of two lesser parts
      // are below f32's precision.
#pragma unroll
      for (int rank = kBf16Parts - 1; rank >= 0; --rank) {
#pragma unroll
        for (int i = 0; i < Traits::kMostParts * kStepsInRun; ++i) {
          const int part = i / kStepsInRun;
          if (part > rank) continue;
          wgmma(products, codes[part][i % kStepsInRun],
                x.advanced((rank - part) * kPartBytes).step(run * kStepsInRun + i % kStepsInRun),
                rank < kBf16Parts - 1 || i > 0);
        }
      }
      ptx::wgmma_commit_group();
    }

    __device__ void add_to(Accumulator<float, kTokens>& sums, const std::byte* stage, int run,
                           const ConsumerWarp& warp) {
      pin_registers(products);
#pragma unroll
      for (int i = 0; i < kTokens / 2; ++i) sums[i] += params.scale[i / 2 % 2] * products[i];
      if (warp.layout.offsets != Offsets::kMinimums) return;
#pragma unroll
      for (int first = 0; first < kTokens; first += 16) {
        const auto x_sums = bit_cast<Array<float, 4>>(load_words<4>(
            stage + kBf16Parts * kPartBytes + RunSums::index(run, first + warp.lane % 4 * 2) * 4));
#pragma unroll
        for (int i = 0; i < 8; ++i)
          sums[first / 2 + i] += params.offset[i / 2 % 2] * x_sums[i / 4 * 2 + i % 2];
      }
    }
  };
};

}  // namespace subtile::cuda
