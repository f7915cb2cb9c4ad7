#include "cpu/product.hpp"

#include <algorithm>
#include <array>
#include <limits>

#include "base/arithmetic.hpp"
#include "cpu/expert_rows.hpp"
#include "cpu/float_mode.hpp"
#include "cpu/recipe.hpp"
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
constexpr int kPrefetchWindow = kWindowParts * 4096;

// Handing work to a thread costs about a microsecond, so each must get a few: this many chunks of x
// to pack, or chunks of weights to multiply by a row.
constexpr int kLeastPackedChunks = 32;
constexpr int kLeastMultipliedChunks = 8;
constexpr int kChunksPerPackingTask = 8;

/// The most room that the slabs of one run can take. Each row may have an expert to itself.
int room_rows_for(const Problem& problem) {
  const int rows = std::min<std::int64_t>(problem.m, kSlabRows);
  return problem.stack.experts > 0 ? std::min(rows, kMostSlabs) * kRowMultiple
                                   : round_up(rows, kRowMultiple);
}

}  // namespace

struct Product::Slab {
  std::int64_t y_row(int row) const { return listed != nullptr ? listed[row] : first_row + row; }

  /// The rows of y, or null for those from `first_row` on.
  const std::int64_t* listed;
  std::int64_t first_row;
  std::int64_t expert;
  int rows;
  std::byte* records;
};

struct Product::Cut {
  int block_rows;
  int task_panels;
  std::int64_t tasks_per_block;
  std::int64_t tasks;
};

Product::Product(const PackedWeights& weights, const Kernel& kernel, const Problem& problem)
    : weights_(weights),
      kernel_(kernel),
      recipe_(make_recipe(weights.layout, kernel)),
      routines_(kernel.select(recipe_)),
      rows_(problem.m),
      input_(problem.input),
      experts_(problem.stack.experts),
      width_(experts_ > 0 ? problem.stack.rows : weights.matrix.rows),
      panels_(divide_up(width_, kPanelRows)),
      room_rows_(room_rows_for(problem)) {}

std::int64_t Product::records_bytes() const {
  return round_up(weights_.layout.chunks * room_rows_ * routines_.record_bytes, kCacheLine);
}

/// The records, and then a stack's sorted rows. The workers' memory follows.
std::int64_t Product::shared_bytes() const {
  return records_bytes() + (experts_ > 0 ? ExpertRows::bytes(experts_, rows_) : 0);
}

std::int64_t Product::worker_bytes() const {
  const int totals = std::min(room_rows_, kernel_.costs.most_rows) * kMostTaskPanels * kPanelRows;
  return kKernelScratchBytes + totals * sizeof(float);
}

std::int64_t Product::workspace_bytes() const {
  return kCacheLine + shared_bytes() + threads() * worker_bytes();
}

/// Large tasks decode the weights and fetch x least often; small ones keep the threads even.
Product::Cut Product::cut(int rows, int workers) const {
  const TaskCosts& costs = kernel_.costs;
  const int most_panels = rows <= kStreamingRows ? 1 : kMostTaskPanels;
  Cut best{};
  float best_time = std::numeric_limits<float>::infinity();
  for (int most_rows = costs.most_rows; most_rows >= kStreamingRows; most_rows /= 2) {
    const int block_rows = even_piece(rows, most_rows);
    for (int panels = 1; panels <= most_panels; panels *= 2) {
      const std::int64_t tasks_per_block = divide_up(panels_, panels);
      const std::int64_t tasks = tasks_per_block * divide_up(rows, block_rows);
      // On average a thread waits for half a task at the end.
      const float turns = std::max(1.0F, (tasks + (workers - 1) / 2.0F) / workers);
      const float time =
          turns * (panels * (block_rows + costs.decoding) + block_rows * costs.fetching);
      if (time < best_time) best = {block_rows, panels, tasks_per_block, tasks};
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
      routines_.pack(recipe_, values, layout.chunk_columns(chunk),
                     slab->records + (chunk * slab->rows + row) * routines_.record_bytes);
    }
  });
}

void Product::run_task(const Operands& operands, const Slab& slab, const Cut& cut,
                       std::int64_t task, std::byte* scratch) const {
  const StandardFloatMode mode;
  const Layout& layout = weights_.layout;
  const int first_row = static_cast<int>(task / cut.tasks_per_block) * cut.block_rows;
  const int rows = std::min(cut.block_rows, slab.rows - first_row);
  const std::int64_t y_panel = task % cut.tasks_per_block * cut.task_panels;
  const std::int64_t first_panel = slab.expert * panels_ + y_panel;
  const int panels = std::min<std::int64_t>(cut.task_panels, panels_ - y_panel);

  auto* totals = reinterpret_cast<float*>(scratch + kKernelScratchBytes);
  const int panel_totals = round_up(rows, kRowMultiple) * kPanelRows;
  for (int panel = 0; panel < panels; ++panel) {
    std::fill_n(totals + panel * panel_totals, rows * kPanelRows, 0.0F);
  }

  const auto records = [&](std::int64_t chunk, int row) {
    return slab.records + (chunk * slab.rows + first_row + row) * routines_.record_bytes;
  };
  // Each panel prefetches its share of the next chunk of x.
  const auto next_records = [&](int panel, std::int64_t chunk) {
    const int first = rows * panel / panels;
    const int count = rows * (panel + 1) / panels - first;
    return Upcoming{records(chunk + 1 < layout.chunks ? chunk + 1 : 0, first),
                    count * routines_.record_bytes};
  };
  const auto next_weights = [&](int panel, std::int64_t chunk) {
    std::int64_t offset = panel + 1 < panels ? layout.chunk_offset(first_panel + panel + 1, chunk)
                                             : layout.chunk_offset(first_panel, chunk + 1);
    // A single panel runs on into the next, which is likely to be this thread's next task.
    if (panels == 1) offset += kPrefetchWindow;
    const Region& memory = weights_.memory;
    offset = std::min(offset, memory.bytes);
    const int bytes = std::min<std::int64_t>(layout.full_chunk_bytes, memory.bytes - offset);
    return Upcoming{memory.address() + offset, bytes, panels == 1 ? kPrefetchWindow : kLeastWindow};
  };
  for (std::int64_t chunk = 0; chunk < layout.chunks; ++chunk) {
    for (int panel = 0; panel < panels; ++panel) {
      routines_.multiply(recipe_, {.chunk = weights_.chunk(first_panel + panel, chunk),
                                   .records = records(chunk, 0),
                                   .rows = rows,
                                   .totals = totals + panel * panel_totals,
                                   .scratch = scratch,
                                   .next_weights = next_weights(panel, chunk),
                                   .next_records = next_records(panel, chunk)});
    }
  }

  // With nothing to add, going through `finish_sums` would cost 9% at K = 256 on Ice Lake.
  const bool adds = operands.bias != nullptr || operands.residual;
  const int size = bytes_of(operands.output);
  for (int row = 0; row < rows; ++row) {
    const std::int64_t y_row = slab.y_row(first_row + row);
    std::byte* y = operands.y.address() + y_row * operands.y_stride * size;
    for (int panel = 0; panel < panels; ++panel) {
      const std::int64_t column = (y_panel + panel) * kPanelRows;
      const int count = std::min<std::int64_t>(kPanelRows, width_ - column);
      float* sums = totals + panel * panel_totals + row * kPanelRows;
      if (adds) {
        finish_sums(kernel_, operands, y_row, slab.expert, {column, count}, sums);
      } else {
        kernel_.narrow(operands.output, sums, count, y + column * size);
      }
    }
  }
}

/// All the slabs' tasks go to the threads at once, so that small slabs keep them busy too.
void Product::run_slabs(const Operands& operands, std::span<const Slab> slabs) const {
  std::byte* scratches = first_cache_line(operands.workspace) + shared_bytes();
  // Another thread may have raised the count since the workspace was checked.
  const int most_workers = workers_for(operands.workspace.bytes - kCacheLine - shared_bytes(),
                                       worker_bytes(), threads());
  int rows = 0;
  for (const Slab& slab : slabs) rows += slab.rows;
  pack_slabs(operands, slabs, rows, most_workers);

  const int workers =
      workers_for(panels_ * weights_.layout.chunks * rows, kLeastMultipliedChunks, most_workers);
  std::array<Cut, kMostSlabs> cuts;
  std::int64_t tasks = 0;
  for (std::size_t index = 0; index < slabs.size(); ++index) {
    cuts[index] = cut(slabs[index].rows, divide_up(workers * slabs[index].rows, rows));
    tasks += cuts[index].tasks;
  }
  parallel_for(tasks, workers, [&](std::int64_t task, int worker) {
    std::size_t index = 0;
    for (; task >= cuts[index].tasks; ++index) task -= cuts[index].tasks;
    run_task(operands, slabs[index], cuts[index], task, scratches + worker * worker_bytes());
  });
}

void Product::run_stack(const Operands& operands) const {
  std::byte* records = first_cache_line(operands.workspace);
  const ExpertRows sorted(operands, experts_, rows_, records + records_bytes());
  std::array<Slab, kMostSlabs> slabs;
  std::size_t count = 0;
  int used_rows = 0;
  for (std::int64_t expert = 0; expert < experts_; ++expert) {
    for (auto left = sorted.of(expert); !left.empty();) {
      const int rows =
          std::min<std::int64_t>(even_piece(std::ssize(left), kSlabRows), std::ssize(left));
      if (used_rows + rows > room_rows_) {
        run_slabs(operands, {slabs.data(), count});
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
  if (count > 0) run_slabs(operands, {slabs.data(), count});

  for (const std::int64_t row : sorted.of(experts_)) {
    for (std::int64_t first = 0; first < width_; first += kChunkColumns) {
      alignas(kCacheLine) float zeros[kChunkColumns] = {};
      const int columns = std::min<std::int64_t>(kChunkColumns, width_ - first);
      finish_sums(kernel_, operands, row, -1, {first, columns}, zeros);
    }
  }
}

void Product::run(const Operands& operands) const {
  if (experts_ > 0) return run_stack(operands);
  const int slab_rows = even_piece(rows_, kSlabRows);
  for (std::int64_t row = 0; row < rows_; row += slab_rows) {
    const Slab slab{.first_row = row,
                    .rows = static_cast<int>(std::min<std::int64_t>(slab_rows, rows_ - row)),
                    .records = first_cache_line(operands.workspace)};
    run_slabs(operands, {&slab, 1});
  }
}

}  // namespace subtile::cpu
