#include "cpu/rows.hpp"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <numbers>

#include "cpu/float_mode.hpp"
#include "cpu/processor.hpp"
#include "cpu/tasks.hpp"
#include "runtime/threads/thread_pool.hpp"

namespace subtile::cpu {
namespace {

/// Handing work to a thread costs about as much as finishing a few chunks.
constexpr int kLeastFinishedChunks = 16;

template <class Element>
void gather_columns(const std::byte* row, const Columns& columns, std::byte* target) {
  for (int column = 0; column < columns.count; ++column) {
    Element element = 0;
    const std::int64_t source = columns.sources[column];
    if (source >= 0) std::memcpy(&element, row + source * sizeof element, sizeof element);
    std::memcpy(target + column * sizeof element, &element, sizeof element);
  }
}

template <class Element>
void scatter_columns(const std::byte* elements, const Columns& columns, std::byte* row) {
  constexpr std::int64_t kBytes = sizeof(Element);
  for (int column = 0; column < columns.count; ++column) {
    const std::int64_t source = columns.sources[column];
    if (source >= 0) std::memcpy(row + source * kBytes, elements + column * kBytes, kBytes);
  }
}

void add_columns(const Kernel& kernel, Real type, const std::byte* row, const Columns& columns,
                 float* sums) {
  alignas(kCacheLine) float addends[kChunkColumns];
  read_columns(kernel, type, row, columns, addends);
  for (int column = 0; column < columns.count; ++column) sums[column] += addends[column];
}

/// `offset` counts the elements before the row, in y and in the residual.
void store_result(const Kernel& kernel, const Region& y, Real output, Residual residual,
                  std::int64_t offset, const Columns& columns, float* values) {
  if (residual) {
    const std::byte* row = residual.values->address() + offset * bytes_of(residual.type);
    add_columns(kernel, residual.type, row, columns, values);
  }
  write_columns(kernel, output, values, columns, y.address() + offset * bytes_of(output));
}

}  // namespace

Columns columns_of_chunk(const LoweredMatrix& matrix, std::int64_t chunk) {
  const std::int64_t first = chunk * kChunkColumns;
  return {.first = first,
          .count = static_cast<int>(std::min<std::int64_t>(kChunkColumns, matrix.columns - first)),
          .sources = matrix.column_sources.empty() ? nullptr : &matrix.column_sources[first]};
}

void read_columns(const Kernel& kernel, Real type, const std::byte* row, const Columns& columns,
                  float* values) {
  if (columns.sources == nullptr) {
    return kernel.to_f32(type, row + columns.first * bytes_of(type), columns.count, values);
  }
  alignas(kCacheLine) std::byte gathered[kChunkColumns * sizeof(float)];
  const auto copy =
      type == Real::kF32 ? gather_columns<std::uint32_t> : gather_columns<std::uint16_t>;
  copy(row, columns, gathered);
  kernel.to_f32(type, gathered, columns.count, values);
}

void write_columns(const Kernel& kernel, Real type, const float* values, const Columns& columns,
                   std::byte* row) {
  if (columns.sources == nullptr) {
    return kernel.from_f32(type, values, columns.count, row + columns.first * bytes_of(type));
  }
  alignas(kCacheLine) std::byte rounded[kChunkColumns * sizeof(float)];
  kernel.from_f32(type, values, columns.count, rounded);
  const auto copy =
      type == Real::kF32 ? scatter_columns<std::uint32_t> : scatter_columns<std::uint16_t>;
  copy(rounded, columns, row);
}

std::int64_t read_index(const Region& indices, int index_bytes, std::int64_t place) {
  const auto read = [&](auto index) -> std::int64_t {
    std::memcpy(&index, indices.address() + place * sizeof index, sizeof index);
    return index;
  };
  return index_bytes == 4 ? read(std::int32_t{}) : read(std::int64_t{});
}

void add_bias(const Kernel& kernel, const Operands& operands, std::int64_t expert,
              const Columns& columns, float* sums) {
  if (operands.bias == nullptr) return;
  const std::int64_t offset = expert * operands.bias_stride * bytes_of(operands.bias_type);
  add_columns(kernel, operands.bias_type, operands.bias->address() + offset, columns, sums);
}

/// `1 + erf` and `1 + tanh` cancel for a negative `a`, so both go by forms that do not.
void apply_gate(Gate gate, const float* gates, int count, float* values) {
  constexpr float kRootOfHalf = std::numbers::sqrt2_v<float> / 2;
  constexpr float kTwiceTanhScale = 2 * std::numbers::sqrt2 * std::numbers::inv_sqrtpi;
  if (gate == Gate::kGelu) {
    for (int index = 0; index < count; ++index) {
      values[index] *= gates[index] * (std::erfc(-gates[index] * kRootOfHalf) / 2);
    }
  } else {
    const Sigmoid sigmoid =
        gate == Gate::kSilu ? Sigmoid{1, 0} : Sigmoid{kTwiceTanhScale, kTwiceTanhScale * 0.044715F};
    best_real_kernel().gate(sigmoid, gates, count, values);
  }
}

void store_sums(const Kernel& kernel, const Operands& operands, std::int64_t row,
                const Columns& columns, float* sums) {
  store_result(kernel, operands.y, operands.output, operands.residual, row * operands.y_stride,
               columns, sums);
}

void finish_apart(const Finishing& step) {
  const Kernel& kernel = best_real_kernel();
  const std::int64_t width = step.width;
  const std::int64_t chunks = divide_up(width, kChunkColumns);
  const auto* all_sums = reinterpret_cast<const float*>(step.sums.address());
  const auto read_results = [&](std::int64_t row, const Columns& columns, float* results) {
    const bool is_gated = step.gate != Gate::kNone;
    const float* sums = all_sums + row * (is_gated ? 2 * width : width) + columns.first;
    std::copy_n(is_gated ? sums + width : sums, columns.count, results);
    if (is_gated) apply_gate(step.gate, sums, columns.count, results);
  };
  const int workers = workers_for(step.rows * step.top_k * chunks, kLeastFinishedChunks, threads());
  parallel_for(step.rows * chunks, workers, [&](std::int64_t task, int) {
    const StandardFloatMode mode;
    const std::int64_t row = task / chunks;
    const std::int64_t first = task % chunks * kChunkColumns;
    const Columns columns{first,
                          static_cast<int>(std::min<std::int64_t>(kChunkColumns, width - first))};
    alignas(kCacheLine) float totals[kChunkColumns] = {};
    if (step.routing_weights == nullptr) {
      read_results(row, columns, totals);
    } else {
      const auto* weights = reinterpret_cast<const float*>(step.routing_weights->address());
      alignas(kCacheLine) float results[kChunkColumns] = {};
      for (std::int64_t choice = row * step.top_k; choice < (row + 1) * step.top_k; ++choice) {
        read_results(choice, columns, results);
        const float weight = weights[choice];
        for (int column = 0; column < kChunkColumns; ++column)
          totals[column] += weight * results[column];
      }
    }
    store_result(kernel, step.y, step.output, step.residual, row * width, columns, totals);
  });
}

}  // namespace subtile::cpu
