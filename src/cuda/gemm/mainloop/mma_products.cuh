#pragma once

// One warp's product of one tile of weights with its tokens, by `mma.sync`, in two precisions.

#include <subtile/core.hpp>
#include <subtile/tile.cuh>

#include "cuda/dequant/exact_decoder.hpp"
#include "cuda/dequant/rounded_decoder.hpp"
#include "cuda/gemm/mainloop/warp_grid.cuh"

namespace subtile::cuda {

/// One tile's columns of x in shared memory: a row for each token, then the next part's rows.
/// In a narrow tile only the tokens that exist have a row, which leaves more room for weights in
/// flight. A wide one has them all, zeros for the rest, which makes the addresses constant.
struct TokenTile {
  /// Spreads the same 16 bytes of eight neighbouring rows over all the banks.
  using Banks = Swizzle<3, 4, 4>;
  static_assert(count_bank_conflicts<16>([](int lane) {
                  return Banks::apply(lane % 8 * kTokenTileBytes + lane / 8 * 16);
                }) == 0);

  const std::byte* rows;
  int tokens;

  /// The operands of two steps for eight tokens. Tokens that do not exist repeat the last one.
  template <class T, bool IsWide = false>
  __device__ Array<FragmentB<T>, 2> load(int part, int first_token, int step, int lane) const {
    const Position at = FragmentB<T>::ldmatrix_position(lane);
    // The swizzle repeats every eight rows, so eight that all exist are the first eight moved down.
    const int skipped = IsWide ? first_token : 0;
    const int row = IsWide ? at.column : part * tokens + min(first_token + at.column, tokens - 1);
    // Steps advance by XOR, which commutes with the swizzle, so its result is computed only once.
    const int offset = Banks::apply(row * kTokenTileBytes + at.row * 2) ^ step * Step::kC * 2;
    return bit_cast<Array<FragmentB<T>, 2>>(
        ptx::ldmatrix<4>(rows + offset + skipped * kTokenTileBytes));
  }
};

/// Multiplies by weights that are rounded to x's type.
template <class Kind, class T, int Tokens, bool IsWide>
struct RoundedProduct {
  using SliceDecoder = RoundedDecoder<Kind, T>;
  static constexpr int kParts = 1;
  static constexpr bool kIsShortOfRegisters = Tokens >= 64 && !DecoderTraits<Kind>::kIsFixed;

  template <class Table>
  __device__ static void add(WarpSums<Tokens>& sums, const Layout& layout, const Table& table,
                             TileView view, const RowScaling (&scaling)[kSlicesInTile], TokenTile x,
                             int columns, int lane) {
    SliceDecoder slices[] = {{layout, {view, 0, lane}, scaling[0].gain},
                             {layout, {view, 1, lane}, scaling[1].gain}};
#pragma unroll
    for (int step = 0; step < kStepsInSlice; step += 2) {
      FragmentA<T> weights[2][kSlicesInTile];
#pragma unroll
      for (int i = 0; i < 2 * kSlicesInTile; ++i) {
        weights[i / 2][i % 2] = slices[i % 2].decode(step + i / 2, table);
      }
#pragma unroll
      for (int eighth = 0; eighth < Tokens / 8; ++eighth) {
        // This also keeps ptxas from starting more loads than there are registers for.
        if (eighth == 12 && x.tokens <= 8 * eighth) break;
        const auto tokens = x.load<T, IsWide>(0, 8 * eighth, step, lane);
#pragma unroll
        for (int i = 0; i < 2 * kSlicesInTile; ++i) {
          mma(sums[i % 2][eighth], weights[i / 2][i % 2], tokens[i / 2]);
        }
      }
      // Beside skipping padding, this stops ptxas from decoding the whole tile first and spilling.
      if (kIsShortOfRegisters && step == 2 && columns <= 4 * Step::kC) return;
    }
  }
};

/// Multiplies exact codes by the exact parts of x, and scales each group's sums in f32. That also
/// keeps the tensor cores' sums short, which matters because they truncate where f32 would round.
template <class Kind, int Tokens>
struct Bf16x3Product {
  using Input = bfloat16_t;
  using SliceDecoder = ExactDecoder<Kind>;
  static constexpr int kParts = kBf16Parts;

  __device__ static void add(WarpSums<Tokens>& sums, const Layout& layout, const CodeTable& table,
                             TileView view, const RowScaling (&)[kSlicesInTile], TokenTile x,
                             int columns, int lane) {
    using Traits = DecoderTraits<Kind>;
    constexpr int kEighths = Tokens / 8;
    constexpr int kStepsInSum = Traits::kStepsInGroup < 2 ? 1 : 2;
    SliceDecoder slices[] = {{layout, {view, 0, lane}}, {layout, {view, 1, lane}}};
    const bool has_bias = layout.offsets == Offsets::kMinimums;
    const int weight_parts = SliceDecoder::part_count(table);
    FragmentA<Input> ones;
    ones.registers.fill(pair_bits(pack_pair<Input>(1, 1)));

    WarpSums<Tokens> group_sums = {};
    Sums x_sums[kEighths] = {};  // What a group's bias is multiplied by.
    Array<FragmentB<Input>, 2> tokens[kParts][kEighths];
#pragma unroll
    for (int step = 0; step < kStepsInSlice; ++step) {
#pragma unroll
      for (int i = 0; i < kParts * kEighths && step % 2 == 0; ++i) {
        tokens[i / kEighths][i % kEighths] =
            x.load<Input>(i / kEighths, i % kEighths * 8, step, lane);
      }
      // Small parts go first. Products of two lesser parts are below f32's precision.
      const auto multiply = [&](Sums(&target)[kEighths], const FragmentA<Input>& codes, int part) {
#pragma unroll
        for (int x_part = kParts - 1 - part; x_part >= 0; --x_part) {
#pragma unroll
          for (int i = 0; i < kEighths; ++i) mma(target[i], codes, tokens[x_part][i][step % 2]);
        }
      };
      if (has_bias) multiply(x_sums, ones, 0);
#pragma unroll
      for (int slice = 0; slice < kSlicesInTile; ++slice) {
        slices[slice].enter(step);
#pragma unroll
        for (int part = Traits::kMostParts - 1; part >= 0; --part) {
          if (part == 0 || part < weight_parts) {
            multiply(group_sums[slice], slices[slice].decode(step, part, table), part);
          }
        }
      }

      if ((step + 1) % kStepsInSum != 0) continue;
#pragma unroll
      for (int eighth = 0; eighth < kEighths; ++eighth) {
#pragma unroll
        for (int slice = 0; slice < kSlicesInTile; ++slice) {
          const GroupParams& params = slices[slice].params();
#pragma unroll
          for (int i = 0; i < 4; ++i) {
            sums[slice][eighth][i] += params.scale[i / 2] * group_sums[slice][eighth][i];
            if (has_bias) sums[slice][eighth][i] += params.offset[i / 2] * x_sums[eighth][i];
          }
          group_sums[slice][eighth] = {};
        }
        x_sums[eighth] = {};
      }
      // Beside skipping padding, this stops ptxas from starting every group at once and spilling.
      if ((step + 1) * Step::kC >= columns) return;
    }
  }
};

}  // namespace subtile::cuda
