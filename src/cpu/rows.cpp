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

/// Handing work to a thread costs about as much as one chunk of gates.
constexpr int kLeastGatedChunks = 4;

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

/// `1 + erf` and `1 + tanh` cancel for a negative `a`, so both go by forms that do not.
float gate_value(Gate gate, float a) {
  constexpr float kRootOfHalf = std::numbers::sqrt2_v<float> / 2;
  constexpr float kTanhScale = std::numbers::sqrt2 * std::numbers::inv_sqrtpi;
  switch (gate) {
    case Gate::kSilu: return a / (1 + std::exp(-a));
    case Gate::kGelu: return a * (std::erfc(-a * kRootOfHalf) / 2);
    case Gate::kGeluTanh: return a / (1 + std::exp(-2 * kTanhScale * (a + 0.044715F * a * a * a)));
    case Gate::kNone: break;
  }
  return a;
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
    return kernel.widen(type, row + columns.first * bytes_of(type), columns.count, values);
  }
  alignas(kCacheLine) std::byte gathered[kChunkColumns * sizeof(float)];
  const auto copy =
      type == Real::kF32 ? gather_columns<std::uint32_t> : gather_columns<std::uint16_t>;
  copy(row, columns, gathered);
  kernel.widen(type, gathered, columns.count, values);
}

void write_columns(const Kernel& kernel, Real type, const float* values, const Columns& columns,
                   std::byte* row) {
  if (columns.sources == nullptr) {
    return kernel.narrow(type, values, columns.count, row + columns.first * bytes_of(type));
  }
  alignas(kCacheLine) std::byte narrowed[kChunkColumns * sizeof(float)];
  kernel.narrow(type, values, columns.count, narrowed);
  const auto copy =
      type == Real::kF32 ? scatter_columns<std::uint32_t> : scatter_columns<std::uint16_t>;
  copy(narrowed, columns, row);
}

std::int64_t read_index(const Region& indices, int index_bytes, std::int64_t place) {
  const auto read = [&](auto index) -> std::int64_t {
    std::memcpy(&index, indices.address() + place * sizeof index, sizeof index);
    return index;
  };
  return index_bytes == 4 ? read(std::int32_t{}) : read(std::int64_t{});
}

void finish_sums(const Kernel& kernel, const Operands& operands, std::int64_t row,
                 std::int64_t expert, const Columns& columns, float* sums) {
  if (operands.bias != nullptr && expert >= 0) {
    const std::int64_t offset = expert * operands.bias_stride * bytes_of(operands.bias_type);
    add_columns(kernel, operands.bias_type, operands.bias->address() + offset, columns, sums);
  }
  store_result(kernel, operands.y, operands.output, operands.residual, row * operands.y_stride,
               columns, sums);
}

void finish_apart(const Finishing& step) {
  const Kernel& kernel = best_real_kernel();
  const std::int64_t width = step.width;
  const std::int64_t chunks = divide_up(width, kChunkColumns);
  const std::int64_t stride = step.gate == Gate::kNone ? width : 2 * width;
  const int workers = workers_for(step.rows * step.top_k * chunks, kLeastGatedChunks, threads());
  parallel_for(step.rows * chunks, workers, [&](std::int64_t task, int) {
    const StandardFloatMode mode;
    const std::int64_t row = task / chunks;
    const std::int64_t first = task % chunks * kChunkColumns;
    const int count = std::min<std::int64_t>(kChunkColumns, width - first);
    alignas(kCacheLine) float totals[kChunkColumns];
    for (int choice = 0; choice < step.top_k; ++choice) {
      const std::int64_t index = row * step.top_k + choice;
      const float* sums =
          reinterpret_cast<const float*>(step.sums.address()) + index * stride + first;
      const float weight =
          step.routing_weights != nullptr
              ? reinterpret_cast<const float*>(step.routing_weights->address())[index]
              : 1;
      for (int column = 0; column < count; ++column) {
        const float result = step.gate == Gate::kNone
                                 ? sums[column]
                                 : gate_value(step.gate, sums[column]) * sums[width + column];
        totals[column] = choice == 0 ? weight * result : totals[column] + weight * result;
      }
    }
    store_result(kernel, step.y, step.output, step.residual, row * width, {first, count}, totals);
  });
}

}  // namespace subtile::cpu
