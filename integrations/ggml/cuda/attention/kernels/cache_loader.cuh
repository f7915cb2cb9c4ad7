#pragma once

// Brings a tile of K or V into shared memory as 16-bit floats, whatever the cache's type, so that
// the mainloops know nothing of types. Cells that no query sees become zeros without being read:
// a weight of 0 would not cancel a NaN in them.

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
  int size;

  __device__ CacheHead(const QueryTile& queries, bool is_values) {
    const Problem& problem = queries.arguments.problem;
    const Operand& operand = is_values ? problem.v : problem.k;
    rows = queries.rows_of(operand, queries.kv_head);
    row_stride = operand.row_stride;
    type = operand.type;
    size = is_values ? problem.value_size : problem.key_size;
  }

  __device__ const char* row(int cell) const { return rows + cell * row_stride; }
};

/// One thread's block of q8_0 or q4_0: an f16 scale, then the codes of 32 elements. Blocks are
/// aligned only to 2 bytes, so the thread loads the aligned chunks that its block touches and
/// shifts them in registers. That takes 3 loads for q8_0 in place of 17.
///
///     chunks   |               |               |               |
///     q8_0            s s c c c c c c c c c c c c c c c c c          (34 bytes)
///              ^offset^
class PackedBlock {
 public:
  /// Starts to load. A block that is not live has a scale of zero.
  __device__ void load(const char* block, bool is_q8, bool is_live) {
    offset_ = reinterpret_cast<std::uintptr_t>(block) % sizeof(Chunk);
    const auto* const chunks = reinterpret_cast<const Chunk*>(block - offset_);
#pragma unroll
    for (int i = 0; i < kChunks; ++i) {
      Chunk chunk{};
      if (is_live && (is_q8 || i < kChunks - 1)) chunk = chunks[i];
#pragma unroll
      for (int word = 0; word < 4; ++word) words_[4 * i + word] = chunk[word];
    }
  }

  /// Calls `store(index, chunk)` for the four chunks of f16 that the block decodes to.
  template <typename Store>
  __device__ void decode(bool is_q8, Store store) {
    drop_words<2>();
    drop_words<1>();
    const bool is_odd = offset_ & 2;
    const auto scale = pair_from_bits<half_t>(ptx::prmt(words_[0], 0, is_odd ? 0x3232 : 0x1010));
    const auto codes = [&](int i) {
      return ptx::shf_r_clamp(words_[i], words_[i + 1], is_odd ? 32 : 16);
    };
    // Two neighbouring bytes of the codes, each in the low byte of a half of the word.
    const auto byte_pair = [&](int i) {
      return ptx::prmt(codes(i / 2), 0, i % 2 ? 0x3322 : 0x1100);
    };
    const auto store_all = [&](auto integers) {
#pragma unroll
      for (int index = 0; index < 4; ++index) {
        Chunk chunk;
#pragma unroll
        for (int i = 0; i < 4; ++i) chunk[i] = pair_bits(multiply(integers(4 * index + i), scale));
        store(index, chunk);
      }
    };
    if (is_q8) {
      store_all([&](int pair) { return signed_fields_to_pair<half_t, 8, 0>(byte_pair(pair)); });
    } else {
      // Byte i holds element i in its low half and element 16 + i in its high half, each plus 8.
      store_all([&](int pair) {
        return pair < 8 ? fields_to_pair<half_t, 4, 0, 8>(byte_pair(pair))
                        : fields_to_pair<half_t, 4, 4, 8>(byte_pair(pair - 8));
      });
    }
  }

 private:
  static constexpr int kChunks = 3;

  template <int Count>
  __device__ void drop_words() {
#pragma unroll
    for (int i = 0; i + Count < 4 * kChunks; ++i) {
      words_[i] = offset_ & 4 * Count ? words_[i + Count] : words_[i];
    }
  }

  std::uint32_t words_[4 * kChunks];
  std::uint32_t offset_;
};

/// Each thread copies one chunk of every few rows.
template <int Threads, int Cells, int HeadSize>
__device__ void copy_cells(SharedTile<Cells, HeadSize>& target, const CacheHead& cache,
                           const CellTile<Cells>& tile, unsigned thread) {
  constexpr int kRowChunks = HeadSize / kChunkElements;
  constexpr int kPassRows = Threads / kRowChunks;
  static_assert(32 % kPassRows == 0, "the rows of a pass must lie in one word of live bits");
  const unsigned chunk = thread % kRowChunks;
  const unsigned first_row = thread / kRowChunks % kPassRows;
  const bool is_in_row = chunk * kChunkElements < cache.size;
  const char* source = cache.row(tile.first + first_row) + chunk * sizeof(Chunk);
#pragma unroll
  for (int row = 0; row < Cells; row += kPassRows, source += kPassRows * cache.row_stride) {
    const std::uint32_t live = is_in_row ? tile.live[row / 32] >> first_row : 0;
    ptx::cp_async<sizeof(Chunk)>(&target.at(row + first_row, chunk), source,
                                 live & 1U << row % 32 ? sizeof(Chunk) : 0);
  }
}

/// Each thread decodes one block of every few rows, and has up to `Batch` of them in flight.
template <int Threads, int Batch, int Cells, int HeadSize>
__device__ void decode_cells(SharedTile<Cells, HeadSize>& target, const CacheHead& cache,
                             const CellTile<Cells>& tile, unsigned thread) {
  constexpr int kRowBlocks = HeadSize / kBlockElements;
  constexpr int kPassRows = Threads / kRowBlocks;
  constexpr int kPasses = divide_up(Cells, kPassRows);
  constexpr int kBatch = Batch < kPasses ? Batch : kPasses;
  const unsigned block = thread % kRowBlocks;
  const bool is_q8 = cache.type == Type::kQ8_0;
  const bool is_in_row = block * kBlockElements < cache.size;
#pragma unroll 1
  for (unsigned first = thread / kRowBlocks; first < Cells; first += kBatch * kPassRows) {
    PackedBlock blocks[kBatch];
#pragma unroll
    for (int i = 0; i < kBatch; ++i) {
      const unsigned row = first + i * kPassRows;
      blocks[i].load(cache.row(tile.first + row) + block * (is_q8 ? kQ8BlockBytes : kQ4BlockBytes),
                     is_q8, is_in_row && tile.is_live(row));
    }
#pragma unroll
    for (int i = 0; i < kBatch; ++i) {
      blocks[i].decode(is_q8, [&](int index, const Chunk& chunk) {
        target.at(first + i * kPassRows, 4 * block + index) = chunk;
      });
    }
  }
}

/// `Threads` threads fill `target`. It is whole once their `cp.async` have landed and they have
/// synchronised. A packed cache becomes f16, so kernels for bf16 leave its decoder out.
template <typename T, int Threads, int Batch, int Cells, int HeadSize>
__device__ void fetch_cells(SharedTile<Cells, HeadSize>& target, const CacheHead& cache,
                            const CellTile<Cells>& tile, unsigned thread) {
  if (std::is_same_v<T, half_t> && is_packed(cache.type)) {
    decode_cells<Threads, Batch>(target, cache, tile, thread);
  } else {
    copy_cells<Threads>(target, cache, tile, thread);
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
  const int bytes = row_bytes(cache.type, cache.size);
#pragma unroll 1
  for (int byte = -lead; byte < bytes; byte += kFetchBytes) ptx::prefetch_l2(row + max(byte, 0));
}

}  // namespace subtile::attention
