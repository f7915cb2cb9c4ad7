#pragma once

// Addresses that are worked out once, ahead of the code whose latency counts.

#include <cstddef>
#include <cstdint>

#include "block.cuh"

namespace subtile::attention {

/// The same value, which ptxas must now keep in a register. Left to itself it derives an address
/// from the lane's number again at each use, in a chain of up to 30 instructions. The whole warp
/// calls together.
__device__ inline std::uint32_t settled(std::uint32_t value) {
  return __shfl_sync(kAllLanes, value, ptx::lane_id());
}

/// The global address of `pointer`, likewise.
__device__ inline std::uint64_t settled(const char* pointer) {
  return __shfl_sync(kAllLanes, ptx::global_address(pointer), ptx::lane_id());
}

/// The inverse of `shared_address`. nvcc 13.0 never finishes compiling a store through the pointer
/// that `__cvta_shared_to_generic` gives here.
template <typename T>
__device__ T* shared_pointer(std::uint32_t address) {
  extern __shared__ char unaligned[];
  return reinterpret_cast<T*>(unaligned + (address - ptx::shared_address(unaligned)));
}

/// Steps from a lane's first chunk of a `SharedTile` to its others with one XOR at most.
template <int Rows>
struct TileCursor {
  template <int HeadSize>
  __device__ static std::uint32_t start(SharedTile<Rows, HeadSize>& tile, unsigned row,
                                        unsigned chunk) {
    return settled(ptx::shared_address(&tile.at(row, chunk)));
  }

  /// The chunk that lies `rows` and `chunks` on. They have no bit in common with those of `start`.
  __device__ static Chunk* at(std::uint32_t start, unsigned rows, unsigned chunks) {
    constexpr auto kWidth = static_cast<unsigned>(TileSwizzle::k128);
    const unsigned offset = panel_offset(TileSwizzle::k128, Rows, rows, chunks * sizeof(Chunk));
    const std::size_t skipped = offset / kWidth * kWidth / sizeof(Chunk);
    return shared_pointer<Chunk>(start ^ offset % kWidth) + skipped;
  }
};

}  // namespace subtile::attention
