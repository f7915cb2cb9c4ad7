#include "cpu/product.hpp"

#include <algorithm>
#include <cstring>
#include <limits>

#include "base/arithmetic.hpp"
#include "cpu/float_mode.hpp"
#include "cpu/recipe.hpp"
#include "runtime/thread_pool.hpp"

namespace subtile::cpu {
namespace {

constexpr int kSlabRows = 512;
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

int workers_for(std::int64_t work, int least_work, int workers) {
  return static_cast<int>(std::clamp<std::int64_t>(work / least_work, 1, workers));
}

/// The size of the fewest pieces of at most `largest` that cover `total`, all nearly equal.
int even_piece(std::int64_t total, int largest) {
  return static_cast<int>(round_up(divide_up(total, divide_up(total, largest)), kRowMultiple));
}

template <class Element>
void gather(const std::byte* row, const std::int32_t* sources, int count, std::byte* target) {
  for (int column = 0; column < count; ++column) {
    Element element = 0;
    const std::int64_t source = sources[column];
    if (source >= 0) std::memcpy(&element, row + source * sizeof element, sizeof element);
    std::memcpy(target + column * sizeof element, &element, sizeof element);
  }
}

}  // namespace

struct Product::Slab {
  const std::byte* x;
  std::byte* y;
  Real output;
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
      room_rows_(round_up(std::min<std::int64_t>(rows_, kSlabRows), kRowMultiple)) {}

std::int64_t Product::records_bytes() const {
  return round_up(weights_.layout.chunks * room_rows_ * routines_.record_bytes, kCacheLine);
}

std::int64_t Product::worker_bytes() const {
  const int totals = std::min(room_rows_, kernel_.costs.most_rows) * kMostTaskPanels * kPanelRows;
  return kKernelScratchBytes + totals * sizeof(float);
}

std::int64_t Product::workspace_bytes() const {
  return kCacheLine + records_bytes() + threads() * worker_bytes();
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
      const std::int64_t tasks_per_block = divide_up(weights_.layout.panels, panels);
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

/// One chunk of a row of x as floats, in the lowered order and padded with zeros.
void Product::read_x(const std::byte* row, std::int64_t chunk, float* values) const {
  const LoweredMatrix& matrix = weights_.matrix;
  const std::int64_t first = chunk * kChunkColumns;
  const int count = std::min<std::int64_t>(kChunkColumns, matrix.columns - first);
  if (matrix.column_sources.empty()) {
    kernel_.widen(input_, row + first * bytes_of(input_), count, values);
  } else {
    alignas(kCacheLine) std::byte gathered[kChunkColumns * sizeof(float)];
    const auto copy = input_ == Real::kF32 ? gather<std::uint32_t> : gather<std::uint16_t>;
    copy(row, &matrix.column_sources[first], count, gathered);
    kernel_.widen(input_, gathered, count, values);
  }
  std::fill(values + count, values + weights_.layout.chunk_columns(chunk), 0.0F);
}

void Product::pack_slab(const Slab& slab, int workers) const {
  const Layout& layout = weights_.layout;
  const std::int64_t row_bytes = weights_.matrix.source_columns * bytes_of(input_);
  const std::int64_t tasks_per_row = divide_up(layout.chunks, kChunksPerPackingTask);
  workers = workers_for(slab.rows * layout.chunks, kLeastPackedChunks, workers);
  parallel_for(slab.rows * tasks_per_row, workers, [&](std::int64_t task, int) {
    const StandardFloatMode mode;
    const std::int64_t row = task / tasks_per_row;
    const std::int64_t first = task % tasks_per_row * kChunksPerPackingTask;
    const std::int64_t last = std::min(first + kChunksPerPackingTask, layout.chunks);
    for (std::int64_t chunk = first; chunk < last; ++chunk) {
      alignas(kCacheLine) float values[kChunkColumns];
      read_x(slab.x + row * row_bytes, chunk, values);
      routines_.pack(recipe_, values, layout.chunk_columns(chunk),
                     slab.records + (chunk * slab.rows + row) * routines_.record_bytes);
    }
  });
}

void Product::run_task(const Slab& slab, const Cut& cut, std::int64_t task,
                       std::byte* scratch) const {
  const StandardFloatMode mode;
  const Layout& layout = weights_.layout;
  const int first_row = static_cast<int>(task / cut.tasks_per_block) * cut.block_rows;
  const int rows = std::min(cut.block_rows, slab.rows - first_row);
  const std::int64_t first_panel = task % cut.tasks_per_block * cut.task_panels;
  const int panels = std::min<std::int64_t>(cut.task_panels, layout.panels - first_panel);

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

  const std::int64_t n = weights_.matrix.rows;
  for (int row = 0; row < rows; ++row) {
    for (int panel = 0; panel < panels; ++panel) {
      const std::int64_t column = (first_panel + panel) * kPanelRows;
      kernel_.narrow(slab.output, totals + panel * panel_totals + row * kPanelRows,
                     static_cast<int>(std::min<std::int64_t>(kPanelRows, n - column)),
                     slab.y + ((first_row + row) * n + column) * bytes_of(slab.output));
    }
  }
}

void Product::run(const Operands& operands) const {
  const Layout& layout = weights_.layout;
  std::byte* records = operands.workspace.address();
  records += -reinterpret_cast<std::uintptr_t>(records) % kCacheLine;
  std::byte* scratches = records + records_bytes();
  // Another thread may have raised the count since the workspace was checked.
  const std::int64_t room =
      (operands.workspace.bytes - kCacheLine - records_bytes()) / worker_bytes();
  const int most_workers = static_cast<int>(std::min<std::int64_t>(threads(), room));

  const int slab_rows = even_piece(rows_, kSlabRows);
  for (std::int64_t row = 0; row < rows_; row += slab_rows) {
    const Slab slab{
        .x = operands.x.address() + row * weights_.matrix.source_columns * bytes_of(input_),
        .y = operands.y.address() + row * weights_.matrix.rows * bytes_of(operands.output),
        .output = operands.output,
        .rows = static_cast<int>(std::min<std::int64_t>(slab_rows, rows_ - row)),
        .records = records};
    pack_slab(slab, most_workers);
    const int workers = workers_for(layout.panels * layout.chunks * slab.rows,
                                    kLeastMultipliedChunks, most_workers);
    const Cut tasks = cut(slab.rows, workers);
    parallel_for(tasks.tasks, workers, [&](std::int64_t task, int worker) {
      run_task(slab, tasks, task, scratches + worker * worker_bytes());
    });
  }
}

}  // namespace subtile::cpu
