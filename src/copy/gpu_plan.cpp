#include "copy/gpu_plan.hpp"

#include <algorithm>
#include <bit>
#include <cstdlib>
#include <limits>

#include "base/arithmetic.hpp"

namespace subtile {
namespace {

using portable::Axis;

// Shorter runs waste part of what memory delivers at once.
constexpr std::int64_t kFullRunBits = 8 * 128;
constexpr int kFewestBusyThreads = 16;

/// Short rows that are neighbours in the target lie far apart in the source. After a run of them,
/// the walk goes on to their neighbours in the source, so that both sides use whole cache lines.
void interleave_short_rows(std::vector<Axis>& axes) {
  if (axes.size() < 3 || axes.size() == portable::kMostAxes) return;
  const auto distance = [](const Axis& axis) { return std::abs(axis.source_step); };
  const auto nearest = std::ranges::min_element(axes.begin() + 1, axes.end(), {}, distance);
  const std::int64_t row_bits = axes[0].extent * axes[0].target_step;
  if (nearest == axes.begin() + 1 || row_bits >= kFullRunBits) return;
  std::int64_t run = 1;
  while (run * row_bits < kFullRunBits && axes[1].extent % (2 * run) == 0) run *= 2;
  if (run == 1) return;
  const Axis rest{axes[1].extent / run, 0, axes[1].source_step * run, axes[1].target_step * run};
  axes[1].extent = run;
  std::rotate(axes.begin() + 2, nearest, nearest + 1);
  axes.insert(axes.begin() + 3, rest);
}

/// The power of two of threads that covers `count` if each takes `each`, up to `most`.
int threads_for(std::int64_t count, int each, int most) {
  return static_cast<int>(
      std::min<std::uint64_t>(std::bit_ceil<std::uint64_t>(divide_up(count, each)), most));
}

std::optional<int> real_of(const portable::Element& type) {
  if (type.kind != portable::kIeee || (type.bits != 16 && type.bits != 32)) return std::nullopt;
  if (type.bits == 32) return portable::kRealF32;
  return type.bias == 127 ? portable::kRealBF16 : portable::kRealF16;
}

}  // namespace

std::optional<portable::ConversionJob> plan_conversion(const CopyPlan& plan) {
  const portable::CopyJob& copy = plan.job;
  const Axis& row = copy.walk.axes[0];
  if (plan.kernel != CopyKernel::kRows || !copy.converts || row.extent % 8 != 0 ||
      copy.to.bits < 8 || copy.to.bits > 32 || plan.target_alignment < std::min(copy.to.bits, 16)) {
    return std::nullopt;
  }
  const std::optional<int> from = real_of(copy.from);
  const std::optional<int> to = real_of(copy.to);
  if (copy.from.bits <= 8 ? plan.source_alignment == 0
                          : !from || !to || plan.source_alignment < 16) {
    return std::nullopt;
  }
  std::vector<Axis> axes = axes_of(copy.walk);
  axes[0] = {row.extent / 8, 0, 8 * row.source_step, 8 * row.target_step};
  return {{make_walk(axes), copy.source_bit, copy.target_bit, copy.from, copy.to,
           plan.source_alignment, from.value_or(0), to.value_or(0)}};
}

std::optional<RowsLaunch> plan_rows(const CopyPlan& plan) {
  const portable::CopyJob& copy = plan.job;
  const int bits = copy.to.bits;
  const int alignment = std::min(plan.source_alignment, plan.target_alignment);
  if (plan.kernel != CopyKernel::kRows || copy.converts || alignment == 0) return std::nullopt;
  if (copy.is_fill && 8 * alignment % bits != 0) return std::nullopt;

  portable::RowsJob job{.source_bit = copy.source_bit,
                        .target_bit = copy.target_bit,
                        .pattern = copy.fill_code * (~0UL / portable::low_bits(bits)),
                        .is_fill = copy.is_fill,
                        .units = 1};
  std::vector<Axis> axes = axes_of(copy.walk);
  axes[0] = {axes[0].extent * bits / (8 * alignment), 0, 8L * alignment, 8L * alignment};
  if (!copy.is_fill) interleave_short_rows(axes);
  // Finding a place costs more than moving a unit, so a thread moves several from one place.
  const auto shared = std::find_if(axes.rbegin(), axes.rend(), [](const Axis& axis) {
    return axis.extent % portable::kUnitsOfThread == 0;
  });
  if (shared != axes.rend() && (shared + 1 != axes.rend() || shared->extent >= 128)) {
    job.units = portable::kUnitsOfThread;
    shared->extent /= job.units;
    job.source_step = shared->extent * shared->source_step / 8;
    job.target_step = shared->extent * shared->target_step / 8;
  }
  job.walk = make_walk(axes);
  return {{job, alignment}};
}

std::optional<TilesLaunch> plan_tiles(const CopyPlan& plan, int threads) {
  const int bits = plan.job.to.bits;
  if (plan.kernel != CopyKernel::kTiled || plan.job.converts || bits > 32) return std::nullopt;
  const portable::Transposition& matrices = plan.transposition;
  const std::int64_t columns = matrices.across.count;
  const std::int64_t rows = matrices.down.count;
  const int side = portable::columns_of_thread(bits);
  constexpr int kRows = portable::kRowsOfThread;

  // A thread reads a word across and writes `bits` words down, and runs should be alike. Neither
  // table of places may have more than four entries a thread.
  const bool has_target_table = matrices.across.rank > 1;
  const int wanted_down = threads_for(rows, kRows, bits <= 8 ? 8 : 4);
  const int across =
      threads_for(columns, side,
                  std::min(threads / wanted_down, has_target_table ? 4 * threads / side : threads));
  const int down = threads_for(rows, kRows, std::min(threads / across, 4 * threads / kRows));
  const std::int64_t tiles_across = divide_up(columns, across * side);
  const std::int64_t tiles_down = divide_up(rows, down * kRows);
  const std::int64_t tiles = tiles_across * tiles_down * matrices.batches.count;
  if (across * down < kFewestBusyThreads || tiles > std::numeric_limits<int>::max() / threads) {
    return std::nullopt;
  }

  const int source_alignment =
      alignment_of(matrices.source_bit | steps_of(matrices.down, &Axis::source_step) |
                   steps_of(matrices.batches, &Axis::source_step));
  const int row_words = down * bits;
  const int target_alignment =
      alignment_of(matrices.target_bit | steps_of(matrices.across, &Axis::target_step) |
                   steps_of(matrices.batches, &Axis::target_step) | rows * bits | 32L * row_words);
  portable::TilesJob job{.matrices = matrices};
  job.tiles_across = tiles_across;
  job.tiles_down = tiles_down;
  job.log_threads_across = std::countr_zero<unsigned>(across);
  job.threads_down = down;
  job.is_source_aligned = source_alignment >= 4;
  job.unit_words = target_alignment / 4;
  job.units_in_row = job.unit_words == 0 ? row_words + 1 : row_words / job.unit_words;
  job.units_reciprocal = divide_up(1U << 31, job.units_in_row);
  job.table_entries =
      portable::kTileHeaderEntries + down * kRows + (has_target_table ? across * side : 0);
  return {{job, tiles, threads,
           static_cast<int>(8 * job.table_entries) + 4 * across * (side * row_words + 1)}};
}

}  // namespace subtile
