#pragma once

// Decodes a tile of a packed cache to f16 in shared memory, where all the warps of a prompt's block
// multiply it as they would a 16-bit one.

#include <cstdint>

#include "block.cuh"
#include "cache_head.cuh"
#include "cell_tiles.cuh"

namespace subtile::attention {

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
  __device__ void load(const Chunk* chunks, bool is_q8, bool is_live) {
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
  __device__ void decode(unsigned offset, bool is_q8, Store store) {
    drop_words<2>(offset);
    drop_words<1>(offset);
    const bool is_odd = offset & 2;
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
  __device__ void drop_words(unsigned offset) {
#pragma unroll
    for (int i = 0; i + Count < 4 * kChunks; ++i) {
      words_[i] = offset & 4 * Count ? words_[i + Count] : words_[i];
    }
  }

  std::uint32_t words_[4 * kChunks];
};

/// Each thread decodes one block of every few rows, and has up to `Batch` of them in flight.
template <int Threads, int Batch, int Cells, int HeadSize>
__device__ void decode_cells(SharedTile<Cells, HeadSize>& target, const CacheHead& cache,
                             const CellTile<Cells>& tile, unsigned thread) {
  constexpr int kRowBlocks = HeadSize / kBlockElements;
  constexpr int kPassRows = Threads / kRowBlocks;
  constexpr int kPasses = divide_up(Cells, kPassRows);
  constexpr int kBatch = Batch < kPasses ? Batch : kPasses;
  static_assert(kPasses % kBatch == 0);
  // Eight neighbours take two blocks of four rows, so that their stores fall in different banks.
  const unsigned block = thread % 2 + thread / 8 % (kRowBlocks / 2) * 2;
  unsigned row = thread / 2 % 4 + thread / (4 * kRowBlocks) * 4;
  const bool is_q8 = cache.type == Type::kQ8_0;
  const char* source =
      cache.row(tile.first + row) + block * (is_q8 ? kQ8BlockBytes : kQ4BlockBytes);
  static_assert(kPassRows % 8 == 0, "strides are even, so rows this far apart have one offset");
  const unsigned offset = reinterpret_cast<std::uintptr_t>(source) % sizeof(Chunk);
  source -= offset;
  PackedBlock blocks[kBatch];
  std::uint32_t live = 0;  // A bit for each block that has yet to be loaded.
  if constexpr (kPasses == 1) {
    live = tile.is_live(row);
  } else {
    static_assert(32 % kPassRows == 0, "the rows of a pass must lie in one word of live bits");
#pragma unroll
    for (int first = 0; first < Cells; first += kPassRows) {
      live |= (tile.live[first / 32] >> row >> first % 32 & 1) << first / kPassRows;
    }
  }
  if (block * kBlockElements >= cache.size) live = 0;
  const auto load = [&](int i) {
    blocks[i].load(reinterpret_cast<const Chunk*>(source), is_q8, live & 1);
    source += kPassRows * cache.row_stride;
    live >>= 1;
  };
#pragma unroll
  for (int i = 0; i < kBatch; ++i) load(i);
#pragma unroll 1
  while (row < Cells) {
#pragma unroll
    for (int i = 0; i < kBatch; ++i, row += kPassRows) {
      blocks[i].decode(offset, is_q8, [&](int index, const Chunk& chunk) {
        target.at(row, 4 * block + index) = chunk;
      });
      if (kBatch < kPasses) load(i);
    }
  }
}

}  // namespace subtile::attention
