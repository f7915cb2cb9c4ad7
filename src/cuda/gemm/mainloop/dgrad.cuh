#pragma once

// The transposed product `y = x · W`, as a gradient with respect to x needs it, from the same
// packed tiles as the forward one.
//
// A k iteration takes 128 × 128 weights. A block's warps decode and transpose those while the
// tensor cores multiply the ones before. So a stage holds the weights of one iteration and the x of
// the previous, and the loop runs once more than there are iterations.

#include <subtile/core.hpp>
#include <subtile/tile.cuh>

#include "cuda/dequant/rounded_decoder.hpp"
#include "cuda/gemm/mainloop/dgrad_loaders.cuh"
#include "cuda/gemm/mainloop/dgrad_transpose.cuh"
#include "cuda/gemm/mainloop/pin_register.cuh"
#include "cuda/gemm/scheduler/tile_scheduler.cuh"

namespace subtile::cuda {

template <class KernelConfig, class Kind, class T>
class DgradMainloop {
  using Traits = DecoderTraits<Kind>;
  using SliceDecoder = RoundedDecoder<Kind, T>;
  static constexpr int kTokens = KernelConfig::kValue.tokens;
  static constexpr bool kHasWgmma = KernelConfig::kValue.uses_wgmma();
  using WarpSums = Accumulator<float, kTokens>;

 public:
  __device__ static void run(const GemmArguments& arguments, const TensorMap<2>& x) {
    extern __shared__ __align__(tile_alignment(TileSwizzle::k128)) std::byte dgrad_memory[];
    __shared__ Barrier barriers[kMostDgradStages];
    DgradMainloop(arguments, pin_shared(dgrad_memory)).multiply(x, barriers);
  }

 private:
  __device__ DgradMainloop(const GemmArguments& arguments, std::byte* memory)
      : arguments_(arguments),
        layout_(Traits::specialize(arguments.weights.geometry.layout)),
        block_(arguments, TileScheduler<KernelConfig>(arguments.scheduler, arguments.grid).tile(),
               layout_, kTokens, memory + DgradMemory::kDecodedBytes),
        transpose_(memory, block_.warp, block_.lane) {}

  __device__ void multiply(const TensorMap<2>& x, Barrier* barriers) {
    Loader loader(arguments_, block_, x, barriers);
    const std::int8_t exponent = *arguments_.shared_exponent;
    loader.start();
    const Gains gains = SliceDecoder::gains({exponent, exponent});
    // A decoder may scale its two rows differently, which one sum could not undo.
    const Gains unit = SliceDecoder::gains({0, 0});
    const RowPair gain{gains.before[0], gains.before[1] * (unit.after[1] / unit.after[0])};

    WarpSums sums = {};
    RingCursor cursor;
    int free = arguments_.block.stages - 1;
#pragma unroll 1
    for (int iteration = block_.k.first; iteration <= block_.k.end; ++iteration) {
      loader.wait(cursor);
      // This stage has landed and the last iteration's steps are put. The stage before has been
      // read.
      __syncthreads();
      const std::byte* const stage = block_.stage(cursor.stage);
      if (iteration > block_.k.first) {
        if constexpr (kHasWgmma) {
          start_wgmma(sums, stage);
        } else {
          run_mma(sums, stage);
        }
      }
      loader.load(free);
      if (iteration < block_.k.end) decode(stage, iteration, gain);
      transpose_.flip();
      if constexpr (kHasWgmma) ptx::wgmma_wait_group<0>();
      free = cursor.stage;
      cursor.advance(arguments_.block.stages);
    }
    pin_registers(sums);
    store(sums, gains.after[0]);
  }

  static constexpr bool kIsShortOfRegisters =
      KernelConfig::kValue.fixed_registers <= 128 && kTokens >= 64 && !Traits::kIsFixed;
  using Loader = std::conditional_t<kHasWgmma, DgradTmaLoader, DgradCpAsyncLoader<Traits, kTokens>>;

  /// A row's factor cannot wait for the sums, which mix all rows, so it goes into the scales.
  __device__ RowPair gain_of_rows(const std::byte* stage, RowPair gain) const {
    const int row = block_.warp * Step::kH + first_row_of_lane(block_.lane);
    if (block_.weights.factors != nullptr) {
      const auto factors = *reinterpret_cast<const RowPair*>(stage + block_.memory.factor_at(row));
      gain = {gain[0] * factors[0], gain[1] * factors[1]};
    }
    const auto* const exponents =
        reinterpret_cast<const std::int8_t*>(stage + block_.memory.exponent_at(row));
    return {exponents[0] == kNotFinite ? NAN : gain[0], exponents[1] == kNotFinite ? NAN : gain[1]};
  }

  __device__ void decode(const std::byte* stage, int iteration, const RowPair& gain) const {
    __syncwarp();  // Every lane has taken from the slots that are filled here.
    const int tile = block_.warp / kSlicesInTile;
    if (iteration * kDgradTiles + tile >= block_.end_tile_row) {
#pragma unroll 1
      for (int step = 0; step < kStepsInSlice; ++step) transpose_.put(step, FragmentA<T>{});
      return;
    }
    const SlicePlace place{layout_.view(stage + block_.memory.tile_at(tile), block_.tile_column),
                           block_.warp % kSlicesInTile, block_.lane};
    SliceDecoder slice(layout_, place, gain_of_rows(stage, gain));
#pragma unroll
    for (int step = 0; step < kStepsInSlice; ++step)
      transpose_.put(step, slice.decode(step, arguments_.table));
  }

  __device__ void start_wgmma(WarpSums& sums, const std::byte* x) const {
    FragmentA<T> weights[kDgradWarps];
#pragma unroll
    for (int i = 0; i < kDgradWarps; ++i) weights[i] = transpose_.take<T>(i);
    const TileDescriptor<T, kTokens> descriptor(x);
    pin_registers(weights);
    ptx::wgmma_fence();
#pragma unroll
    for (int i = 0; i < kDgradWarps; ++i) {
      wgmma(sums, weights[i], descriptor.step(i));
      if (kIsShortOfRegisters && i + 1 == kDgradWarps / 2) ptx::wgmma_commit_group();
    }
    ptx::wgmma_commit_group();
    if constexpr (kIsShortOfRegisters) ptx::wgmma_wait_group<1>();  // Frees half of `weights`.
  }

  __device__ void run_mma(WarpSums& sums, const std::byte* x) const {
    constexpr int kEighths = kTokens / 8;
    const Position at = FragmentB<T>::ldmatrix_position(block_.lane);
#pragma unroll
    for (int slice = 0; slice < kDgradWarps; slice += 2) {
      const FragmentA<T> weights[] = {transpose_.take<T>(slice), transpose_.take<T>(slice + 1)};
      const std::byte* const row =
          x + block_.memory.x_at(at.column, (slice * Step::kH + at.row) * 2);
#pragma unroll
      for (int eighth = 0; eighth < kEighths; ++eighth) {
        if (eighth == kEighths / 2 && block_.tokens <= kTokens / 2) break;
        const auto tokens = bit_cast<Array<FragmentB<T>, 2>>(
            ptx::ldmatrix<4>(row + 8 * eighth * DgradMemory::kPanelRowBytes));
        Accumulator<float> part;
#pragma unroll
        for (int i = 0; i < 4; ++i) part[i] = sums[4 * eighth + i];
        mma(part, weights[0], tokens[0]);
        mma(part, weights[1], tokens[1]);
#pragma unroll
        for (int i = 0; i < 4; ++i) sums[4 * eighth + i] = part[i];
      }
    }
  }

  __device__ void store(const WarpSums& sums, float factor) const {
    const PartialSums& partial = arguments_.partial_sums;
    const int token = block_.lane % 4 * 2;
    float* target = partial.row(blockIdx.y, block_.first_token + token) +
                    block_.tile_column * Tile::kC + block_.warp * Step::kC + block_.lane / 4 * 2;
    const std::int64_t stride = partial.padded_columns;
#pragma unroll
    for (int eighth = 0; eighth < kTokens / 8; ++eighth, target += 8 * stride) {
#pragma unroll
      for (int i = 0; i < 2; ++i) {
        if (8 * eighth + i < block_.tokens - token) {
          *reinterpret_cast<float2*>(target + i * stride) = {sums[4 * eighth + i] * factor,
                                                             sums[4 * eighth + 2 + i] * factor};
        }
      }
    }
  }

  const GemmArguments& arguments_;
  const Layout layout_;
  const DgradBlock block_;
  DgradTranspose transpose_;
};

}  // namespace subtile::cuda
