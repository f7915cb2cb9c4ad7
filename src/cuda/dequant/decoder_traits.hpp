#pragma once

// What the decoders of a slice share. Those decoders are all that a mainloop knows about formats.

#include <cstdint>
#include <type_traits>

#include <subtile/tile/fragment.hpp>

#include "cuda/dequant/codes.hpp"
#include "cuda/dequant/codeword_reader.hpp"
#include "cuda/dequant/decoders.hpp"
#include "cuda/layout/load_params.hpp"

namespace subtile::cuda {

/// The compile-time facts of one of `Decoders`.
template <class Kind, Arrangement Lanes = Arrangement::kStriped>
struct DecoderTraits {
  static constexpr bool kIsBlocked = Lanes == Arrangement::kBlocked;
  static constexpr bool kIsFixed = Kind::kValue.is_fixed;
  static constexpr Values kValues = Kind::kValue.layout.values;
  static constexpr int kBits = Kind::kValue.layout.bits;
  static constexpr bool kIsDense = kBits > 8;
  static constexpr int kGroupsShift = kIsDense ? 0 : Kind::kValue.layout.groups_shift;
  static constexpr int kGroups = 1 << kGroupsShift;
  static constexpr int kStepsInGroup = kStepsInSlice / kGroups;
  /// The bytes that a tile's codes take at least.
  static constexpr int kCodeBytes =
      kValues == Values::kCodebook ? Plane::kRoundBytes : Kind::kValue.layout.scales_start;
  /// How many bf16 parts the exact `T[code] − zero` may need.
  static constexpr int kMostParts = kValues == Values::kTable || kValues == Values::kF32 ? 3
                                    : kValues == Values::kF16                            ? 2
                                                                                         : 1;
  static constexpr int kZero = kIsFixed && Kind::kValue.layout.offsets != Offsets::kZeroPoints
                                   ? constant_zero(Kind::kValue.layout)
                                   : kAnyZero;
  using Codes =
      std::conditional_t<kValues == Values::kCodebook,
                         CodewordReader<Kind::kValue.layout.codewords.parts,
                                        Kind::kValue.layout.codewords.sign_bytes != 0, Lanes>,
                         CodeReader<kValues, kBits, kZero, Lanes>>;
  using Stored = std::conditional_t<kValues == Values::kF16, half_t,
                                    std::conditional_t<kBits == 16, bfloat16_t, float>>;

  /// `given`, with all that the decoder knows of it made constant for the compiler.
  SUBTILE_HOST_DEVICE static constexpr Layout specialize(const Layout& given) {
    constexpr Layout kKnown = Kind::kValue.layout;
    if constexpr (kIsFixed) return kKnown;
    Layout layout = given;
    layout.bits = kKnown.bits;
    layout.values = kKnown.values;
    layout.codewords.parts = kKnown.codewords.parts;
    if constexpr (kValues == Values::kCodebook) {
      layout.superblock_bytes = kKnown.superblock_bytes;
    } else {
      layout.slice_bytes = kKnown.slice_bytes;
      layout.scales_start = kKnown.scales_start;
    }
    if constexpr (kValues != Values::kInteger) layout.offsets = Offsets::kNone;
    return layout;
  }
};

/// The exponents of a lane's two rows (see `row_range.hpp`).
using Exponents = Array<std::int8_t, 2>;

/// What a decoder is given to bring its rows into range, and what undoes that in the sums.
struct Gains {
  RowPair before{1, 1};
  RowPair after{1, 1};
};

SUBTILE_HOST_DEVICE inline float power_of_two(int exponent) {
  return bit_cast<float>((127 + exponent) << 23);
}

/// The parameters of a slice's groups. The four lanes of a quad have the same two rows, so each
/// reads a quarter of the groups. In the striped arrangement they pass them round by shuffles.
template <class Traits, class Params>
class QuadParams {
 public:
  /// `convert(GroupParams)` gives what is kept of a group.
  template <class Convert>
  SUBTILE_HOST_DEVICE QuadParams(const Layout& layout, const SlicePlace& place, const RowPair& gain,
                                 Convert convert) {
    const int first = first_group(place.lane);
    if constexpr (Traits::kIsDense) {
      own_[0] = convert({{1, 1}, {}});
    } else if constexpr (Traits::kIsFixed) {
      SUBTILE_UNROLL
      for (int i = 0; i < kOwn; ++i) {
        own_[i] = convert(
            with_bias(layout, load_params(layout, place.view, place.row(), first + i, gain)));
      }
    } else {
      own_ = load_general_params<Traits::kGroupsShift, kOwn>(layout, place.view, place.row(), first,
                                                             gain, convert);
    }
  }

  /// From `load(first, i)`, which gives the parameters of group `first + i`. `first` is even if a
  /// tile has eight groups.
  template <class Load>
  SUBTILE_HOST_DEVICE QuadParams(int lane, Load load) {
    SUBTILE_UNROLL
    for (int i = 0; i < kOwn; ++i) own_[i] = load(first_group(lane), i);
  }

  /// Whether a step's parameters may differ from those of the step that was decoded before it.
  SUBTILE_HOST_DEVICE static constexpr bool change_at(int step) {
    return Traits::kIsBlocked || step % Traits::kStepsInGroup == 0;
  }

  /// The whole warp calls this together.
  SUBTILE_HOST_DEVICE Params of_step(int step) const {
    if constexpr (Traits::kIsBlocked) return own_[step % kOwn];
    const int group = step / Traits::kStepsInGroup;
    using Words = Array<std::uint32_t, sizeof(Params) / 4>;
    auto words = bit_cast<Words>(own_[group % kOwn]);
#ifdef __CUDA_ARCH__
    if constexpr (kSharers > 1) {
      SUBTILE_UNROLL
      for (int i = 0; i < Words::kElements; ++i) {
        words[i] = __shfl_sync(~0U, words[i], group / kOwn, kSharers);
      }
    }
#endif
    return bit_cast<Params>(words);
  }

 private:
#ifdef __CUDA_ARCH__
  static constexpr bool kIsDealt = true;
#else
  // The host has no shuffles, so there a striped lane reads every group itself.
  static constexpr bool kIsDealt = Traits::kIsBlocked;
#endif
  static constexpr int kSharers = !kIsDealt ? 1 : Traits::kGroups < 4 ? Traits::kGroups : 4;
  static constexpr int kOwn = Traits::kGroups / kSharers;

  SUBTILE_HOST_DEVICE static int first_group(int lane) {
    return Traits::kIsBlocked ? (lane & 3) * Traits::kGroups >> 2 : (lane & (kSharers - 1)) * kOwn;
  }

  std::array<Params, kOwn> own_;
};

}  // namespace subtile::cuda
