#include "ops/copy/block_plan.hpp"

#include <algorithm>
#include <array>
#include <bit>
#include <numeric>
#include <string_view>

#include "copy/gpu_plan.hpp"
#include "formats/groups.hpp"
#include "formats/nf4.hpp"
#include "formats/quantize/fitting.hpp"
#include "formats/safetensors/layouts.hpp"
#include "formats/tables.hpp"
#include "ops/copy/copy.hpp"
#include "runtime/tensor.hpp"

namespace subtile {
namespace {

using portable::Axis;
using portable::BlockJob;

constexpr std::int64_t kLongestGroup = 1 << 20;

/// A format with a fixed name. The searches and terms are those of formats/ggml/encode.cpp.
struct NamedFormat {
  std::string_view name;
  portable::BlockFormat format;
  /// The values that one thread quantises.
  int group = 32;
  Search search;
  portable::Superblock superblock{};
  int scale_type = portable::kRealF16;
  int tensor_scale = portable::kNoTensorScale;
};

constexpr Search kIq4Search{8, 0.8F, 1.12F};

// clang-format off: a table.
constexpr NamedFormat kNamedFormats[] = {
    {"q4_0", portable::kQ40},
    {"q4_1", portable::kQ41},
    {"q5_0", portable::kQ50},
    {"q5_1", portable::kQ51},
    {"q8_0", portable::kQ80},
    {"q2_k", portable::kQ2K, 256, {3, 1, 1.5F},
     { 84, 16,  80, {16, 2, 32}, {},              0,   3, 1,    0,  15, 0, 4}},
    {"q3_k", portable::kQ3K, 256, {3, 0.9F, 1.15F},
     {110, 16, 108, {32, 2, 32}, {0, 1, 32},     -4,   3, 0,  -32,  31, 0, 1}},
    {"q4_k", portable::kQ4K, 256, {8, 0.93F, 1.1F},
     {144, 32,   0, {16, 4, 32}, {},              0,  15, 1,    0,  63, 0, 4}},
    {"q5_k", portable::kQ5K, 256, {8, 0.95F, 1.04F},
     {176, 32,   0, {48, 4, 32}, {16, 1, 32},     0,  31, 1,    0,  63, 0, 4}},
    {"q6_k", portable::kQ6K, 256, {},
     {210, 16, 208, { 0, 4, 64}, {128, 2, 32},  -32,  31, 0, -128, 127, 1, 8}},
    {"iq4_xs", portable::kIq4Xs, 256, kIq4Search,
     {136, 32,   0, { 8, 4, 16}, {},           -127, 113, 0,  -32,  31, 1, 3}},
    {"iq4_nl", portable::kIq4Nl, 32, kIq4Search},
    {"mxfp4", portable::kMxfp4, 32, {}, {}, portable::kScaleE8M0},
    {"nvfp4", portable::kNvfp4, 16, {}, {}, portable::kScaleE4M3},
    {kMxfp4Safetensors, portable::kFp4, 32, {}, {}, portable::kScaleE8M0},
    {kNvfp4ModelOpt, portable::kFp4, 16, {}, {}, portable::kScaleE4M3, portable::kMultiplies},
    {kNvfp4Compressed, portable::kFp4, 16, {}, {}, portable::kScaleE4M3, portable::kDivides}};
// clang-format on

Axis divisor(std::int64_t extent) { return make_walk({Axis{extent}}).axes[0]; }

int scale_type_of(Scales scales) {
  if (scales == Scales::kF16) return portable::kRealF16;
  if (scales == Scales::kBF16) return portable::kRealBF16;
  return scales == Scales::kF32 ? int{portable::kRealF32} : int{portable::kScaleE8M0};
}

void set_search(BlockJob& job, Search search, const std::array<float, 16>& table = {}) {
  job.trials = search.trials;
  job.first_stretch = search.from;
  job.last_stretch = search.to;
  std::ranges::copy(table, job.table);
  for (std::size_t i = 0; i + 1 < table.size(); ++i) {
    job.midpoints[i] = (table[i] + table[i + 1]) / 2;
    job.steps[i] = table[i + 1] - table[i];
  }
}

// These four return false if no kernel reads or writes that layout.

bool set_groups(BlockJob& job, std::int64_t group, std::int64_t columns, int multiple) {
  if (columns % group != 0 || group % multiple != 0 || group > kLongestGroup) return false;
  job.octets_in_group = divisor(group / 8);
  job.groups_in_row = divisor(columns / group);
  job.group_shift =
      std::has_single_bit<std::uint64_t>(group) ? std::countr_zero<std::uint64_t>(group / 8) : -1;
  return true;
}

bool describe_integers(BlockJob& job, const IntegerLayout& layout, std::int64_t columns) {
  if (layout.packing != Packing::kRows || layout.has_group_indices || layout.group == kWholeTensor)
    return false;
  const std::int64_t group = Groups(layout.group, columns).size;
  job.format = portable::kIntegers;
  job.bits = layout.bits;
  job.has_zero_points = layout.has_zero_points;
  job.scale_type = scale_type_of(layout.scales);
  set_search(job, integer_search(layout.bits, group));
  // Rows and groups of whole words make the codes one stream.
  return set_groups(job, group, columns, 32);
}

bool describe_fp8(BlockJob& job, const Fp8Layout& layout, std::int64_t columns) {
  job.format = portable::kFp8;
  job.is_e5m2 = layout.values == Values::kE5M2;
  job.scale_type = scale_type_of(layout.scales);
  job.rows_in_tile = divisor(layout.group_rows);
  if (layout.group != kWholeTensor) {
    return set_groups(job, Groups(layout.group, columns).size, columns, 8);
  }
  job.tensor_scale = portable::kMultiplies;
  return set_groups(job, std::gcd(columns, 32), columns, 8);  // Any run would do.
}

bool describe_format(BlockJob& job, const Format& format, std::int64_t columns) {
  const Codec& codec = format.codec();
  if (const auto* layout = integer_layout(codec)) return describe_integers(job, *layout, columns);
  if (const auto* layout = fp8_layout(codec)) return describe_fp8(job, *layout, columns);
  if (const auto* layout = bitsandbytes_layout(codec)) {
    job.format = portable::kNf4;
    job.scale_type = portable::kRealF32;
    set_search(job, kNf4Search, kNf4Levels);
    return !layout->is_nested && set_groups(job, layout->block, columns, 8);
  }
  const auto* named = std::ranges::find(kNamedFormats, format.name(), &NamedFormat::name);
  if (named == std::end(kNamedFormats)) return false;
  job.format = named->format;
  job.scale_type = named->scale_type;
  job.tensor_scale = named->tensor_scale;
  job.superblock = named->superblock;
  set_search(job, named->search, kIq4Levels);
  return set_groups(job, named->group, columns, 8);
}

BlockKernel kernel_of(const BlockJob& job, bool quantizes) {
  if (!quantizes) {
    return job.format > portable::kIntegers ? BlockKernel::kDequantizeLevels
                                            : BlockKernel::kDequantizeOctets;
  }
  if (job.superblock.bytes != 0) return BlockKernel::kFitSuperblock;
  const bool compares_errors =
      job.has_zero_points || (job.format > portable::kIntegers && job.format != portable::kFp8);
  return compares_errors ? BlockKernel::kFitGroup : BlockKernel::kQuantizeGroup;
}

/// The size of the widest access that a kernel makes to a part.
int part_alignment(const BlockJob& job, std::size_t part) {
  if (job.format == portable::kMxfp4) return 1;
  if (job.format != portable::kIntegers && job.format <= portable::kNvfp4) return 2;
  if (part != 1) return job.format == portable::kFp8 ? 8 : 4;
  if (job.scale_type >= portable::kScaleE8M0) return 1;
  return job.scale_type == portable::kRealF32 ? 4 : 2;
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
  BlockPlan plan{};
  BlockJob& job = plan.job;
  if (!describe_format(job, blocks.format(), blocks.shape().back())) return std::nullopt;
  plan.kernel = kernel_of(job, quantizes);
  if (plan.kernel >= BlockKernel::kFitGroup && !copier_of(blocks.device()).has_doubles()) {
    return std::nullopt;
  }

  const std::vector<Region>& parts = blocks.state().parts;
  for (std::size_t i = 0; i < plan.parts.size(); ++i) {
    plan.parts[i] = from_aligned_base(parts[std::min(i, parts.size() - 1)], blocks.device());
    job.part_offsets[i] = plan.parts[i].offset;
    if (i < parts.size() && job.part_offsets[i] % part_alignment(job, i) != 0) return std::nullopt;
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
