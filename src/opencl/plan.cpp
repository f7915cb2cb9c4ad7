#include "opencl/plan.hpp"

#include <algorithm>
#include <cmath>

#include "base/arithmetic.hpp"

namespace subtile::opencl {
namespace {

constexpr int kFloatBytes = sizeof(float);
constexpr int kTableBytes = sizeof(Encoding::table);

/// The work-group for streaming on a GPU that sets no limit. It never depends on M, so neither does
/// the order of a sum.
std::int64_t wanted_items(const Layout& layout, const Properties& device, int items_across) {
  constexpr std::int64_t kStep = 64;
  constexpr std::int64_t kUsual = 256;
  // A few groups that wait for a second wave run on a nearly idle device, which costs an H100 a
  // fifth of its speed. OpenCL does not tell how many items a unit holds at once; these are 64 Ki
  // registers over the 72 that narrow codes need, or the 80 or so of wider ones.
  const std::int64_t resident_items = layout.encoding.bits <= 4 ? 896 : 768;
  const std::int64_t groups_a_unit = divide_up(layout.panels, device.compute_units);
  const std::int64_t one_wave = resident_items / groups_a_unit / kStep * kStep;
  const std::int64_t busy = round_up(items_across * layout.columns() / kChunk, kStep);
  return std::min({one_wave > kStep ? one_wave : kUsual, busy, kUsual});
}

WorkShape streaming_shape(const Variant& variant, const Layout& layout, const Properties& device) {
  const int item_bytes = variant.item_sums_bytes();
  const int results_bytes =
      variant.mainloop == Mainloop::kExperts ? variant.tokens * layout.panel_rows * kFloatBytes : 0;
  const int items_across = layout.panel_rows / variant.lanes;
  std::int64_t slices = 1;
  if (!variant.is_for_cpu) {
    // PoCL compiles for each size of group, so a CPU that is forced to a GPU's shape keeps to one.
    // Experts have many short rows, for which 256 items take a fifth longer than 64 on an H100.
    const bool is_small = device.is_cpu || variant.mainloop == Mainloop::kExperts;
    const std::int64_t wanted = is_small ? 64 : wanted_items(layout, device, items_across);
    const std::int64_t room = std::min<std::int64_t>(
        device.most_items, (device.local_bytes - kTableBytes - results_bytes) / item_bytes);
    slices = std::max<std::int64_t>(std::min(wanted, room) / items_across, 1);
  }
  const int items = static_cast<int>(slices) * items_across;
  return {
      .items = items, .rows = layout.panel_rows, .local_bytes = items * item_bytes + results_bytes};
}

WorkShape tiled_shape(const Variant& variant, const Properties& device) {
  const int rows = device.most_items >= 128 && device.local_bytes >= 32768 ? 128 : 64;
  return {.items = (rows / 8) * (variant.tokens / 8),
          .rows = rows,
          .tile_tokens = 4,
          .local_bytes = (rows * kChunk + variant.tokens * (kChunk + 1)) * kFloatBytes};
}

WorkShape blocked_shape(const Variant& variant, const Properties& device) {
  // Twelve registers of sums keep two multiply-add units busy, and fit in AVX2's sixteen.
  return {.rows = variant.lanes,
          .tile_tokens = device.vector_floats >= variant.lanes ? 12 : 6,
          .local_bytes = (kBlockChunks * kChunk + variant.tokens) * variant.lanes * kFloatBytes};
}

WorkShape transposed_shape(const Variant& variant, const Properties& device) {
  const int totals_bytes = variant.tokens * kChunk * kFloatBytes;
  if (variant.is_for_cpu) {
    const int vectors = (kTransposedDepth + variant.tokens) * kChunk;
    return {.rows = kTransposedDepth * variant.lanes,
            .local_bytes = vectors * variant.lanes * kFloatBytes + totals_bytes};
  }
  constexpr int kItemBytes = (kChunk + 1) * kFloatBytes;
  const std::int64_t room = std::min<std::int64_t>(
      device.most_items, (device.local_bytes - kTableBytes - totals_bytes) / kItemBytes);
  int items = device.is_cpu ? 64 : 256;
  while (items > 1 && items > room) items /= 2;
  return {.items = items, .rows = variant.lanes, .local_bytes = items * kItemBytes + totals_bytes};
}

/// Whether rows of x are already whole, aligned chunks in the weights' order of columns.
bool is_plain(const Problem& problem, const Layout& layout) {
  return problem.is_input_aligned && !layout.has_sources &&
         layout.source_columns == layout.columns();
}

void plan_stack(Plan& plan, const Problem& problem) {
  const Variant& variant = kVariants[plan.variant];
  // `kernels/sort.cl` derives this. Indices that are out of range count as one more expert.
  plan.tiles = variant.sorts() ? problem.m / variant.tokens + problem.stack.experts + 1 : problem.m;
  plan.token_blocks = plan.tiles;
  if (variant.sorts() && problem.sorting == Sorting::kOwn) plan.sort_bytes = tile_list_bytes(plan);
  if (problem.top_k == 0) return;
  const std::int64_t tokens = problem.m / problem.top_k;
  plan.token_blocks = variant.sorts() ? 1 : tokens;
  plan.totals_bytes = tokens * plan.row_blocks * plan.shape.rows * kFloatBytes;
}

std::optional<Plan> plan_variant(std::size_t index, const Problem& problem, const Layout& layout,
                                 const Properties& device) {
  const Variant& variant = kVariants[index];
  const bool is_stack = problem.stack.experts > 0;
  if (problem.is_transposed != (variant.mainloop == Mainloop::kTransposed)) return std::nullopt;
  if (is_stack != (variant.mainloop == Mainloop::kExperts)) return std::nullopt;
  const std::optional<WorkShape> shape = work_shape(variant, layout, device);
  if (!shape) return std::nullopt;
  const bool reads_in_place = !problem.is_transposed && is_plain(problem, layout) &&
                              variant.input == problem.input && shape->tile_tokens == 1;
  if (!reads_in_place && variant.input != Real::kF32) return std::nullopt;
  const std::int64_t staged_tokens = reads_in_place ? 0 : round_up(problem.m, shape->tile_tokens);
  const std::int64_t rows = result_columns(problem, layout);
  const std::int64_t x_columns =
      problem.is_transposed ? round_up(rows, shape->rows) : layout.columns();
  Plan plan{.variant = index,
            .shape = *shape,
            .row_blocks =
                problem.is_transposed ? layout.columns() / kChunk : divide_up(rows, shape->rows),
            .token_blocks = divide_up(problem.m, variant.tokens),
            .x_columns = x_columns,
            .staged_bytes = staged_tokens * x_columns * kFloatBytes};
  if (is_stack) plan_stack(plan, problem);
  return plan;
}

/// The tiles that hold any rows, if tokens are routed at random.
double busy_tiles(const Variant& variant, const Problem& problem) {
  const auto rows = static_cast<double>(problem.m);
  if (!variant.sorts()) return rows;
  const auto experts = static_cast<double>(problem.stack.experts);
  const double chosen = experts * (1 - std::pow(1 - 1 / experts, rows));
  return std::max(chosen, rows / variant.tokens + chosen / 2);
}

/// The time for one weight, in multiply-adds at the device's peak rate. The constants are fitted to
/// an H100, and for the blocked mainloop to PoCL on a Zen 3.
double cost(const Plan& plan, const Problem& problem, const Properties& device) {
  const Variant& variant = kVariants[plan.variant];
  const auto passes = static_cast<double>(plan.token_blocks);
  switch (variant.mainloop) {
    case Mainloop::kStreaming: return passes * (4 + 1.9 * variant.tokens);
    case Mainloop::kExperts: return busy_tiles(variant, problem) * (4 + 1.9 * variant.tokens);
    case Mainloop::kBlocked: return passes * 6 + 1.2 * round_up(problem.m, plan.shape.tile_tokens);
    case Mainloop::kTransposed:  // Not fitted. A CPU skips the tokens that a block lacks.
      return passes * 4 +
             1.9 * (variant.is_for_cpu ? problem.m : plan.token_blocks * variant.tokens);
    case Mainloop::kTiled: break;
  }
  // A tile runs along all of k, so a few tiles leave most of the device idle.
  const double tiles_a_unit = passes * plan.row_blocks / device.compute_units;
  const double local_penalty = device.has_local_memory ? 1 : 2;
  const double idle_penalty = std::max(1 + 0.6 / tiles_a_unit, 1.55 / tiles_a_unit);
  return passes * variant.tokens * 1.4 * local_penalty * idle_penalty;
}

}  // namespace

std::optional<WorkShape> work_shape(const Variant& variant, const Layout& layout,
                                    const Properties& device) {
  WorkShape shape;
  switch (variant.mainloop) {
    case Mainloop::kStreaming:
    case Mainloop::kTransposed:
      // A CPU is offered the GPU's mainloops so that tests can force them. One width shows that,
      // and each further one would be another program to build.
      if (device.is_cpu && !variant.is_for_cpu && variant.tokens != 4) return std::nullopt;
      shape = variant.mainloop == Mainloop::kStreaming ? streaming_shape(variant, layout, device)
                                                       : transposed_shape(variant, device);
      break;
    case Mainloop::kExperts:
      // A CPU's smallest shape is also the last resort of a GPU with tiny work-groups.
      if (variant.is_for_cpu != device.is_cpu && (device.is_cpu || variant.sorts()))
        return std::nullopt;
      shape = streaming_shape(variant, layout, device);
      break;
    case Mainloop::kTiled: shape = tiled_shape(variant, device); break;
    case Mainloop::kBlocked: shape = blocked_shape(variant, device); break;
  }
  if (shape.items > device.most_items || shape.local_bytes + kTableBytes > device.local_bytes) {
    return std::nullopt;
  }
  return shape;
}

std::int64_t result_columns(const Problem& problem, const Layout& layout) {
  if (problem.stack.experts == 0) return static_cast<std::int64_t>(layout.geometry.rows);
  return problem.gate == Gate::kNone ? problem.stack.rows : problem.stack.rows / 2;
}

std::int64_t tile_list_bytes(const Plan& plan) {
  return plan.tiles * (1 + kVariants[plan.variant].tokens) * int{sizeof(std::int32_t)};
}

bool should_combine(const Problem& problem, const Layout& layout, const Properties& device) {
  const std::optional<Plan> plan = plan_product(problem, layout, device);
  if (!plan || !kVariants[plan->variant].sorts()) return true;
  // Sorted rows leave a group for each panel, and a GPU's unit needs several to hide latency.
  const int groups_a_unit = device.is_cpu ? 1 : 4;
  return plan->row_blocks >= groups_a_unit * device.compute_units;
}

std::optional<Plan> plan_product(const Problem& problem, const Layout& layout,
                                 const Properties& device) {
  if (problem.is_batch_invariant) {
    // No kernel's order of sums depends on M, so one kernel for every x is enough, whatever the
    // driver's compiler contracts. The choice for four tokens loses about as much at either end.
    // A stack's rows are never sorted, since its routing weights would leave too few work-groups.
    const std::optional<Plan> fixed = plan_product({.m = problem.stack.experts > 0 ? 1 : 4,
                                                    .is_input_aligned = false,
                                                    .is_transposed = problem.is_transposed,
                                                    .stack = problem.stack},
                                                   layout, device);
    if (!fixed || (!problem.plan.empty() && problem.plan != kVariants[fixed->variant].name))
      return std::nullopt;
    return plan_variant(fixed->variant, problem, layout, device);
  }
  const auto rank = [&](const Plan& plan) {
    return std::pair(kVariants[plan.variant].is_for_cpu != device.is_cpu,
                     cost(plan, problem, device));
  };
  std::optional<Plan> best;
  // Of variants that tie, the first wins: those that spare staging come first.
  for (std::size_t index = 0; index < kVariants.size(); ++index) {
    if (!problem.plan.empty() && problem.plan != kVariants[index].name) continue;
    const std::optional<Plan> plan = plan_variant(index, problem, layout, device);
    if (plan && (!best || rank(*plan) < rank(*best))) best = plan;
  }
  return best;
}

std::vector<std::string_view> plan_names(const Problem& problem, const Layout& layout,
                                         const Properties& device) {
  std::vector<std::string_view> names;
  const auto add = [&](std::string_view forced) {
    Problem asked = problem;
    asked.plan = forced;
    const std::optional<Plan> plan = plan_product(asked, layout, device);
    if (plan && std::ranges::count(names, kVariants[plan->variant].name) == 0) {
      names.push_back(kVariants[plan->variant].name);
    }
  };
  add("");
  for (const Variant& variant : kVariants) add(variant.name);
  return names;
}

}  // namespace subtile::opencl
