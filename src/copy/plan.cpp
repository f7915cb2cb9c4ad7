#include "copy/plan.hpp"

#include <algorithm>
#include <cstdlib>
#include <functional>
#include <map>
#include <span>

#include "base/arithmetic.hpp"
#include "base/fail.hpp"

namespace subtile {
namespace {

using portable::Axis;
using portable::CopyJob;

// Under this many elements a side, most of a tile would be empty.
constexpr std::int64_t kShortestTileSide = 8;

/// Sorts by the target's steps, which it makes positive, and joins axes that continue each other.
std::vector<Axis> simplify(std::vector<Axis> axes, CopyJob& job) {
  std::erase_if(axes, [](const Axis& axis) { return axis.extent == 1; });
  for (Axis& axis : axes) {
    if (axis.target_step >= 0) continue;
    job.source_bit += (axis.extent - 1) * axis.source_step;
    job.target_bit += (axis.extent - 1) * axis.target_step;
    axis = {axis.extent, 0, -axis.source_step, -axis.target_step};
  }
  std::ranges::sort(axes, {}, &Axis::target_step);

  std::vector<Axis> merged;
  std::int64_t reach = 0;
  for (const Axis& axis : axes) {
    if (axis.target_step == 0) fail("the target of a copy is broadcast, so its elements repeat");
    if (axis.target_step <= reach) {
      fail("the strides of a copy's target interleave, so its elements may repeat");
    }
    reach += (axis.extent - 1) * axis.target_step;
    if (!merged.empty() && axis.source_step == merged.back().extent * merged.back().source_step &&
        axis.target_step == merged.back().extent * merged.back().target_step) {
      merged.back().extent *= axis.extent;
    } else {
      merged.push_back(axis);
    }
  }
  if (merged.empty()) merged.push_back({1, 0, job.is_fill ? 0 : job.from.bits, job.to.bits});
  return merged;
}

/// Grows a contiguous run on each side, always the shorter first.
std::optional<portable::Transposition> find_transposition(const CopyJob& job) {
  struct Run {
    long Axis::* step;
    std::int64_t bits;
    std::vector<Axis> axes;
    std::int64_t count = 1;
  };
  std::vector<Axis> rest = axes_of(job.walk);
  const auto grow = [&](Run& run) {
    const auto next = std::ranges::find(rest, run.count * run.bits, run.step);
    if (next == rest.end()) return false;
    run.axes.push_back(*next);
    run.count *= next->extent;
    rest.erase(next);
    return true;
  };
  Run across{&Axis::source_step, job.from.bits};
  Run down{&Axis::target_step, job.to.bits};
  while (across.count < down.count ? grow(across) || grow(down) : grow(down) || grow(across)) {
  }
  if (std::min(across.count, down.count) < kShortestTileSide) return std::nullopt;
  return {{make_walk(across.axes), make_walk(down.axes), make_walk(rest), job.source_bit,
           job.target_bit}};
}

void choose_kernel(CopyPlan& plan) {
  const CopyJob& job = plan.job;
  const Axis& row = job.walk.axes[0];
  plan.kernel = CopyKernel::kGeneral;
  if (row.target_step != job.to.bits) return;
  if (job.is_fill || row.source_step == job.from.bits) {
    plan.target_alignment = alignment_of(job.target_bit | row.extent * job.to.bits |
                                         steps_of(job.walk, &Axis::target_step, 1));
    plan.source_alignment = job.is_fill ? plan.target_alignment
                                        : alignment_of(job.source_bit | row.extent * job.from.bits |
                                                       steps_of(job.walk, &Axis::source_step, 1));
    const bool is_plain = job.walk.rank == 1 && !job.is_fill && !job.converts &&
                          plan.source_alignment > 0 && plan.target_alignment > 0;
    plan.kernel = is_plain ? CopyKernel::kContiguous : CopyKernel::kRows;
  } else if (const auto transposition = find_transposition(job)) {
    plan.transposition = *transposition;
    plan.kernel = CopyKernel::kTiled;
  }
}

/// A step that can be taken up to `most` times. `reach` is what all the later terms can add.
struct Term {
  std::int64_t step;
  std::int64_t most;
  std::int64_t reach = 0;
};

bool may_add_up_to(std::span<const Term> terms, std::int64_t total, int& tries_left) {
  if (terms.empty()) return total == 0;
  const Term& term = terms.front();
  const std::int64_t fewest = divide_up(std::max<std::int64_t>(total - term.reach, 0), term.step);
  for (std::int64_t count = fewest; count <= std::min(term.most, total / term.step); ++count) {
    if (--tries_left < 0) return true;
    if (may_add_up_to(terms.subspan(1), total - count * term.step, tries_left)) return true;
  }
  return false;
}

std::int64_t end_of(const portable::Walk& walk, long Axis::* step, std::int64_t first_end_bit) {
  for (const Axis& axis : axes_of(walk))
    first_end_bit += (axis.extent - 1) * std::max(axis.*step, 0L);
  return divide_up(first_end_bit, 8);
}

}  // namespace

int alignment_of(std::int64_t bits_or_together) {
  const std::int64_t bits = bits_or_together | 128;
  return static_cast<int>((bits & -bits) / 8);
}

portable::Walk make_walk(const std::vector<Axis>& axes) {
  portable::Walk walk{
      .axes = {{1, ~0UL, 0, 0}}, .rank = std::max(std::ssize(axes), 1L), .count = 1};
  for (std::size_t i = 0; i < axes.size(); ++i) {
    walk.axes[i] = axes[i];
    walk.axes[i].reciprocal = ~0UL / axes[i].extent;
    walk.count *= axes[i].extent;
  }
  return walk;
}

std::vector<Axis> axes_of(const portable::Walk& walk) { return {walk.axes, walk.axes + walk.rank}; }

std::int64_t steps_of(const portable::Walk& walk, long Axis::* step, int first_axis) {
  std::int64_t steps = 0;
  for (int i = first_axis; i < walk.rank; ++i) steps |= walk.axes[i].*step;
  return steps;
}

CopyPlan plan_copy(const std::vector<std::int64_t>& shape, const CopySide& target,
                   const CopySide& source, std::optional<std::uint64_t> fill_code) {
  CopyPlan plan{.target = target.base, .source = fill_code ? target.base : source.base};
  CopyJob& job = plan.job;
  job.to = target.element;
  job.from = fill_code ? job.to : source.element;
  job.target_bit = target.first_bit;
  job.source_bit = fill_code ? 0 : source.first_bit;
  job.is_fill = fill_code.has_value();
  job.fill_code = fill_code.value_or(0);
  job.converts = job.from.kind != job.to.kind || job.from.bits != job.to.bits ||
                 job.from.mantissa_bits != job.to.mantissa_bits;
  job.is_source_aligned = job.source_bit % job.from.bits == 0;
  job.is_target_aligned = job.target_bit % job.to.bits == 0;

  std::vector<Axis> axes(shape.size());
  for (std::size_t i = 0; i < shape.size(); ++i) {
    axes[i] = {shape[i], 0, fill_code ? 0 : source.strides[i] * job.from.bits,
               target.strides[i] * job.to.bits};
  }
  job.walk = make_walk(simplify(std::move(axes), job));
  choose_kernel(plan);
  return plan;
}

CopyPlan part_of(const CopyPlan& plan, std::int64_t first, std::int64_t count) {
  CopyPlan part = plan;
  Axis axis = plan.job.walk.axes[0];
  axis.extent = count;
  part.job.walk = make_walk({axis});
  part.job.source_bit += first * axis.source_step;
  part.job.target_bit += first * axis.target_step;
  choose_kernel(part);
  return part;
}

// A bit is shared if some steps up from the source's lowest bit and some steps down from the
// target's highest together cover the gap between those two.
bool may_overlap(const CopyJob& job, std::int64_t distance) {
  std::int64_t gap = distance + job.target_bit + job.to.bits - 1 - job.source_bit;
  std::map<std::int64_t, std::int64_t, std::greater<>> most_of_step;
  most_of_step[1] = job.from.bits + job.to.bits - 2;
  for (const Axis& axis : axes_of(job.walk)) {
    gap += (axis.extent - 1) * (axis.target_step - std::min(axis.source_step, 0L));
    most_of_step[axis.target_step] += axis.extent - 1;
    if (axis.source_step != 0) most_of_step[std::abs(axis.source_step)] += axis.extent - 1;
  }
  std::vector<Term> terms;
  for (const auto& [step, most] : most_of_step) {
    for (Term& earlier : terms) earlier.reach += step * most;
    terms.push_back({step, most});
  }
  int tries_left = 1 << 20;
  return gap >= 0 && may_add_up_to(terms, gap, tries_left);
}

std::int64_t source_end(const CopyJob& job) {
  return job.is_fill ? 0 : end_of(job.walk, &Axis::source_step, job.source_bit + job.from.bits);
}

std::int64_t target_end(const CopyJob& job) {
  return end_of(job.walk, &Axis::target_step, job.target_bit + job.to.bits);
}

}  // namespace subtile
