#pragma once

// The one quantiser of every format, for the host and devices. It chooses quantisation parameters,
// and then rounds codes under those parameters as they will be stored. It knows no format's bytes.

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <utility>

#include <subtile/core/narrow_float.hpp>

#include "formats/quantize/search.hpp"
#include "formats/tables.hpp"

namespace subtile {

/// A scale as it is stored: finite, and not rounded down where the type has few digits left, since
/// that would clip the whole group.
template <class Number>
SUBTILE_HOST_DEVICE float round_scale(float scale) {
  constexpr float kLargest = Number::max();
  const float magnitude = std::min(std::abs(scale), +kLargest);
  const Number nearest(magnitude);
  const bool is_subnormal = nearest.bits() >> Number::kMantissaBits == 0;
  const unsigned bits = nearest.bits() + (is_subnormal && nearest < magnitude ? 1 : 0);
  return std::copysign(Number::from_bits(bits), scale);
}

/// The f32 above NVFP4's scales, for a tensor of that largest magnitude. It gives the largest group
/// the largest E4M3, which leaves the most range for the others.
SUBTILE_HOST_DEVICE inline float tensor_scale_for(float largest) {
  return std::max(largest / (E2m1Levels::kHighest * float_e4m3_t::max()), 0x1p-112F);
}

class Fitter {
 public:
  constexpr explicit Fitter(const Quantizer& quantizer)
      : quantizer_(quantizer),
        is_e2m1_(is_e2m1(quantizer.encoding)),
        table_(quantizer.encoding.table) {}

  SUBTILE_HOST_DEVICE const Quantizer& quantizer() const { return quantizer_; }
  SUBTILE_HOST_DEVICE bool is_fp8() const {
    return encoding().values == Values::kE4M3 || encoding().values == Values::kE5M2;
  }

  /// For an encoding with one level of scales. `largest` is the largest magnitude under the tensor
  /// scale or under FP8's scale, and is ignored by other formats.
  template <class Group>
  SUBTILE_HOST_DEVICE GroupParameters fit_group(const Group& group, float largest) const {
    if (is_fp8()) {
      // Never zero: other programs divide by it.
      return {storable(std::max(largest / largest_fp8(), 0x1p-126F))};
    }
    const Bounds bounds = bounds_of(group);
    if (is_e2m1_) return {fit_e2m1(group, bounds, tensor_scale(largest))};
    if (encoding().offsets == Offsets::kZeroPoints) return fit_zero_point(group, bounds);
    if (encoding().offsets == Offsets::kMinimums) return fit_minimum(group, bounds);
    if (encoding().values == Values::kInteger)
      return {storable(fit_scale(group, bounds, integers(encoding().zero)))};
    // IQ4 has no level of zero, so values under the smallest scale are better off with none.
    const bool vanishes = encoding().scales == Scales::kF16 && bounds.magnitude() < 0x1p-24F;
    return {vanishes ? 0 : storable(fit_scale(group, bounds, table_))};
  }

  /// Rounds a group, or any multiple of 16 of its values, under what `fit_group` gave.
  template <class Group>
  SUBTILE_HOST_DEVICE void round_group(const Group& group, GroupParameters parameters,
                                       float largest, std::uint8_t* codes) const {
    if (encoding().values == Values::kE4M3) {
      round_to_fp8<float_e4m3_t>(group, parameters.scale, codes);
    } else if (encoding().values == Values::kE5M2) {
      round_to_fp8<float_e5m2_t>(group, parameters.scale, codes);
    } else if (is_e2m1_) {
      round_to_codes(group, E2m1Levels{}, {parameters.scale * tensor_scale(largest)}, codes);
    } else if (encoding().values == Values::kTable) {
      round_to_codes(group, table_, parameters, codes);
    } else {
      const float zero = encoding().offsets == Offsets::kZeroPoints
                             ? std::exchange(parameters.offset, 0)
                             : encoding().zero;
      round_to_codes(group, integers(zero), parameters, codes);
    }
  }

  /// Both steps for the 256 values of an encoding with two levels of scales.
  template <class Group>
  SUBTILE_HOST_DEVICE void quantize_superblock(const Group& values,
                                               const LoweredBlock& target) const {
    if (encoding().offsets == Offsets::kMinimums) {
      fit_superblock_with_minimums(values, target);
    } else if (encoding().values == Values::kTable) {
      fit_superblock(values, table_, target);
    } else {
      fit_superblock(values, integers(encoding().zero), target);
    }
  }

 private:
  SUBTILE_HOST_DEVICE const Encoding& encoding() const { return quantizer_.encoding; }
  SUBTILE_HOST_DEVICE const Search& search() const { return quantizer_.search; }
  SUBTILE_HOST_DEVICE float highest_code() const { return (1 << encoding().bits) - 1; }

  SUBTILE_HOST_DEVICE IntegerLevels integers(float zero) const {
    const auto lowest_code = static_cast<float>(quantizer_.lowest_code);
    return {lowest_code - zero, highest_code() - zero, lowest_code};
  }

  SUBTILE_HOST_DEVICE float largest_fp8() const {
    return encoding().values == Values::kE4M3 ? float{float_e4m3_t::max()} : float_e5m2_t::max();
  }

  SUBTILE_HOST_DEVICE float tensor_scale(float largest) const {
    return quantizer_.has_tensor_scale ? tensor_scale_for(largest) : 1;
  }

  /// The scale of f16, bf16, f32 or E8M0 that takes the place of `ideal`.
  SUBTILE_HOST_DEVICE float storable(float ideal) const {
    if (encoding().scales == Scales::kF16) return round_scale<half_t>(ideal);
    if (encoding().scales == Scales::kBF16) return round_scale<bfloat16_t>(ideal);
    if (encoding().scales != Scales::kE8M0) return ideal;
    const float nearest = float_ue8m0_t(ideal);
    return nearest < ideal ? 2 * nearest : nearest;
  }

  /// Levels reach further down than up, so the scale's sign sends the extreme value there. Weights
  /// may favour the other sign.
  template <class Group, class Levels>
  SUBTILE_HOST_DEVICE float fit_scale(const Group& group, Bounds bounds,
                                      const Levels& levels) const {
    const float guess = quantizer_.has_positive_scales ? std::abs(bounds.extreme())
                                                       : bounds.extreme() / levels.lowest;
    if (search().trials == 0) return guess;
    const float scale = search_scale(group, levels, guess, search());
    if constexpr (Weighted<Group>) {
      if (!quantizer_.has_positive_scales && levels.highest > 0) {
        const float other =
            search_scale(group, levels, bounds.extreme() / levels.highest, search());
        const auto error_of = [&](float candidate) {
          return squared_error<Weighting::kByMagnitude>(group, levels, {candidate});
        };
        if (error_of(other) < error_of(scale)) return other;
      }
    }
    return scale;
  }

  template <class Group>
  SUBTILE_HOST_DEVICE GroupParameters fit_zero_point(const Group& group, Bounds bounds) const {
    const float lowest = std::min(bounds.lowest, 0.0F);
    const float guess = (std::max(bounds.highest, 0.0F) - lowest) / highest_code();
    if (guess == 0) return {};
    const float below = std::min(std::floor(-lowest / guess), highest_code() - 1);
    BestCandidate best;
    SUBTILE_ROLLED
    for (int step = 0; step < 2; ++step) {
      const IntegerLevels levels = integers(below + step);
      const float scale = storable(search_scale(group, levels, guess, search()));
      best.offer({scale, below + step},
                 squared_error<Weighting::kByMagnitude>(group, levels, {scale}));
    }
    return best.parameters;
  }

  /// An f16 scale and minimum, which span the group unless weights call for a search.
  template <class Group>
  SUBTILE_HOST_DEVICE GroupParameters fit_minimum(const Group& group, Bounds bounds) const {
    const GroupParameters spanning{
        round_scale<half_t>((bounds.highest - bounds.lowest) / highest_code()),
        -half_t(bounds.lowest)};
    if constexpr (Weighted<Group>) {
      const IntegerLevels levels = integers(0);
      const auto [scale, minimum] =
          search_scale_and_minimum(group, levels, half_t::lowest(), search());
      const GroupParameters found{round_scale<half_t>(scale), round_scale<half_t>(minimum)};
      if (squared_error<Weighting::kEven>(group, levels, found) <
          squared_error<Weighting::kEven>(group, levels, spanning)) {
        return found;
      }
    }
    return spanning;
  }

  /// A scale of E8M0 or E4M3 has so few values that each near one is tried.
  template <class Group>
  SUBTILE_HOST_DEVICE float fit_e2m1(const Group& group, Bounds bounds, float outer_scale) const {
    const bool is_e8m0 = encoding().scales == Scales::kE8M0;
    const float ideal = std::abs(bounds.extreme()) / E2m1Levels::kHighest / outer_scale;
    const int nearest = is_e8m0 ? float_ue8m0_t(ideal).bits() : float_e4m3_t(ideal).bits();
    const int largest = is_e8m0 ? float_ue8m0_t::max().bits() : float_e4m3_t::max().bits();
    BestCandidate best;
    SUBTILE_ROLLED
    for (int code = std::max(nearest - search().below, 0);
         code <= std::min(nearest + search().above, largest); ++code) {
      const float scale =
          is_e8m0 ? float{float_ue8m0_t::from_bits(code)} : float_e4m3_t::from_bits(code);
      best.offer({scale},
                 squared_error<Weighting::kEven>(group, E2m1Levels{}, {scale * outer_scale}));
    }
    return best.parameters.scale;
  }

  // Fits each group by itself, which settles the superblock's scale. Rounding a group's scale then
  // moves its levels, so neighbouring scales are judged by the error that they really give.
  template <class Group, class Levels>
  SUBTILE_HOST_DEVICE void fit_superblock(const Group& values, const Levels& levels,
                                          const LoweredBlock& target) const {
    const int size = encoding().group;
    Bounds ideals{INFINITY, -INFINITY};
    SUBTILE_ROLLED
    for (int i = 0; i < kSuperblock / size; ++i) {
      const Group group = values.part(i * size, size);
      const float ideal = target.scales[i] = fit_scale(group, bounds_of(group), levels);
      ideals = {std::min(ideal, ideals.lowest), std::max(ideal, ideals.highest)};
    }
    const float unit = round_scale<half_t>(ideals.extreme() / quantizer_.lowest_scale);
    *target.super_scale = unit;

    SUBTILE_ROLLED
    for (int i = 0; i < kSuperblock / size; ++i) {
      const Group group = values.part(i * size, size);
      const float ideal = unit == 0 ? 0 : target.scales[i] / unit;
      const int nearest = static_cast<int>(std::floor(std::abs(ideal) + 0.5F));
      BestCandidate best;
      SUBTILE_ROLLED
      for (int steps = nearest - search().below; steps <= nearest + search().above; ++steps) {
        const auto scale = static_cast<float>(std::clamp(
            ideal < 0 ? -steps : steps, quantizer_.lowest_scale, quantizer_.highest_scale));
        best.offer({scale}, squared_error<Weighting::kByMagnitude>(group, levels, {unit * scale}));
      }
      target.scales[i] = best.parameters.scale;
      round_to_codes(group, levels, {unit * target.scales[i]}, target.codes + i * size);
    }
  }

  template <class Group>
  SUBTILE_HOST_DEVICE void fit_superblock_with_minimums(const Group& values,
                                                        const LoweredBlock& target) const {
    const int size = encoding().group;
    const IntegerLevels levels = integers(0);
    GroupParameters largest;
    SUBTILE_ROLLED
    for (int i = 0; i < kSuperblock / size; ++i) {
      const GroupParameters ideal =
          search_scale_and_minimum(values.part(i * size, size), levels, 0, search());
      target.scales[i] = ideal.scale;
      target.offsets[i] = ideal.offset;
      largest = {std::max(largest.scale, ideal.scale), std::max(largest.offset, ideal.offset)};
    }
    const auto most_steps = static_cast<float>(quantizer_.highest_scale);
    const GroupParameters unit{round_scale<half_t>(largest.scale / most_steps),
                               round_scale<half_t>(largest.offset / most_steps)};
    *target.super_scale = unit.scale;
    *target.super_minimum = unit.offset;
    const auto steps_below = [&](float ideal, float step) {
      return step == 0 ? 0 : std::floor(std::clamp(ideal / step, 0.0F, most_steps - 1));
    };
    const auto in_units = [&](GroupParameters steps) {
      return GroupParameters{unit.scale * steps.scale, unit.offset * steps.offset};
    };

    SUBTILE_ROLLED
    for (int i = 0; i < kSuperblock / size; ++i) {
      const Group group = values.part(i * size, size);
      const GroupParameters ideal{target.scales[i], target.offsets[i]};
      BestCandidate best;
      SUBTILE_ROLLED
      for (int step = -search().below; step <= 1 + search().above; ++step) {
        const float scale =
            std::clamp(steps_below(ideal.scale, unit.scale) + step, 0.0F, most_steps);
        // The minimum moves with the scale, to keep the middle level where it was.
        const float shift = (unit.scale * scale - ideal.scale) * levels.highest / 2;
        const float minimum = steps_below(ideal.offset + shift, unit.offset);
        SUBTILE_ROLLED
        for (int more = 0; more < 2; ++more) {
          const GroupParameters steps{scale, minimum + more};
          best.offer(steps, squared_error<Weighting::kEven>(group, levels, in_units(steps)));
        }
      }
      target.scales[i] = best.parameters.scale;
      target.offsets[i] = best.parameters.offset;
      round_to_codes(group, levels, in_units(best.parameters), target.codes + i * size);
    }
  }

  template <class Group, class Levels>
  SUBTILE_HOST_DEVICE static void round_to_codes(const Group& group, const Levels& levels,
                                                 GroupParameters affine,
                                                 std::uint8_t* __restrict codes) {
    const float inverse = inverse_of(affine.scale);
    std::array<lanes::Floats, 4> wide;
    SUBTILE_ROLLED
    for (std::int64_t first = 0; first < group.size; first += kSmallestGroup) {
      SUBTILE_UNROLL
      for (int i = 0; i < 4; ++i)
        wide[i] = levels.code((group.load(first + i * lanes::kLanes) + affine.offset) * inverse);
      lanes::store_low_bytes(wide, codes + first);
    }
  }

  template <class Number, class Group>
  SUBTILE_HOST_DEVICE static void round_to_fp8(const Group& group, float scale,
                                               std::uint8_t* __restrict codes) {
    constexpr float kLargest = Number::max();
    SUBTILE_ROLLED
    for (std::int64_t first = 0; first < group.size; first += lanes::kLanes) {
      const lanes::Floats four = group.load(first);
      SUBTILE_UNROLL
      for (int i = 0; i < lanes::kLanes; ++i)
        codes[first + i] = Number(std::clamp(four[i] / scale, -kLargest, +kLargest)).bits();
    }
  }

  Quantizer quantizer_;
  bool is_e2m1_;
  TableLevels table_;
};

}  // namespace subtile
