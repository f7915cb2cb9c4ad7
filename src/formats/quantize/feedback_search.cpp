#include "formats/quantize/feedback_search.hpp"

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>

#include "formats/quantize/fitter.hpp"

namespace subtile {
namespace {

/// Each lane tries one candidate. Eight vectors of sums fit the registers of SSE2.
constexpr int kVectors = 8;
constexpr int kCandidates = kVectors * lanes::kLanes;
using Vectors = std::array<lanes::Floats, kVectors>;
using Scalars = std::array<float, kCandidates>;

std::array<float, 16> padded_table(std::span<const float> levels) {
  std::array<float, 16> table{};
  for (std::size_t i = 0; i < table.size(); ++i) table[i] = levels[std::min(i, levels.size() - 1)];
  return table;
}

Bounds shifted_bounds(const FeedbackGroup& group) {
  Bounds bounds{INFINITY, -INFINITY};
  for (std::size_t k = 0; k < group.weights.size(); ++k) {
    const float value = group.weights[k] + group.shifts[k];
    bounds = {std::min(bounds.lowest, value), std::max(bounds.highest, value)};
  }
  return bounds;
}

/// What rounding the group to `scale · level − offset` adds to the product's error, for each pair.
template <class Levels>
Scalars losses_of(const FeedbackGroup& group, const Levels& levels, const Scalars& scales,
                  const Scalars& offsets) {
  Scalars inverses;
  std::ranges::transform(scales, inverses.begin(), inverse_of);
  const auto scale = std::bit_cast<Vectors>(scales);
  const auto offset = std::bit_cast<Vectors>(offsets);
  const auto inverse = std::bit_cast<Vectors>(inverses);
  // Losses are counted in this unit, where squares neither overflow nor vanish.
  const float per_unit = inverse_of(shifted_bounds(group).magnitude());

  std::array<Vectors, FeedbackSearch::kLargestGroup> errors;
  Vectors losses{};
  const std::int64_t size = std::ssize(group.weights);
  for (std::int64_t k = size; k-- > 0;) {
    Vectors targets;
    targets.fill(lanes::splat(group.weights[k] + group.shifts[k]));
    for (std::int64_t j = size; --j > k;) {
      const float share = group.shares[k * group.stride + j];
      for (int i = 0; i < kVectors; ++i) targets[i] += share * errors[j][i];
    }
    for (int i = 0; i < kVectors; ++i) {
      const lanes::Floats rounded =
          scale[i] * levels.nearest((targets[i] + offset[i]) * inverse[i]) - offset[i];
      const lanes::Floats miss = (targets[i] - rounded) * per_unit;
      losses[i] += group.costs[k] * miss * miss;
      errors[k][i] = group.weights[k] - rounded;
    }
  }
  return std::bit_cast<Scalars>(losses);
}

}  // namespace

/// Parameters as a lowered row holds them. The first are the ones that it has now.
struct FeedbackSearch::Candidates {
  /// What the row's factor and its superblock multiply a scale and a minimum by.
  GroupParameters unit;
  std::array<GroupParameters, kCandidates> stored;
};

// A power of two leaves next to no choice, and among many levels one scale is as good as the next.
bool FeedbackSearch::suits(const Quantizer& quantizer, const Encoding& lowered) {
  return quantizer.group == lowered.group && lowered.group <= kLargestGroup && lowered.bits <= 6 &&
         lowered.scales != Scales::kE8M0 && lowered.scales == quantizer.encoding.scales;
}

FeedbackSearch::FeedbackSearch(const Quantizer& quantizer, const Encoding& lowered,
                               std::span<const float> levels)
    : quantizer_(quantizer),
      encoding_(lowered),
      integers_{levels.front(), levels.back()},
      table_(padded_table(levels)),
      spread_(std::log2(static_cast<float>(lowered.group)) /
              static_cast<float>(1 << lowered.bits)) {}

void FeedbackSearch::improve(const FeedbackGroup& group, LoweredRow& row,
                             std::int64_t place) const {
  float& scale = row.scales[place / encoding_.group];
  float& offset = row.offsets[place / encoding_.group];
  Candidates candidates{.unit = {row.factor * row.super_scales[place / kSuperblock],
                                 row.factor * row.super_minimums[place / kSuperblock]},
                        .stored = {}};
  candidates.stored.fill({scale, offset});
  const bool has_minimums = encoding_.offsets == Offsets::kMinimums;
  if (has_minimums) {
    propose_scales_and_minimums(group, candidates);
  } else {
    propose_scales(group, candidates);
  }

  Scalars scales;
  Scalars offsets;
  for (int i = 0; i < kCandidates; ++i) {
    scales[i] = candidates.unit.scale * candidates.stored[i].scale;
    offsets[i] = (has_minimums ? candidates.unit.offset : scales[i]) * candidates.stored[i].offset;
  }
  const Scalars losses = encoding_.values == Values::kInteger
                             ? losses_of(group, integers_, scales, offsets)
                             : losses_of(group, table_, scales, offsets);
  const GroupParameters best = candidates.stored[std::ranges::min_element(losses) - losses.begin()];
  scale = best.scale;
  offset = best.offset;
}

void FeedbackSearch::propose_scales(const FeedbackGroup& group, Candidates& candidates) const {
  const Bounds bounds = shifted_bounds(group);
  const float zero_point = candidates.stored[0].offset;
  const float lowest = integers_.lowest - zero_point;
  const float highest = integers_.highest - zero_point;
  // The smallest positive scale under which nothing from `low` to `high` is clipped.
  const auto fitting = [&](float low, float high) {
    return std::max(lowest < 0 ? low / lowest : 0, highest > 0 ? high / highest : 0) *
           inverse_of(candidates.unit.scale);
  };
  // A negative scale mirrors the levels, which gives other ones unless they are symmetric.
  const bool has_two_signs =
      !quantizer_.has_positive_scales && encoding_.offsets == Offsets::kNone && lowest != -highest;
  const std::array guesses{fitting(bounds.lowest, bounds.highest),
                           -fitting(-bounds.highest, -bounds.lowest)};
  const Search search{
      .trials = kCandidates, .from = 1 - std::min(0.6F * spread_, 0.15F), .to = 1 + 0.5F * spread_};
  for (int i = 1; i < kCandidates; ++i)
    candidates.stored[i].scale =
        storable(guesses[has_two_signs ? i % 2 : 0] / stretch_of(search, i));
}

void FeedbackSearch::propose_scales_and_minimums(const FeedbackGroup& group,
                                                 Candidates& candidates) const {
  // How far the levels are moved from the middle of the group, in steps between two of them.
  constexpr std::array kMoves{-0.4F, -0.2F, 0.0F, 0.2F, 0.4F};
  const Search search{.trials = (kCandidates - 1) / static_cast<int>(kMoves.size()),
                      .from = 1 - 0.15F * spread_,
                      .to = 1 + 0.4F * spread_};
  const Bounds bounds = shifted_bounds(group);
  const float middle = (bounds.lowest + bounds.highest) / 2;
  const float guess = (bounds.highest - bounds.lowest) / integers_.highest;
  const GroupParameters unit = candidates.unit;
  int next = 1;
  for (int trial = 0; trial < search.trials; ++trial) {
    const float scale = storable(guess / stretch_of(search, trial) * inverse_of(unit.scale));
    for (const float move : kMoves) {
      const float minimum = unit.scale * scale * (integers_.highest / 2 + move) - middle;
      candidates.stored[next++] = {scale, storable(minimum * inverse_of(unit.offset))};
    }
  }
}

float FeedbackSearch::storable(float ideal) const {
  if (encoding_.has_two_levels()) {
    const IntegerLevels steps{static_cast<float>(quantizer_.lowest_scale),
                              static_cast<float>(quantizer_.highest_scale)};
    return steps.nearest(lanes::splat(ideal))[0];
  }
  switch (encoding_.scales) {
    case Scales::kF16: return round_scale<half_t>(ideal);
    case Scales::kBF16: return round_scale<bfloat16_t>(ideal);
    case Scales::kE4M3: return round_scale<float_e4m3_t>(ideal);
    default: return ideal;
  }
}

}  // namespace subtile
