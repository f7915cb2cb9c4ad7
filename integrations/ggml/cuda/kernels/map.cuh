#pragma once

#include "ggml/cuda/kernels/row.cuh"
#include "ggml/cuda/pass/step.hpp"

namespace subtile::ggml::cuda {

struct MapConfig {
  static constexpr int kThreads = 256;
  /// The loads that a thread has in flight, where there is enough work to fill the card.
  static constexpr int kMostColumns = 4;
};

__device__ inline float sigmoid(float a) { return 1 / (1 + expf(-a)); }

/// Without a second operand, b is 1.
__device__ inline float evaluate(const Map& map, float a, float b) {
  using enum Map::Function;
  constexpr float kRootOfTwoOverPi = 0.7978845608F;
  constexpr float kRootOfHalf = 0.7071067812F;
  switch (map.function) {
    case kCopy: return a;
    case kFill: return map.first;
    case kAdd: return a + b;
    case kSubtract: return a - b;
    case kMultiply: return a * b;
    case kDivide: return a / b;
    case kScale: return a * map.first + map.second;
    case kClamp: return fminf(fmaxf(a, map.first), map.second);
    case kSquare: return a * a;
    case kSquareRoot: return sqrtf(a);
    case kExp: return expf(a);
    case kTanh: return tanhf(a);
    case kSigmoid: return sigmoid(a);
    case kSoftplus: return a > 20 ? a : log1pf(expf(a));
    case kRelu: return fmaxf(a, 0) * b;
    case kSilu: return a * sigmoid(a) * b;
    case kGeluTanh: return a * sigmoid(2 * kRootOfTwoOverPi * a * (1 + 0.044715F * a * a)) * b;
    case kGeluErf: return 0.5F * a * (1 + erff(a * kRootOfHalf)) * b;
    case kSwigluOai:
      a = fminf(a, map.second);
      return a * sigmoid(map.first * a) * (fminf(fmaxf(b, -map.second), map.second) + 1);
  }
  return a;
}

/// The operand whose elements the threads share out.
SUBTILE_HOST_DEVICE inline const Operand& domain_of(const Map& map) {
  return map.addressing == Map::Addressing::kScatter ? map.a : map.y;
}

/// Where a thread of a `Map` works. A block is `blockDim.y` rows of `blockDim.x` threads, and
/// `blocks_in_row` blocks lie side by side.
struct MapThread {
  unsigned row;
  unsigned first_column;

  __device__ MapThread(unsigned blocks_in_row, unsigned columns_each)
      : row(blockIdx.x / blocks_in_row * blockDim.y + threadIdx.y),
        first_column(blockIdx.x % blocks_in_row * blockDim.x * columns_each + threadIdx.x) {}
};

/// The functions of real operands.
__global__ void __launch_bounds__(MapConfig::kThreads)
    map_elements(const __grid_constant__ Map map, unsigned blocks_in_row, unsigned columns_each) {
  ptx::griddepcontrol_launch_dependents();
  const MapThread thread(blocks_in_row, columns_each);
  const RowIndex index = unravel_row(thread.row, map.y);
  const Row y(map.y, index), a(map.a, index), b(map.b, index);
  ptx::griddepcontrol_wait();
  if (thread.row >= map.y.rows()) return;

  const std::int64_t expert = map.indices ? load_index(map.indices, index) : -1;
  const bool has_bias = is_within(expert, map.a_bias.ne[1]);
  const RowIndex bias_index{has_bias ? static_cast<unsigned>(expert) : 0};
  const Row a_bias(map.a_bias, bias_index), b_bias(map.b_bias, bias_index);

  const auto for_each_column = [&](auto visit) {
#pragma unroll
    for (unsigned turn = 0; turn < MapConfig::kMostColumns; ++turn) {
      const unsigned column = thread.first_column + turn * blockDim.x;
      if (turn < columns_each && column < map.y.ne[0]) visit(turn, column);
    }
  };
  Vec4 as{}, bs{}, a_biases{}, b_biases{};
  for_each_column([&](unsigned turn, unsigned column) {
    as[turn] = a.load(wrap(column, map.a.ne[0]));
    bs[turn] = map.b ? b.load(wrap(column, map.b.ne[0])) : 1;
    if (has_bias) a_biases[turn] = a_bias.at<float>(column);
    if (has_bias && map.b_bias) b_biases[turn] = b_bias.at<float>(column);
  });
  for_each_column([&](unsigned turn, unsigned column) {
    // Adding a zero would lose the sign of a zero, and the bits of an integer that is being copied.
    if (has_bias) as[turn] += a_biases[turn];
    if (has_bias) bs[turn] += b_biases[turn];
    y.store(column, evaluate(map, as[turn], bs[turn]));
  });
}

/// Copies between any two cache types, with any addressing but `kBias`. A row that an index puts
/// out of range reads as zeros, and is not written.
__global__ void __launch_bounds__(MapConfig::kThreads)
    copy_elements(const __grid_constant__ Map map, unsigned blocks_in_row, unsigned columns_each) {
  using enum Map::Addressing;
  ptx::griddepcontrol_launch_dependents();
  const Operand& domain = domain_of(map);
  const MapThread thread(blocks_in_row, columns_each);
  RowIndex from = unravel_row(thread.row, domain);
  RowIndex to = from;
  ptx::griddepcontrol_wait();
  if (thread.row >= domain.rows()) return;

  bool has_source = true;
  if (map.indices) {
    const std::int64_t chosen = load_index(map.indices, from);
    has_source = is_within(chosen, map.addressing == kGather ? map.a.ne[1] : map.y.ne[1]);
    if (map.addressing == kScatter && !has_source) return;
    (map.addressing == kGather ? from.i1 : to.i1) = static_cast<unsigned>(chosen);
  }
  const CacheRow y(map.y, to);
  CacheRow a(map.a, from);
#pragma unroll 1
  for (unsigned turn = 0; turn < columns_each; ++turn) {
    const unsigned column = thread.first_column + turn * blockDim.x;
    if (column >= domain.ne[0]) return;
    unsigned source_column = wrap(column, map.a.ne[0]);
    if (map.addressing == kReshape) {
      const std::int64_t element = thread.row * domain.ne[0] + column;
      a = CacheRow(map.a, unravel_row(element / map.a.ne[0], map.a));
      source_column = element % map.a.ne[0];
    }
    y.store(column, has_source ? a.load(source_column) : 0);
  }
}

}  // namespace subtile::ggml::cuda
