#include "cpu/product.hpp"

#include <algorithm>
#include <array>
#include <limits>
#include <utility>

#include "base/arithmetic.hpp"
#include "cpu/decode_params.hpp"
#include "cpu/expert_rows.hpp"
#include "cpu/float_mode.hpp"
#include "cpu/rows.hpp"
#include "cpu/tasks.hpp"
#include "runtime/threads/thread_pool.hpp"

namespace subtile::cpu {
namespace {

constexpr int kSlabRows = 512;
/// Each slab takes room for a multiple of `kRowMultiple` rows.
constexpr int kMostSlabs = kSlabRows / kRowMultiple;
static_assert(kExpertRowMultiple == kPanelRows, "an expert's panels follow from its rows");
/// Panels of one task share each chunk of x while it is in the L2 cache.
constexpr int kMostTaskPanels = 4;
/// Up to this many rows, all of x stays in the cache anyway and the weights are the bottleneck.
constexpr int kStreamingRows = 32;
/// A core reads several pages side by side faster than one after another: 15 GB/s against 11 on
/// Ice Lake.
constexpr int kPrefetchSpan = kPrefetchStreams * 4096;

// Handing work to a thread costs about a microsecond, so each must get a few: this many chunks of x
// to pack, or chunks of weights to multiply by a row.
constexpr int kLeastPackedChunks = 32;
constexpr int kLeastMultipliedChunks = 8;
constexpr int kChunksPerPackingTask = 8;
/// Wide stripes reuse a slab's records while they are in the cache; many keep the threads even.
constexpr int kStripesPerWorker = 8;
constexpr int kLineFloats = kCacheLine / sizeof(float);

/// The most room that the slabs of one run can take. Each row may have an expert to itself.
int room_rows_for(const Problem& problem) {
  const int rows = std::min<std::int64_t>(problem.m, kSlabRows);
  return problem.stack.experts > 0 ? std::min(rows, kMostSlabs) * kRowMultiple
                                   : round_up(rows, kRowMultiple);
}

std::int64_t sums_of(std::span<const Member> members, const Problem& problem) {
  if (problem.stack.experts > 0) return problem.stack.rows;
  std::int64_t sums = 0;
  for (const Member& member : members) sums += member.rows;
  return sums;
}

}  // namespace

bool can_fuse_glu(std::span<const Member> members, std::int64_t rows) {
  if (members.size() == 1) return rows / 2 % kPanelRows == 0;
  return members.size() == 2 && members[0].rows == members[1].rows;
}

struct Product::Slab {
  std::int64_t y_row(int row) const { return listed != nullptr ? listed[row] : first_row + row; }

  /// The rows of y, or null for those from `first_row` on.
  const std::int64_t* listed;
  std::int64_t first_row;
  std::int64_t expert;
  int rows;
  std::byte* records;
};

struct Product::Tiling {
  int block_rows;
  int task_panels;
  std::int64_t tasks_per_block;
  std::int64_t tasks;
};

/// The rows of a slab that one task takes.
struct Product::Block {
  const Slab& slab;
  int first_row;
  int rows;

  /// The floats from one panel's totals to the next's.
  int panel_totals() const { return round_up(rows, kRowMultiple) * kPanelRows; }
};

/// Neighbouring panels of one member.
struct Product::Panels {
  const PackedWeights* weights;
  std::int64_t first;
  /// The sums that they give, which may end inside the last panel.
  std::int64_t first_sum;
  int sums;

  int count() const { return divide_up(sums, kPanelRows); }
};

/// The slabs that the records have room for at once.
struct Product::Round {
  std::span<const Slab> slabs;
  bool is_first = true;
  bool is_last = true;
};

Product::Product(std::span<const Member> members, const Kernel& kernel, const Problem& problem)
    : members_(members),
      weights_(*members.front().weights),
      kernel_(kernel),
      params_(make_decode_params(weights_.layout, kernel)),
      routines_(kernel.select(params_)),
      rows_(problem.m),
      input_(problem.input),
      experts_(problem.stack.experts),
      gate_(problem.gate),
      top_k_(problem.top_k),
      sorting_(problem.sorting),
      sums_(sums_of(members, problem)),
      room_rows_(room_rows_for(problem)) {}

std::int64_t Product::records_bytes() const {
  return round_up(weights_.layout.chunks * room_rows_ * routines_.record_bytes, kCacheLine);
}

std::int64_t Product::token_totals_bytes() const {
  return top_k_ == 0 ? 0 : rows_ / top_k_ * round_up(result_width(), kLineFloats) * sizeof(float);
}

float* Product::token_totals(const Operands& operands, std::int64_t token) const {
  return reinterpret_cast<float*>(first_cache_line(operands.workspace) + records_bytes()) +
         token * round_up(result_width(), kLineFloats);
}

/// The records, the tokens' totals, and a stack's own sort. The workers' memory follows.
std::int64_t Product::shared_bytes() const {
  const bool sorts = experts_ > 0 && sorting_ == Sorting::kOwn;
  return records_bytes() + token_totals_bytes() + (sorts ? ExpertRows::bytes(experts_, rows_) : 0);
}

std::byte* Product::worker_scratch(const Operands& operands, int worker) const {
  return first_cache_line(operands.workspace) + shared_bytes() + worker * worker_bytes();
}

std::int64_t Product::worker_bytes() const {
  const int totals = std::min(room_rows_, kernel_.costs.most_rows) * kMostTaskPanels * kPanelRows;
  return kKernelScratchBytes + (gate_ == Gate::kNone ? 1 : 2) * totals * sizeof(float);
}

std::int64_t Product::workspace_bytes() const {
  return kCacheLine + shared_bytes() + threads() * worker_bytes();
}

std::span<const Member> Product::leading_members() const {
  return gate_ == Gate::kNone ? members_ : members_.first(1);
}

std::int64_t Product::width_of(const Member& member) const {
  if (gate_ != Gate::kNone) return sums_ / 2;
  return members_.size() == 1 ? sums_ : member.rows;
}

std::int64_t Product::tasks_per_block(int task_panels) const {
  std::int64_t tasks = 0;
  for (const Member& member : leading_members()) {
    tasks += divide_up(width_of(member), task_panels * kPanelRows);
  }
  return tasks;
}

Product::Panels Product::find_panels(std::int64_t expert, std::int64_t task,
                                     int task_panels) const {
  const int task_sums = task_panels * kPanelRows;
  const Member* member = members_.data();
  std::int64_t first_sum = 0;
  for (; task * task_sums >= width_of(*member); ++member) {
    task -= divide_up(width_of(*member), task_sums);
    first_sum += width_of(*member);
  }
  const std::int64_t expert_panels =
      divide_up(members_.size() == 1 ? sums_ : member->rows, kPanelRows);
  return {.weights = member->weights,
          .first = expert * expert_panels + task * task_panels,
          .first_sum = first_sum + task * task_sums,
          .sums = static_cast<int>(
              std::min<std::int64_t>(task_sums, width_of(*member) - task * task_sums))};
}

Product::Panels Product::up_panels(const Panels& first) const {
  return {.weights = members_.back().weights,
          .first = first.first + (members_.size() == 1 ? sums_ / 2 / kPanelRows : 0),
          .first_sum = first.first_sum + sums_ / 2,
          .sums = first.sums};
}

/// Large tasks decode the weights and fetch x least often; small ones keep the threads even.
Product::Tiling Product::choose_tiling(int rows, int workers) const {
  const TaskCosts& costs = kernel_.costs;
  const int most_panels = rows <= kStreamingRows ? 1 : kMostTaskPanels;
  Tiling best{};
  float best_time = std::numeric_limits<float>::infinity();
  for (int most_rows = costs.most_rows; most_rows >= kStreamingRows; most_rows /= 2) {
    const int block_rows = even_block_size(rows, most_rows);
    for (int panels = 1; panels <= most_panels; panels *= 2) {
      const std::int64_t tasks = tasks_per_block(panels) * divide_up(rows, block_rows);
      // On average a thread waits for half a task at the end.
      const float waves = std::max(1.0F, (tasks + (workers - 1) / 2.0F) / workers);
      const float time =
          waves * (panels * (block_rows + costs.decoding) + block_rows * costs.fetching);
      if (time < best_time) best = {block_rows, panels, tasks_per_block(panels), tasks};
      best_time = std::min(best_time, time);
    }
  }
  return best;
}

void Product::pack_slabs(const Operands& operands, std::span<const Slab> slabs, int rows,
                         int workers) const {
  const Layout& layout = weights_.layout;
  const std::int64_t row_bytes = weights_.matrix.source_columns * bytes_of(input_);
  const std::int64_t tasks_per_row = divide_up(layout.chunks, kChunksPerPackingTask);
  workers = workers_for(rows * layout.chunks, kLeastPackedChunks, workers);
  parallel_for(rows * tasks_per_row, workers, [&](std::int64_t task, int) {
    const StandardFloatMode mode;
    int row = static_cast<int>(task / tasks_per_row);
    const Slab* slab = slabs.data();
    for (; row >= slab->rows; ++slab) row -= slab->rows;
    const std::int64_t x_row =
        experts_ > 0 ? slab->y_row(row) / operands.repeats : slab->y_row(row);
    const std::int64_t first = task % tasks_per_row * kChunksPerPackingTask;
    const std::int64_t last = std::min(first + kChunksPerPackingTask, layout.chunks);
    for (std::int64_t chunk = first; chunk < last; ++chunk) {
      alignas(kCacheLine) float values[kChunkColumns];
      const Columns columns = columns_of_chunk(weights_.matrix, chunk);
      read_columns(kernel_, input_, operands.x.address() + x_row * row_bytes, columns, values);
      std::fill(values + columns.count, values + layout.chunk_columns(chunk), 0.0F);
      routines_.pack(params_, values, layout.chunk_columns(chunk),
                     slab->records + (chunk * slab->rows + row) * routines_.record_bytes);
    }
  });
}

void Product::sum_panels(const Block& block, const Panels& panels, float* totals,
                         std::byte* scratch) const {
  const PackedWeights& weights = *panels.weights;
  const Layout& layout = weights.layout;
  const Slab& slab = block.slab;
  const int count = panels.count();
  for (int panel = 0; panel < count; ++panel) {
    std::fill_n(totals + panel * block.panel_totals(), block.rows * kPanelRows, 0.0F);
  }

  const auto records = [&](std::int64_t chunk, int row) {
    return slab.records + (chunk * slab.rows + block.first_row + row) * routines_.record_bytes;
  };
  // Each panel prefetches its share of the next chunk of x.
  const auto next_records = [&](int panel, std::int64_t chunk) {
    const int first = block.rows * panel / count;
    const int rows = block.rows * (panel + 1) / count - first;
    return PrefetchRange{records(chunk + 1 < layout.chunks ? chunk + 1 : 0, first),
                         rows * routines_.record_bytes};
  };
  const auto next_weights = [&](int panel, std::int64_t chunk) {
    std::int64_t offset = panel + 1 < count ? layout.chunk_offset(panels.first + panel + 1, chunk)
                                            : layout.chunk_offset(panels.first, chunk + 1);
    // A single panel runs on into the next, which is likely to be this thread's next task.
    if (count == 1) offset += kPrefetchSpan;
    const Region& memory = weights.memory;
    offset = std::min(offset, memory.bytes);
    const int bytes = std::min<std::int64_t>(layout.full_chunk_bytes, memory.bytes - offset);
    return PrefetchRange{memory.address() + offset, bytes,
                         count == 1 ? kPrefetchSpan : kLeastPrefetchSpan};
  };
  for (std::int64_t chunk = 0; chunk < layout.chunks; ++chunk) {
    for (int panel = 0; panel < count; ++panel) {
      routines_.multiply(params_, {.chunk = weights.chunk(panels.first + panel, chunk),
                                   .records = records(chunk, 0),
                                   .rows = block.rows,
                                   .totals = totals + panel * block.panel_totals(),
                                   .scratch = scratch,
                                   .next_weights = next_weights(panel, chunk),
                                   .next_records = next_records(panel, chunk)});
    }
  }
}

void Product::run_task(const Operands& operands, const Slab& slab, const Tiling& tiling,
                       std::int64_t task, std::byte* scratch) const {
  const StandardFloatMode mode;
  const int first_row = static_cast<int>(task / tiling.tasks_per_block) * tiling.block_rows;
  const Block block{slab, first_row, std::min(tiling.block_rows, slab.rows - first_row)};
  const Panels panels = find_panels(slab.expert, task % tiling.tasks_per_block, tiling.task_panels);
  // Calls `visit(row, columns, sums)` for each row of each panel.
  const auto for_each_run = [&](const Panels& of, float* totals, const auto& visit) {
    for (int row = 0; row < block.rows; ++row) {
      for (int panel = 0; panel < of.count(); ++panel) {
        const int first = panel * kPanelRows;
        visit(slab.y_row(first_row + row),
              Columns{of.first_sum + first, std::min(kPanelRows, of.sums - first)},
              totals + panel * block.panel_totals() + row * kPanelRows);
      }
    }
  };
  const auto sum_with_bias = [&](const Panels& of, float* totals) {
    sum_panels(block, of, totals, scratch);
    if (operands.bias == nullptr) return;
    for_each_run(of, totals, [&](std::int64_t, const Columns& columns, float* sums) {
      add_bias(kernel_, operands, slab.expert, columns, sums);
    });
  };

  auto* totals = reinterpret_cast<float*>(scratch + kKernelScratchBytes);
  sum_with_bias(panels, totals);
  if (gate_ != Gate::kNone) {
    const float* gates = std::exchange(totals, totals + panels.count() * block.panel_totals());
    sum_with_bias(up_panels(panels), totals);
    for (int panel = 0; panel < panels.count(); ++panel) {
      const int start = panel * block.panel_totals();
      apply_gate(gate_, gates + start, block.rows * kPanelRows, totals + start);
    }
  }
  if (top_k_ > 0) {
    const auto* weights = reinterpret_cast<const float*>(operands.routing_weights->address());
    return for_each_run(panels, totals, [&](std::int64_t row, const Columns& columns, float* sums) {
      float* const total = token_totals(operands, row / top_k_) + columns.first;
      const float weight = weights[row];
      for (int column = 0; column < columns.count; ++column) total[column] += weight * sums[column];
    });
  }
  // With nothing to add, going through `store_sums` would cost 9% at K = 256 on Ice Lake.
  const int size = bytes_of(operands.output);
  for_each_run(panels, totals, [&](std::int64_t row, const Columns& columns, float* sums) {
    if (operands.residual) return store_sums(kernel_, operands, row, columns, sums);
    kernel_.from_f32(operands.output, sums, columns.count,
                     operands.y.address() + (row * operands.y_stride + columns.first) * size);
  });
}

void Product::run_stripes(const Operands& operands, const Round& round, int workers) const {
  // All slabs share one tiling, so that their tasks have the same columns.
  int most_rows = 1;
  for (const Slab& slab : round.slabs) most_rows = std::max(most_rows, slab.rows);
  Tiling tiling = choose_tiling(most_rows, 1);
  const std::int64_t wanted = workers == 1 ? 1 : workers * kStripesPerWorker;
  while (tiling.task_panels > 1 && tiling.tasks_per_block < wanted) {
    tiling.task_panels /= 2;
    tiling.tasks_per_block = tasks_per_block(tiling.task_panels);
  }
  const std::int64_t across = tiling.tasks_per_block;
  const std::int64_t stripes = std::min(wanted, across);
  parallel_for(stripes, workers, [&](std::int64_t stripe, int worker) {
    const StandardFloatMode mode;
    const std::int64_t first_task = across * stripe / stripes;
    const std::int64_t end_task = across * (stripe + 1) / stripes;
    const Panels last = find_panels(0, end_task - 1, tiling.task_panels);
    const std::int64_t first = find_panels(0, first_task, tiling.task_panels).first_sum;
    const std::int64_t end = last.first_sum + last.sums;
    const std::int64_t tokens = rows_ / top_k_;
    for (std::int64_t token = 0; round.is_first && token < tokens; ++token) {
      std::fill_n(token_totals(operands, token) + first, end - first, 0.0F);
    }
    std::byte* const scratch = worker_scratch(operands, worker);
    for (const Slab& slab : round.slabs) {
      for (int block = 0; block * tiling.block_rows < slab.rows; ++block) {
        for (std::int64_t task = first_task; task < end_task; ++task) {
          run_task(operands, slab, tiling, block * across + task, scratch);
        }
      }
    }
    for (std::int64_t token = 0; round.is_last && token < tokens; ++token) {
      for (std::int64_t column = first; column < end; column += kChunkColumns) {
        const int count = std::min<std::int64_t>(kChunkColumns, end - column);
        store_sums(kernel_, operands, token, {column, count},
                   token_totals(operands, token) + column);
      }
    }
  });
}

/// All the slabs' tasks go to the threads at once, so that small slabs keep them busy too.
void Product::run_slabs(const Operands& operands, const Round& round) const {
  const std::span<const Slab> slabs = round.slabs;
  // Another thread may have raised the count since the workspace was checked.
  const int most_workers = workers_for(operands.workspace.bytes - kCacheLine - shared_bytes(),
                                       worker_bytes(), threads());
  int rows = 0;
  for (const Slab& slab : slabs) rows += slab.rows;
  pack_slabs(operands, slabs, rows, most_workers);

  const int workers = workers_for(divide_up(sums_, kPanelRows) * weights_.layout.chunks * rows,
                                  kLeastMultipliedChunks, most_workers);
  if (top_k_ > 0) return run_stripes(operands, round, workers);
  std::array<Tiling, kMostSlabs> tilings;
  std::int64_t tasks = 0;
  for (std::size_t index = 0; index < slabs.size(); ++index) {
    tilings[index] = choose_tiling(slabs[index].rows, divide_up(workers * slabs[index].rows, rows));
    tasks += tilings[index].tasks;
  }
  parallel_for(tasks, workers, [&](std::int64_t task, int worker) {
    std::size_t index = 0;
    for (; task >= tilings[index].tasks; ++index) task -= tilings[index].tasks;
    run_task(operands, slabs[index], tilings[index], task, worker_scratch(operands, worker));
  });
}

void Product::run_stack(const Operands& operands) const {
  std::byte* records = first_cache_line(operands.workspace);
  ExpertRows sorted(experts_, sorting_ == Sorting::kOwn
                                  ? records + records_bytes() + token_totals_bytes()
                                  : operands.sort->address());
  if (sorting_ != Sorting::kReuses) sorted.sort(operands, rows_);
  bool is_first = true;
  std::array<Slab, kMostSlabs> slabs;
  std::size_t count = 0;
  int used_rows = 0;
  for (std::int64_t expert = 0; expert < experts_; ++expert) {
    for (auto left = sorted.of(expert); !left.empty();) {
      const int rows =
          std::min<std::int64_t>(even_block_size(std::ssize(left), kSlabRows), std::ssize(left));
      if (used_rows + rows > room_rows_) {
        run_slabs(operands, {.slabs = {slabs.data(), count},
                             .is_first = std::exchange(is_first, false),
                             .is_last = false});
        count = 0;
        used_rows = 0;
      }
      slabs[count++] = {
          .listed = left.data(),
          .expert = expert,
          .rows = rows,
          .records = records + weights_.layout.chunks * used_rows * routines_.record_bytes};
      used_rows += round_up(rows, kRowMultiple);
      left = left.subspan(rows);
    }
  }
  // Even without a slab, this stores the tokens' totals.
  run_slabs(operands, {.slabs = {slabs.data(), count}, .is_first = is_first});
  if (top_k_ > 0) return;

  const std::int64_t width = result_width();
  for (const std::int64_t row : sorted.of(experts_)) {
    for (std::int64_t first = 0; first < width; first += kChunkColumns) {
      alignas(kCacheLine) float zeros[kChunkColumns] = {};
      const int columns = std::min<std::int64_t>(kChunkColumns, width - first);
      store_sums(kernel_, operands, row, {first, columns}, zeros);
    }
  }
}

void Product::run(const Operands& operands) const {
  if (experts_ > 0) return run_stack(operands);
  const int slab_rows = even_block_size(rows_, kSlabRows);
  for (std::int64_t row = 0; row < rows_; row += slab_rows) {
    const Slab slab{.first_row = row,
                    .rows = static_cast<int>(std::min<std::int64_t>(slab_rows, rows_ - row)),
                    .records = first_cache_line(operands.workspace)};
    run_slabs(operands, {.slabs = {&slab, 1}});
  }
}

}  // namespace subtile::cpu
