#pragma once

#include "cuda/dequant/decoder_traits.hpp"

namespace subtile::cuda {

/// Gives the exact `T[code] − zero` as bf16 parts, and leaves scales and biases in f32 for the
/// caller to apply to its sums. It rounds nothing and has the range of f32.
template <class Kind>
class ExactDecoder {
  using Traits = DecoderTraits<Kind>;

 public:
  static constexpr bool kTakesFactors = false;

  SUBTILE_HOST_DEVICE static Gains gains(Exponents) { return {}; }

  SUBTILE_HOST_DEVICE ExactDecoder(const Layout& layout, const SlicePlace& place)
      : codes_(layout, place),
        params_(layout, place, {1, 1}, [](const GroupParams& params) { return params; }),
        zero_(biased_zeros(constant_zero(layout), constant_zero(layout))),
        has_zero_points_(layout.offsets == Offsets::kZeroPoints) {}

  SUBTILE_HOST_DEVICE static int part_count(const CodeTable& table) {
    return Traits::kValues == Values::kTable ? table.part_count : Traits::kMostParts;
  }

  /// Steps must come in order, and the whole warp calls this together.
  SUBTILE_HOST_DEVICE void enter(int step) {
    codes_.fetch(step);
    if (!params_.change_at(step)) return;
    group_ = params_.of_step(step);
    if (has_zero_points_) zero_ = biased_zeros(group_.offset[0], group_.offset[1]);
  }

  /// The parameters of the step last entered.
  SUBTILE_HOST_DEVICE const GroupParams& params() const { return group_; }

  SUBTILE_HOST_DEVICE FragmentA<bfloat16_t> decode(int step, int part, const CodeTable& table) {
    StepValues<bfloat16_t> values;
    if constexpr (Traits::kIsDense) {
      SUBTILE_UNROLL
      for (int i = 0; i < 4; ++i) {
        const auto stored = codes_.template dense<typename Traits::Stored>(step, i);
        if constexpr (Traits::kMostParts == 1) {
          values[i] = stored;
        } else {
          values[i] = {split_bf16x3(stored[0])[part], split_bf16x3(stored[1])[part]};
        }
      }
    } else if constexpr (Traits::kValues == Values::kCodebook) {
      values = codes_.values(step, zero_, table);
    } else {
      values = codes_.values(step, zero_, table.parts[part]);
    }
    return bit_cast<FragmentA<bfloat16_t>>(values);
  }

 private:
  SUBTILE_HOST_DEVICE static Pair<bfloat16_t> biased_zeros(float first, float second) {
    return Traits::Codes::template biased_zeros<bfloat16_t>(first, second);
  }

  typename Traits::Codes codes_;
  QuadParams<Traits, GroupParams> params_;
  GroupParams group_{};
  Pair<bfloat16_t> zero_;
  bool has_zero_points_;
};

}  // namespace subtile::cuda
