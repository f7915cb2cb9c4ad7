#pragma once

// The rows of the cache that a block reads. Cells that no query sees become zeros without being
// read: a weight of 0 would not cancel a NaN in them.

#include <cstdint>
#include <type_traits>

#include "block.cuh"
#include "cell_tiles.cuh"

namespace subtile::attention {

/// The keys or the values of one KV head.
struct CacheHead {
  const char* rows;
  std::int64_t row_stride;
  Type type;
  int size;   ///< The elements of a row.
  int bytes;  ///< The bytes of a row.

  __device__ CacheHead(const QueryTile& queries, bool is_values) {
    const Problem& problem = queries.arguments.problem;
    const Operand& operand = is_values ? problem.v : problem.k;
    rows = queries.rows_of(operand, queries.kv_head);
    row_stride = operand.row_stride;
    type = operand.type;
    size = is_values ? problem.value_size : problem.key_size;
    bytes = row_bytes(type, size);
  }

  /// A packed cache becomes f16, so kernels that multiply in another `T` leave its decoder out.
  template <typename T>
  __device__ bool is_packed() const {
    return std::is_same_v<T, half_t> && attention::is_packed(type);
  }

  __device__ const char* row(int cell) const { return rows + cell * row_stride; }
};

/// Starts to copy a tile of a 16-bit cache. Each thread copies one chunk of every few rows.
template <int Threads, int Cells, int HeadSize>
__device__ void copy_cells(SharedTile<Cells, HeadSize>& target, const CacheHead& cache,
                           const CellTile<Cells>& tile, unsigned thread) {
  constexpr int kRowChunks = HeadSize / kChunkElements;
  constexpr int kPassRows = Threads / kRowChunks;
  static_assert(32 % kPassRows == 0, "the rows of a pass must lie in one word of live bits");
  const unsigned chunk = thread % kRowChunks;
  const unsigned first_row = thread / kRowChunks % kPassRows;
  const std::uint32_t in_row = chunk * kChunkElements < cache.size ? ~0U : 0;
  const char* source = cache.row(tile.first + first_row) + chunk * sizeof(Chunk);
#pragma unroll
  for (int row = 0; row < Cells; row += kPassRows, source += kPassRows * cache.row_stride) {
    const std::uint32_t live = tile.live[row / 32] >> first_row & in_row;
    ptx::cp_async<sizeof(Chunk)>(&target.at(row + first_row, chunk), source,
                                 live & 1U << row % 32 ? sizeof(Chunk) : 0);
  }
}

/// A warp starts to bring a tile's keys and values into L2, a row for each lane.
template <int Cells>
__device__ void prefetch_cells(const QueryTile& queries, const CellTile<Cells>& tile) {
  static_assert(2 * Cells == kWarpSize);
  constexpr int kFetchBytes = 128;  // A line of L2.
  const unsigned cell = ptx::lane_id() % Cells;
  if (!tile.is_live(cell)) return;
  const CacheHead cache(queries, ptx::lane_id() >= Cells);
  const char* const row = cache.row(tile.first + cell);
  const int lead = reinterpret_cast<std::uintptr_t>(row) % kFetchBytes;
#pragma unroll 1
  for (int byte = -lead; byte < cache.bytes; byte += kFetchBytes)
    ptx::prefetch_l2(row + max(byte, 0));
}

}  // namespace subtile::attention
