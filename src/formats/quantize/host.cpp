#include "formats/quantize/host.hpp"

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <cstring>

#include "formats/quantize/fitter.hpp"

namespace subtile {
namespace {

lanes::Floats load_four(const float* first) {
  lanes::Floats four;
  std::memcpy(&four, first, sizeof four);
  return four;
}

struct PlainGroup {
  const float* values;
  std::int64_t size;

  lanes::Floats load(std::int64_t first) const { return load_four(values + first); }
  PlainGroup part(std::int64_t first, std::int64_t count) const { return {values + first, count}; }
};

struct WeightedGroup {
  const float* values;
  std::int64_t size;
  const float* error_weights;

  lanes::Floats load(std::int64_t first) const { return load_four(values + first); }
  lanes::Floats weights(std::int64_t first) const { return load_four(error_weights + first); }
  WeightedGroup part(std::int64_t first, std::int64_t count) const {
    return {values + first, count, error_weights + first};
  }
};

/// The same `nearest` as `TableLevels` has for IQ4, by a look-up in place of fifteen comparisons.
/// Its levels are whole numbers, so the nearest one changes only at multiples of a half.
struct Iq4Levels {
  static constexpr int kHalves = 256;
  static constexpr auto kByHalves = [] {
    std::array<float, 2 * kHalves> nearest{};
    for (int halves = -kHalves, code = 0; halves < kHalves; ++halves) {
      code += code < 15 && halves >= kIq4Levels[code] + kIq4Levels[code + 1];
      nearest[halves + kHalves] = kIq4Levels[code];
    }
    return nearest;
  }();

  static lanes::Floats nearest(lanes::Floats x) {
    using namespace lanes;
    const Floats halves = smaller(larger(x + x + kHalves, splat(0)), splat(2 * kHalves - 1));
    // Two wide moves out of the vector are cheaper than four narrow ones.
    const auto pairs =
        std::bit_cast<std::array<std::uint64_t, 2>>(__builtin_convertvector(halves, Integers));
    const auto level = [](std::uint64_t place) { return kByHalves[place & 0xFFFFFFFF]; };
    return Floats{level(pairs[0]), level(pairs[0] >> 32), level(pairs[1]), level(pairs[1] >> 32)};
  }
};

bool is_iq4(const TableLevels& levels) {
  return levels.lowest == kIq4Levels.front() && levels.highest == kIq4Levels.back();
}

// `Fitter` finds these two overloads through its group's type. The weighted
// search is most of the time that IQ4 takes.
float search_scale(const WeightedGroup& group, const TableLevels& levels, float guess,
                   const Search& search) {
  return is_iq4(levels) ? subtile::search_scale<WeightedGroup>(group, Iq4Levels{}, guess, search)
                        : subtile::search_scale<WeightedGroup>(group, levels, guess, search);
}

template <Weighting Default>
double squared_error(const WeightedGroup& group, const TableLevels& levels,
                     GroupParameters affine) {
  return is_iq4(levels) ? subtile::squared_error<Default, WeightedGroup>(group, Iq4Levels{}, affine)
                        : subtile::squared_error<Default, WeightedGroup>(group, levels, affine);
}

// From a small group's values to its scale, and on to its codes, is one long chain of dependent
// steps. Taking each half for a batch of groups lets the processor overlap the chains.
template <class Group>
[[gnu::flatten]] void quantize_one_level(const Fitter& fitter, const Group& all, auto size,
                                         std::span<const float> largest, LoweredBlock target) {
  constexpr std::int64_t kBatch = 16;
  const auto largest_of = [&](std::int64_t group) { return largest.empty() ? 0 : largest[group]; };
  const std::int64_t groups = all.size / size;
  for (std::int64_t first = 0; first < groups; first += kBatch) {
    const std::int64_t end = std::min(first + kBatch, groups);
    for (std::int64_t i = first; i < end; ++i) {
      const GroupParameters parameters = fitter.fit_group(all.part(i * size, size), largest_of(i));
      target.scales[i] = parameters.scale;
      target.offsets[i] = parameters.offset;
    }
    for (std::int64_t i = first; i < end; ++i) {
      fitter.round_group(all.part(i * size, size), {target.scales[i], target.offsets[i]},
                         largest_of(i), target.codes + i * size);
    }
  }
}

template <class Group>
void quantize_all(const Quantizer& quantizer, const Group& all, std::span<const float> largest,
                  const LoweredBlock& target) {
  const Fitter fitter(quantizer);
  if (!quantizer.encoding.has_two_levels()) {
    // Without a search, the loops over one group are short enough for their overhead to count.
    if constexpr (!Weighted<Group>) {
      if (constexpr std::integral_constant<int, 32> kUsual; quantizer.group == kUsual)
        return quantize_one_level(fitter, all, kUsual, largest, target);
    }
    return quantize_one_level(fitter, all, quantizer.group, largest, target);
  }
  const std::int64_t groups = kSuperblock / quantizer.group;
  for (std::int64_t i = 0; i < all.size / kSuperblock; ++i) {
    fitter.quantize_superblock(
        all.part(i * kSuperblock, kSuperblock),
        {target.codes + i * kSuperblock, target.scales + i * groups, target.offsets + i * groups,
         target.super_scale + i, target.super_minimum + i});
  }
}

}  // namespace

// Clipping pays more with fewer levels, and in a longer group, whose extreme lies further out.
Search integer_search(int bits, std::int64_t group) {
  const float spread = std::log2(static_cast<float>(group)) / static_cast<float>(1 << bits);
  return {bits <= 4 ? 10 : 5, 1 - 0.1F * std::min(spread, 1.0F), 1 + 0.8F * spread};
}

Search weighted_search(const Quantizer& quantizer) {
  Search search = quantizer.search;
  search.trials = quantizer.encoding.values == Values::kTable ? 12 : 16;
  search.from = 0.85F;
  search.to = 1.15F;
  return search;
}

float largest_magnitude(std::span<const float> values) {
  // Magnitudes are in the order of their bits, and a search of integers is vectorised.
  std::int32_t largest = 0;
  for (const float value : values) {
    largest = std::max(largest, std::bit_cast<std::int32_t>(value) & 0x7FFFFFFF);
  }
  return std::bit_cast<float>(largest);
}

void quantize_groups(const Quantizer& quantizer, std::span<const float> values,
                     std::span<const float> weights, std::span<const float> largest,
                     const LoweredBlock& target) {
  const PlainGroup all{values.data(), std::ssize(values)};
  if (weights.empty()) return quantize_all(quantizer, all, largest, target);
  Quantizer thorough = quantizer;
  thorough.search = weighted_search(quantizer);
  quantize_all(thorough, WeightedGroup{all.values, all.size, weights.data()}, largest, target);
}

}  // namespace subtile
