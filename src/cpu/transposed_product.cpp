#include "cpu/transposed_product.hpp"

#include <algorithm>
#include <cstring>

#include "cpu/decode_params.hpp"
#include "cpu/float_mode.hpp"
#include "cpu/four_words.hpp"
#include "cpu/rows.hpp"
#include "cpu/tasks.hpp"
#include "runtime/threads/thread_pool.hpp"

namespace subtile::cpu {
namespace {

/// A tile is square: this many panels of W become as many panels of its transpose.
constexpr int kTilePanels = kChunkColumns / kPanelRows;

/// Transposes `[kPanelRows][kPanelRows]` floats.
void transpose_square(const float* source, float* target) {
  for (int row = 0; row < kPanelRows; row += 4) {
    for (int column = 0; column < kPanelRows; column += 4) {
      std::array<FourWords, 4> words;
#pragma GCC unroll 4
      for (int line = 0; line < 4; ++line) {
        std::memcpy(&words[line], source + (column + line) * kPanelRows + row, sizeof(FourWords));
      }
      words = transpose_words(words);
#pragma GCC unroll 4
      for (int line = 0; line < 4; ++line) {
        std::memcpy(target + (row + line) * kPanelRows + column, &words[line], sizeof(FourWords));
      }
    }
  }
}

}  // namespace

/// A worker's memory starts with this. Its totals and its records of x follow.
struct TransposedProduct::Scratch {
  alignas(kCacheLine) std::byte kernel[kKernelScratchBytes];
  float decoded[kChunkColumns * kPanelRows];
  float transposed[kTilePanels][kChunkColumns * kPanelRows];
};

struct TransposedProduct::Task {
  std::int64_t chunk;
  std::int64_t first_row;
  int rows;
};

TransposedProduct::TransposedProduct(const PackedWeights& weights, const Kernel& kernel,
                                     const Problem& problem)
    : weights_(weights),
      kernel_(kernel),
      params_(make_decode_params(weights.layout, kernel)),
      dense_layout_({.encoding = {.values = Values::kF32, .bits = 32},
                     .rows = kChunkColumns,
                     .columns = kChunkColumns}),
      dense_params_(make_decode_params(dense_layout_, kernel)),
      routines_(kernel.select(dense_params_)),
      rows_(problem.m),
      input_(problem.input),
      room_rows_(round_up(std::min<std::int64_t>(rows_, kernel.costs.most_rows), kRowMultiple)) {}

std::int64_t TransposedProduct::worker_bytes() const {
  return sizeof(Scratch) + room_rows_ * (kChunkColumns * sizeof(float) + routines_.record_bytes);
}

std::int64_t TransposedProduct::workspace_bytes() const {
  return kCacheLine + threads() * worker_bytes();
}

void TransposedProduct::transpose_tile(std::int64_t first_panel, int panels, std::int64_t chunk,
                                       Scratch& scratch) const {
  constexpr int kSquare = kPanelRows * kPanelRows;
  for (int panel = 0; panel < panels; ++panel) {
    const Chunk packed = weights_.chunk(first_panel + panel, chunk);
    kernel_.decode(params_, packed, scratch.kernel, scratch.decoded);
    for (int square = 0; square < packed.columns / kPanelRows; ++square) {
      transpose_square(scratch.decoded + square * kSquare,
                       scratch.transposed[square] + panel * kSquare);
    }
  }
}

void TransposedProduct::run_task(const Operands& operands, const Task& task,
                                 std::byte* memory) const {
  const StandardFloatMode mode;
  const Layout& layout = weights_.layout;
  const std::int64_t n = weights_.matrix.rows;
  auto& scratch = *reinterpret_cast<Scratch*>(memory);
  auto* totals = reinterpret_cast<float*>(memory + sizeof scratch);
  auto* records = reinterpret_cast<std::byte*>(totals + room_rows_ * kChunkColumns);
  const int panel_totals = round_up(task.rows, kRowMultiple) * kPanelRows;
  const int transposed_panels = layout.chunk_columns(task.chunk) / kPanelRows;
  const int chunk_bytes = layout.chunk_bytes(layout.chunk_columns(task.chunk));
  std::fill_n(totals, transposed_panels * panel_totals, 0.0F);

  alignas(kCacheLine) float values[kChunkColumns];
  for (std::int64_t first = 0; first < layout.panels; first += kTilePanels) {
    const int panels = std::min<std::int64_t>(kTilePanels, layout.panels - first);
    const int depth = panels * kPanelRows;
    const int count = std::min<std::int64_t>(depth, n - first * kPanelRows);
    // Each value of x then meets 256 weights, so sharing records between tasks would save little.
    for (int row = 0; row < task.rows; ++row) {
      const std::byte* x = operands.x.address() + (task.first_row + row) * n * bytes_of(input_);
      read_columns(kernel_, input_, x, {first * kPanelRows, count}, values);
      std::fill(values + count, values + depth, 0.0F);
      routines_.pack(dense_params_, values, depth, records + row * routines_.record_bytes);
    }
    transpose_tile(first, panels, task.chunk, scratch);
    for (int panel = 0; panel < transposed_panels; ++panel) {
      const auto* transposed = reinterpret_cast<const std::byte*>(scratch.transposed[panel]);
      const std::int64_t next = std::min(first + kTilePanels + panel, layout.panels - 1);
      routines_.multiply(dense_params_,
                         {.chunk = {.header = transposed, .codes = transposed, .columns = depth},
                          .records = records,
                          .rows = task.rows,
                          .totals = totals + panel * panel_totals,
                          .scratch = scratch.kernel,
                          .next_weights = {weights_.chunk(next, task.chunk).header, chunk_bytes}});
    }
  }

  const Columns columns = columns_of_chunk(weights_.matrix, task.chunk);
  for (int row = 0; row < task.rows; ++row) {
    for (int panel = 0; panel < transposed_panels; ++panel) {
      std::copy_n(totals + panel * panel_totals + row * kPanelRows, kPanelRows,
                  values + panel * kPanelRows);
    }
    add_bias(kernel_, operands, 0, columns, values);
    store_sums(kernel_, operands, task.first_row + row, columns, values);
  }
}

void TransposedProduct::run(const Operands& operands) const {
  const std::int64_t chunks = weights_.layout.chunks;
  std::byte* memory = first_cache_line(operands.workspace);
  // Another thread may have raised the count since the workspace was checked.
  const int workers = workers_for(operands.workspace.bytes - kCacheLine, worker_bytes(), threads());
  // Each block decodes the weights again, so blocks are cut short only to give every thread a task.
  const std::int64_t rows_per_worker = divide_up(rows_, divide_up(workers, chunks));
  const int block_rows =
      even_block_size(rows_, std::min<std::int64_t>(rows_per_worker, room_rows_));
  parallel_for(chunks * divide_up(rows_, block_rows), workers, [&](std::int64_t task, int worker) {
    const std::int64_t first_row = task / chunks * block_rows;
    const int rows = std::min<std::int64_t>(block_rows, rows_ - first_row);
    run_task(operands, {task % chunks, first_row, rows}, memory + worker * worker_bytes());
  });
}

}  // namespace subtile::cpu
