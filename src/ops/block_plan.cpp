#include "ops/block_plan.hpp"

#include <algorithm>
#include <array>
#include <bit>
#include <string_view>

#include "formats/fitting.hpp"
#include "formats/layouts.hpp"
#include "ops/copy.hpp"
#include "runtime/gpu_copy_plan.hpp"
#include "runtime/tensor.hpp"

namespace subtile {
namespace {

using portable::Axis;
using portable::BlockJob;

// In the order of `BlockFormat`.
constexpr std::array<std::string_view, portable::kIntegers> kBlockNames = {
    "q4_0", "q4_1", "q5_0", "q5_1", "q8_0", "q2_k", "q3_k", "q4_k", "q5_k", "q6_k"};
constexpr std::int64_t kSmallBlock = 32;
constexpr std::int64_t kLongestGroup = 1 << 20;

Axis divisor(std::int64_t extent) { return make_walk({Axis{extent}}).axes[0]; }

/// False if no kernel reads or writes this layout.
bool describe_integers(BlockJob& job, const IntegerLayout& layout, std::int64_t columns,
                       bool quantizes) {
  const std::int64_t group = layout.group == kWholeRow ? columns : layout.group;
  // Rows and groups of whole words make the codes one stream.
  if (layout.packing != Packing::kRows || layout.has_group_indices ||
      layout.group == kWholeTensor || columns % group != 0 || group % 32 != 0 ||
      group > kLongestGroup) {
    return false;
  }
  job.octets_in_group = divisor(group / 8);
  job.groups_in_row = divisor(columns / group);
  job.group_shift =
      std::has_single_bit<std::uint64_t>(group) ? std::countr_zero<std::uint64_t>(group / 8) : -1;
  job.bits = layout.bits;
  job.has_zero_points = layout.has_zero_points;
  job.scale_real =
      layout.scales == Scales::kF16
          ? portable::kRealF16
          : (layout.scales == Scales::kBF16 ? portable::kRealBF16 : portable::kRealF32);
  if (!quantizes) return true;
  const Search search = integer_search(layout.bits, group);
  job.trials = search.trials;
  job.first_stretch = search.from;
  job.last_stretch = search.to;
  // The host chooses a zero point by errors in `double`, which a device may lack.
  return !layout.has_zero_points && layout.scales == Scales::kF16;
}

/// Over runs of `run` values, in row-major order.
portable::Walk walk_over_runs(const Extents& shape, const CopySide& side, std::int64_t run) {
  const int bits = side.element.bits;
  std::vector<Axis> axes = {{shape.back() / run, 0, 0, run * side.strides.back() * bits}};
  for (std::size_t i = shape.size() - 1; i-- > 0;) {
    const Axis axis{shape[i], 0, 0, side.strides[i] * bits};
    if (axis.extent == 1 || axis.target_step == axes.back().extent * axes.back().target_step) {
      axes.back().extent *= axis.extent;
    } else {
      axes.push_back(axis);
    }
  }
  return make_walk(axes);
}

}  // namespace

std::optional<BlockPlan> plan_blocks(const Tensor& blocks, const Tensor& values,
                                     BlockPlan::Direction direction, Overflow overflow) {
  const std::optional<Real> real = values.format().codec().traits().real;
  if (!real || blocks.device() != values.device() || blocks.device() == Device() ||
      blocks.shape().empty()) {
    return std::nullopt;
  }
  const bool quantizes = direction == BlockPlan::Direction::kQuantize;
  const Codec& codec = blocks.format().codec();
  BlockPlan plan{.direction = direction};
  BlockJob& job = plan.job;
  job.format = std::ranges::find(kBlockNames, blocks.format().name()) - kBlockNames.begin();
  job.octets_in_group = divisor(kSmallBlock / 8);
  if (job.format == portable::kIntegers) {
    const IntegerLayout* layout = integer_layout(codec);
    if (layout == nullptr || !describe_integers(job, *layout, blocks.shape().back(), quantizes)) {
      return std::nullopt;
    }
  } else if (quantizes && job.format > portable::kQ80) {
    return std::nullopt;
  }

  const std::vector<Region>& parts = blocks.state().parts;
  for (std::size_t i = 0; i < plan.parts.size(); ++i) {
    plan.parts[i] = from_aligned_base(parts[std::min(i, parts.size() - 1)], blocks.device());
    job.part_offsets[i] = plan.parts[i].offset;
    const bool has_words =
        job.format == portable::kIntegers && (i != 1 || job.scale_real == portable::kRealF32);
    if (i < parts.size() && job.part_offsets[i] % (has_words ? 4 : 2) != 0) return std::nullopt;
  }

  const CopySide side = side_of(values, overflow);
  if (side.first_bit % side.element.bits != 0) return std::nullopt;
  plan.values = from_aligned_base(placement_of(values).storage, values.device());
  job.walk = walk_over_runs(values.shape(), side, quantizes ? 8 * job.octets_in_group.extent : 8);
  job.values_bit = side.first_bit;
  job.value_step = side.strides.back() * side.element.bits;
  job.real = static_cast<int>(*real);
  job.has_aligned_octets =
      side.strides.back() == 1 &&
      alignment_of(side.first_bit | steps_of(job.walk, &Axis::target_step)) == 16;
  job.limit = quantizes ? codec.traits().range.highest : limit_of(side.element);
  return plan;
}

}  // namespace subtile
