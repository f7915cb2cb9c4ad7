#pragma once

// Turns a slice into tensor core operands of the activations' type.

#include <algorithm>
#include <cstdint>
#include <type_traits>

#include "cuda/dequant/decoder_traits.hpp"

namespace subtile::cuda {

/// One row's half of a pair, twice. The hardware does this for free within an operation.
template <class T>
SUBTILE_HOST_DEVICE inline Pair<T> of_row(Pair<T> pair, int row) {
  return row == 0 ? broadcast_low(pair) : broadcast_high(pair);
}

/// Decodes in two operations a register: the exact `T[code] − zero`, and then its scaling.
template <class Kind, class T, Arrangement Lanes = Arrangement::kStriped>
class TwoStepDecoder {
  using Traits = DecoderTraits<Kind, Lanes>;
  static constexpr bool kHasOffsets = Traits::kIsFixed
                                          ? Kind::kValue.layout.offsets != Offsets::kNone
                                          : Traits::kValues == Values::kInteger;
  /// The scale, and the offset if there can be one.
  using Params = Array<Pair<T>, kHasOffsets ? 2 : 1>;

 public:
  /// Whether the power of two of a small factor should go into the gain. A bf16 x reaches the top
  /// of f32's range, so sums that are yet to be scaled down could overflow.
  static constexpr bool kTakesFactors = !std::is_same_v<T, half_t> && !Traits::kIsDense &&
                                        (!Traits::kIsFixed || Traits::kValues != Values::kInteger);

  SUBTILE_HOST_DEVICE static Gains gains(Exponents exponents) {
    if constexpr (!std::is_same_v<T, half_t>) return {};
    return {{power_of_two(exponents[0]), power_of_two(exponents[1])},
            {power_of_two(-exponents[0]), power_of_two(-exponents[1])}};
  }

  SUBTILE_HOST_DEVICE TwoStepDecoder(const Layout& layout, const SlicePlace& place,
                                     const RowPair& gain)
      : codes_(layout, place),
        params_(layout, place, gain,
                [&](const GroupParams& params) {
                  Params packed{};
                  packed[0] = pack_pair<T>(params.scale[0], params.scale[1]);
                  if constexpr (kHasOffsets) {
                    packed[1] = layout.offsets == Offsets::kZeroPoints
                                    ? biased_zeros(params.offset[0], params.offset[1])
                                    : pack_pair<T>(params.offset[0], params.offset[1]);
                  }
                  return packed;
                }),
        gain_(gain),
        zero_(biased_zeros(constant_zero(layout), constant_zero(layout))),
        has_zero_points_(layout.offsets == Offsets::kZeroPoints) {}

  /// Steps must come in order, and the whole warp calls this together.
  template <class Table>
  SUBTILE_HOST_DEVICE FragmentA<T> decode(int step, const Table& table) {
    codes_.fetch(step);
    FragmentA<T> weights;
    if constexpr (Traits::kIsDense) {
      SUBTILE_UNROLL
      for (int i = 0; i < 4; ++i) {
        const auto stored = codes_.template dense<typename Traits::Stored>(step, i);
        if constexpr (std::is_same_v<typename Traits::Stored, T>) {
          weights.registers[i] = pair_bits(stored);
        } else {
          weights.registers[i] =
              pair_bits(pack_pair<T>(stored[0] * gain_[i % 2], stored[1] * gain_[i % 2]));
        }
      }
    } else {
      if (params_.change_at(step)) enter_group(params_.of_step(step));
      const StepValues<T> values = codes_.values(step, zero_, table);
      SUBTILE_UNROLL
      for (int i = 0; i < 4; ++i) {
        const Pair<T> scale = of_row(scale_, i % 2);
        weights.registers[i] = pair_bits(kHasOffsets ? fma(values[i], scale, of_row(bias_, i % 2))
                                                     : multiply(values[i], scale));
      }
    }
    return weights;
  }

 private:
  SUBTILE_HOST_DEVICE static Pair<T> biased_zeros(float first, float second) {
    return Traits::Codes::template biased_zeros<T>(first, second);
  }

  SUBTILE_HOST_DEVICE void enter_group(const Params& params) {
    scale_ = params[0];
    if constexpr (kHasOffsets) {
      zero_ = has_zero_points_ ? params[1] : zero_;
      bias_ = has_zero_points_ ? Pair<T>{} : params[1];
    }
  }

  typename Traits::Codes codes_;
  QuadParams<Traits, Params> params_;
  RowPair gain_;
  Pair<T> zero_;
  Pair<T> scale_{};
  Pair<T> bias_{};
  bool has_zero_points_;
};

/// Decodes codes of 2 to 4 bits in one operation a register, `code · scale + bias`, on codes that
/// were only masked. That matters because 16-bit arithmetic takes issue slots from the tensor
/// cores.
///
/// A masked code is a tiny subnormal, so the scale is raised to the top of T's range and the weight
/// still comes out small. In f16 that leaves less room below: see `RowRange::fits_one_step`. The
/// bias of a constant zero is a power of two times the scale, so such weights are rounded once.
template <class Kind, class T, Arrangement Lanes = Arrangement::kStriped>
class OneStepDecoder {
  using Traits = DecoderTraits<Kind, Lanes>;
  using Params = Array<Pair<T>, 2>;  // The scale and the bias.
  static constexpr int kZero = constant_zero(Kind::kValue.layout);
  static constexpr bool kHasGroupForEachParity = Traits::kBits == 2 && Traits::kStepsInGroup == 1;
  static constexpr std::uint32_t kQuarters = 0x00010001U * T(0.25F).bits();
  static constexpr std::uint32_t kHalves = 0x00010001U * T(0.5F).bits();
  /// The bits of a masked code of 1, in the first row and in the second.
  static constexpr std::uint32_t kOnes = 0x00100001U << kSubnormalPosition<T>;
  /// A row's exponent puts its weights below 2^15, and so its scales below 2^(15 − bits). This
  /// power raises the scales to the top of f16, or for bf16 the weights, which pass through a
  /// float, to its top.
  static constexpr int kRaise = std::is_same_v<T, half_t> ? Traits::kBits + 1 : 112;

 public:
  static constexpr bool kTakesFactors = false;

  SUBTILE_HOST_DEVICE static Gains gains(Exponents exponents) {
    // The cap also means that no weight grows under bf16, where x may be near overflow.
    const RowPair gain{power_of_two(std::min(exponents[0] + kRaise, 127)),
                       power_of_two(std::min(exponents[1] + kRaise, 127))};
    return {gain, undo(gain)};
  }

  /// What the sums of weights under that gain are multiplied by.
  SUBTILE_HOST_DEVICE static RowPair undo(const RowPair& gain) {
    // Subtracting the bits of a power of two from those of 2^127 inverts it.
    const auto of_row = [&](int row) {
      const unsigned exponent = 2 * 127 - kSubnormalExponent<T> - 4 * row;
      return bit_cast<float>((exponent << 23) - bit_cast<unsigned>(gain[row]));
    };
    return {of_row(0), of_row(1)};
  }

  SUBTILE_HOST_DEVICE OneStepDecoder(const Layout& layout, const SlicePlace& place,
                                     const RowPair& gain)
      : codes_(layout, place), params_(place.lane, [&](int first, int i) {
          if constexpr (kHasGroupForEachParity)
            return load_two_bit(layout, place, gain, first, i);
          else
            return load_centred(layout, place, gain, first + i);
        }) {}

  /// Steps must come in order, and the whole warp calls this together.
  template <class Table>
  SUBTILE_HOST_DEVICE FragmentA<T> decode(int step, const Table&) {
    codes_.fetch(step);
    if (params_.change_at(step)) group_ = params_.of_step(step);
    // Two-bit codes of an odd step come out four times as large.
    const bool is_raised = Traits::kBits == 2 && !kHasGroupForEachParity && step % 2 != 0;
    const Pair<T> scale = is_raised ? multiply(group_[0], pair_from_bits<T>(kQuarters)) : group_[0];
    const StepValues<T> codes = codes_.template subnormals<T>(step);
    FragmentA<T> weights;
    SUBTILE_UNROLL
    for (int i = 0; i < 4; ++i) {
      weights.registers[i] =
          pair_bits(fma(codes[i], of_row(scale, i % 2), of_row(group_[1], i % 2)));
    }
    return weights;
  }

 private:
  SUBTILE_HOST_DEVICE static Params load_centred(const Layout& layout, const SlicePlace& place,
                                                 const RowPair& gain, int group) {
    const GroupParams params =
        with_bias(layout, load_params(layout, place.view, place.row(), group, gain));
    const Pair<T> scale = pack_pair<T>(params.scale[0], params.scale[1]);
    if (layout.offsets == Offsets::kNone)
      return {scale, multiply(scale, pair_from_bits<T>(kOnes * kZero | 0x80008000))};
    // The zero is taken off with the rounded scale, so that this rounding cancels.
    const Pair<T> ones = pair_from_bits<T>(kOnes);
    const auto bias = [&](int row) {
      return ones[row] * (params.offset[row] - kZero * scale[row]);
    };
    return {scale, pack_pair<T>(bias(0), bias(1))};
  }

  /// Q2_K has a scale and a minimum for every 16 codes, so reading them is a fifth of all its work.
  /// One word holds both for two groups of two rows, and they are converted in pairs.
  SUBTILE_HOST_DEVICE static Params load_two_bit(const Layout& layout, const SlicePlace& place,
                                                 const RowPair& gain, int first, int i) {
    static_assert(Kind::kValue.layout.scales == Scales::kUint4UnderF16);
    const std::byte* const stored = place.view.tile + layout.scales_start;
    const std::uint32_t word = *reinterpret_cast<const std::uint32_t*>(
        stored + layout.param_index(place.row(), first + i / 2 * 2));
    const Pair<T> ones = pair_from_bits<T>(kOnes);
    const RowPair d = load_row_pair<half_t>(place.view.superblock, place.row()) * gain;
    const RowPair dmin = load_row_pair<half_t>(place.view.superblock, Tile::kH + place.row()) *
                         (gain * RowPair{-ones[0], -ones[1]});
    // The codes of an odd step come out four times as large.
    const float raise = i % 2 == 0 ? 1 : 4;
    const RowPair exact = nibbles_of_rows<0>(word, i % 2) * (d * RowPair{1 / raise, 1 / raise});
    const RowPair bias = nibbles_of_rows<4>(word, i % 2) * dmin;
    const Pair<T> scale = pack_pair<T>(exact[0], exact[1]);
    if constexpr (std::is_same_v<T, half_t>) return {scale, pack_pair<T>(bias[0], bias[1])};
    // In bf16 the scale's rounding is large enough to show under an x with a mean. So the bias goes
    // to the middle of the codes with the exact scale, and comes back with the rounded one.
    const auto middle = [&](int row) { return bias[row] + 1.5F * raise * ones[row] * exact[row]; };
    const Pair<T> half_scale = i % 2 == 0 ? multiply(scale, pair_from_bits<T>(kHalves)) : scale;
    const Pair<T> back = pair_from_bits<T>(kOnes * (i % 2 == 0 ? 3 : 6) | 0x80008000);
    return {scale, fma(half_scale, back, pack_pair<T>(middle(0), middle(1)))};
  }

  /// The nibble at bit `At` of each row's byte, for the first or the second `group` of such a word.
  template <int At>
  SUBTILE_HOST_DEVICE static RowPair nibbles_of_rows(std::uint32_t word, int group) {
    return {fields_to_pair<half_t, 4, At, 0>(word)[group],
            fields_to_pair<half_t, 4, At, 0>(word >> 8)[group]};
  }

  typename Traits::Codes codes_;
  QuadParams<Traits, Params> params_;
  Params group_{};
};

/// Gives whole weights, rounded to T and times their rows' gains, for f16 and bf16 activations.
template <class Kind, class T, Arrangement Lanes = Arrangement::kStriped>
using RoundedDecoder =
    std::conditional_t<Kind::kValue.is_one_step(), OneStepDecoder<Kind, T, Lanes>,
                       TwoStepDecoder<Kind, T, Lanes>>;

}  // namespace subtile::cuda
