#pragma once

// A block's share of the problem, and the tiles in its shared memory.

#include <cstdint>
#include <type_traits>

#include "kernels.hpp"
#include "subtile/tile.cuh"

namespace subtile::attention {

inline constexpr unsigned kAllLanes = 0xffffffff;
inline constexpr float kLog2E = 1.4426950408889634F;

/// The unit of all copies: 16 bytes, or eight 16-bit elements.
using Chunk = Array<std::uint32_t, 4>;
inline constexpr int kChunkElements = 8;

/// `Rows` rows of 16-bit elements in swizzled panels, for `ldmatrix` and `wgmma` alike.
template <int Rows, int HeadSize>
struct SharedTile {
  Chunk chunks[Rows * HeadSize / kChunkElements];

  __device__ Chunk& at(unsigned row, unsigned chunk) {
    const unsigned offset = panel_offset(TileSwizzle::k128, Rows, row, chunk * sizeof(Chunk));
    return *reinterpret_cast<Chunk*>(reinterpret_cast<char*>(chunks) + offset);
  }
};

/// The pattern of a swizzle follows the address, so shared memory is asked for with this much over.
inline constexpr int kTileAlignment = tile_alignment(TileSwizzle::k128);

template <typename Storage>
__device__ Storage& shared_storage() {
  extern __shared__ char unaligned[];
  return *reinterpret_cast<Storage*>(unaligned + -ptx::shared_address(unaligned) % kTileAlignment);
}

struct Query {
  int token;
  int head;
};

/// The queries that one block takes.
struct QueryTile {
  const Arguments& arguments;
  int sequence;
  int kv_head;
  int index;
  int size;

  /// A mainloop's tile. The last ones of a causal prompt see the most cells, so they start first.
  __device__ static QueryTile of_block(const Arguments& arguments, int size) {
    const int sequence = arguments.kv_heads.divide(blockIdx.z);
    const int kv_head = arguments.kv_heads.remainder(blockIdx.z);
    return {arguments, sequence, kv_head, static_cast<int>(gridDim.y - 1 - blockIdx.y), size};
  }

  /// The rows of the tile that have a query.
  __device__ int count() const { return min(size, arguments.queries - index * size); }

  /// The query in a row of the tile. Rows past the last query repeat it.
  __device__ Query query(int row) const {
    const int number = min(index * size + row, arguments.queries - 1);
    const int token = arguments.group.divide(number);
    return {token, number + (kv_head - token) * arguments.group.value()};
  }

  /// The start of the rows of Q, K or V that belong to `head`.
  __device__ const char* rows_of(const Operand& operand, int head) const {
    return static_cast<const char*>(operand.data) + sequence * operand.sequence_stride +
           head * operand.head_stride;
  }

  /// The bits of a query's f16 values in the mask.
  __device__ const std::uint16_t* mask_of(Query query) const {
    const Mask& mask = arguments.problem.mask;
    const std::int64_t offset = query.token * mask.token_stride +
                                arguments.mask_heads.remainder(query.head) * mask.head_stride +
                                arguments.mask_sequences.remainder(sequence) * mask.sequence_stride;
    return reinterpret_cast<const std::uint16_t*>(static_cast<const char*>(mask.data) + offset);
  }

  /// A query's place among the rows of the output.
  __device__ std::int64_t output_row(Query query) const {
    return (sequence * arguments.problem.tokens + query.token) * arguments.problem.heads +
           query.head;
  }
};

/// Calls `make(element, head size)` with values whose types name a compiled kernel.
template <typename Make>
Kernel instantiate(int head_size, bool is_bf16, Make make) {
  const auto of_size = [&](auto size) {
    return is_bf16 ? make(bfloat16_t{}, size) : make(half_t{}, size);
  };
  if (head_size == 64) return of_size(std::integral_constant<int, 64>{});
  if (head_size == 128) return of_size(std::integral_constant<int, 128>{});
  return of_size(std::integral_constant<int, kMaxHeadSize>{});
}

}  // namespace subtile::attention
