#pragma once

// Error feedback moves a group's values, so a scale that was fitted to the weights no longer puts
// them on its levels. This search runs when the feedback reaches the group. It rounds the group
// under each of several scales, feedback included, and keeps the one that costs the product least.

#include <cstdint>
#include <span>

#include "formats/lowering.hpp"
#include "formats/quantize/levels.hpp"
#include "formats/quantize/quantizer.hpp"

namespace subtile {

/// One group of one row. Its columns are rounded from the last to the first.
struct FeedbackGroup {
  std::span<const float> weights;
  /// What the errors of the groups that are already rounded add to each weight.
  std::span<const float> shifts;
  /// How much each column's squared rounding error counts.
  std::span<const float> costs;
  /// Column k also gets `shares[k * stride + j]` times the error of each column j above k.
  const float* shares;
  std::int64_t stride;
};

class FeedbackSearch {
 public:
  static constexpr int kLargestGroup = 128;

  /// Whether the search gains more than it loses by rounding whole groups in turn.
  static bool suits(const Quantizer& quantizer, const Encoding& lowered);

  /// `levels` are what the lowered encoding's codes stand for, in rising order.
  FeedbackSearch(const Quantizer& quantizer, const Encoding& lowered,
                 std::span<const float> levels);

  /// Replaces the scale and the minimum of the group that has the lowered column `place`, if others
  /// are better. What the group shares with others, and its zero point, stay.
  void improve(const FeedbackGroup& group, LoweredRow& row, std::int64_t place) const;

 private:
  struct Candidates;

  void propose_scales(const FeedbackGroup& group, Candidates& candidates) const;
  void propose_scales_and_minimums(const FeedbackGroup& group, Candidates& candidates) const;
  float storable(float ideal) const;

  Quantizer quantizer_;
  Encoding encoding_;
  IntegerLevels integers_;
  TableLevels table_;
  /// Clipping pays more with fewer levels, and in a longer group, whose extreme lies further out.
  float spread_;
};

}  // namespace subtile
