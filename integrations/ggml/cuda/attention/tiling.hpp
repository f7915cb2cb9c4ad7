#pragma once

// The sizes that the planner and the kernels share.
//
// The heads that read one KV head are a group. A block takes a tile of a group's queries, which are
// numbered token by token, so that it reads the cache once for all of them and a causal mask cuts
// its cells off at nearly one place:
//
//     query   0    1    2    3    4    5   ...      for a group of 4
//     token   0    0    0    0    1    1
//     head    0    1    2    3    0    1

#include <cstddef>
#include <cstdint>

#include "plan.hpp"
#include "problem.hpp"
#include "subtile/core/host_device.hpp"

namespace subtile::attention {

inline constexpr int kWarpSize = 32;
/// The rows of one `mma`, which are the queries of a prompt's warp.
inline constexpr int kWarpQueries = 16;
inline constexpr int kDecodeQueries = 8;
inline constexpr int kPromptQueries = 128;
inline constexpr int kMinDecodeWarps = 4;
inline constexpr int kMaxCluster = 8;
inline constexpr int kMaxHeadSize = 256;

/// The elements in a block of q8_0 or q4_0, and the bytes of such a block with its f16 scale.
inline constexpr int kBlockElements = 32;
inline constexpr int kQ8BlockBytes = 2 + kBlockElements;
inline constexpr int kQ4BlockBytes = 2 + kBlockElements / 2;

SUBTILE_HOST_DEVICE constexpr bool is_packed(Type type) {
  return type == Type::kQ8_0 || type == Type::kQ4_0;
}

SUBTILE_HOST_DEVICE constexpr int row_bytes(Type type, int elements) {
  if (!is_packed(type)) return elements * (type == Type::kF32 ? 4 : 2);
  return elements / kBlockElements * (type == Type::kQ8_0 ? kQ8BlockBytes : kQ4BlockBytes);
}

SUBTILE_HOST_DEVICE constexpr int divide_up(int a, int b) { return (a + b - 1) / b; }

/// The head size that a problem's kernels are compiled for. Shorter rows are padded with zeros on
/// their way into shared memory.
constexpr int padded_head_size(const Problem& problem) {
  const int size = problem.key_size > problem.value_size ? problem.key_size : problem.value_size;
  return size <= 64 ? 64 : size <= 128 ? 128 : kMaxHeadSize;
}

constexpr int group_queries(const Problem& problem) {
  return problem.heads / problem.kv_heads * problem.tokens;
}

constexpr int tile_queries(Mainloop mainloop) {
  return mainloop == Mainloop::kDecode ? kDecodeQueries : kPromptQueries;
}

/// The cells of one step of a mainloop. Heads of 256 leave registers and shared memory for half.
constexpr int tile_cells(Mainloop mainloop, int head_size) {
  if (mainloop == Mainloop::kDecode) return 16;
  return (mainloop == Mainloop::kWgmma ? 128 : 64) / (head_size == kMaxHeadSize ? 2 : 1);
}

/// With these, a decode block fits in the 99 KiB of shared memory that every card gives it.
constexpr int max_decode_warps(int head_size) { return head_size == kMaxHeadSize ? 4 : 8; }

/// A query's result over some of the cells is a row of vectors of four floats: the weighted sums of
/// V, and then a header with the largest score and the sum of the weights. In the workspace the
/// header comes twice, so that stores fill whole sectors of 32 bytes.
SUBTILE_HOST_DEVICE constexpr int partial_vectors(int head_size) { return head_size / 4 + 2; }

/// The partial results, with which the workspace starts.
constexpr std::size_t partials_bytes(const Problem& problem, const Plan& plan) {
  if (plan.splits == 1 || plan.is_clustered) return 0;
  return 4 * sizeof(float) * partial_vectors(padded_head_size(problem)) * plan.splits *
         problem.sequences * problem.tokens * problem.heads;
}

/// The room for K or V in f16, or 0 if it is not packed. `size` is the length of its rows.
constexpr std::size_t dequantized_bytes(const Problem& problem, const Operand& operand, int size) {
  if (!is_packed(operand.type)) return 0;
  return std::size_t{1} * row_bytes(Type::kF16, size) * problem.cells * problem.kv_heads *
         problem.sequences;
}

inline constexpr int kSummaryCells = 128;

/// What the mask says of `kSummaryCells` cells to the queries of a prompt's tile.
struct alignas(16) MaskTile {
  /// A bit for each cell that some query sees.
  std::uint32_t live[kSummaryCells / 32];
  /// Whether every query sees every cell.
  bool is_whole;
  /// Whether a query has a finite value other than 0 for some cell, so that the mask must be read.
  bool is_biased;
  /// The cells that each query sees, as the four lanes that hold its scores need them.
  std::uint32_t visible[kPromptQueries][4];
};

/// A mask's summary is `MaskTile[sequences][heads][query_tiles][cell_tiles]`.
struct SummaryShape {
  int sequences;
  int heads;  ///< The KV heads if the mask differs among heads, and otherwise 1.
  int query_tiles;
  int cell_tiles;
};

constexpr SummaryShape summary_shape(const Problem& problem) {
  return {.sequences = problem.mask.sequences,
          .heads = problem.mask.heads > 1 ? problem.kv_heads : 1,
          .query_tiles = divide_up(group_queries(problem), kPromptQueries),
          .cell_tiles = divide_up(problem.cells, kSummaryCells)};
}

}  // namespace subtile::attention
