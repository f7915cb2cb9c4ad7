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

void finish_sums(const Kernel& kernel, const Operands& operands, std::int64_t row,
                 std::int64_t expert, const Columns& columns, float* sums) {
  std::byte* y = operands.y.address() + row * operands.y_stride * bytes_of(operands.output);
  if (operands.bias != nullptr) {
    const std::int64_t offset = expert * operands.bias_stride * bytes_of(operands.bias_type);
    add_columns(kernel, operands.bias_type, operands.bias->address() + offset, columns, sums);
  }
  if (operands.accumulates) add_columns(kernel, operands.output, y, columns, sums);
  write_columns(kernel, operands.output, sums, columns, y);
}

void apply_gate(const Gating& gating) {
  const Kernel& kernel = best_real_kernel();
  const std::int64_t width = gating.width;
  const std::int64_t chunks = divide_up(width, kChunkColumns);
  const int workers = workers_for(gating.m * chunks, kLeastGatedChunks, threads());
  parallel_for(gating.m * chunks, workers, [&](std::int64_t task, int) {
    const StandardFloatMode mode;
    const std::int64_t row = task / chunks;
    const std::int64_t first = task % chunks * kChunkColumns;
    const Columns columns{first,
                          static_cast<int>(std::min<std::int64_t>(kChunkColumns, width - first))};
    const auto* sums = reinterpret_cast<const float*>(gating.sums.address()) + row * 2 * width;
    alignas(kCacheLine) float values[kChunkColumns];
    for (int column = 0; column < columns.count; ++column) {
      values[column] = gate_value(gating.gate, sums[first + column]) * sums[width + first + column];
    }
    std::byte* y = gating.y.address() + row * width * bytes_of(gating.output);
    if (gating.accumulates) add_columns(kernel, gating.output, y, columns, values);
    write_columns(kernel, gating.output, values, columns, y);
  });
}

}  // namespace subtile::cpu
