#pragma once

// Under stream-K, the block that has a CTA tile's last k adds the partial sums of its peers, the
// blocks just before it, in their order. Each warp of each block has a slot in the workspace:
//
//     flag | its lanes' sums, interleaved
//
// A flag is raised by writing `kReady`, and lowered by the one warp that reads it. Memory of any
// other content therefore counts as lowered, and needs no clearing.

#include <cstddef>
#include <cstdint>

#include <subtile/ptx/ld_st.cuh>

#include "cuda/gemm/block_config.hpp"
#include "cuda/gemm/epilogue/saved_tile.cuh"

namespace subtile::cuda {

struct StreamKExchange {
  std::byte* slots;

  /// `sum(index, i)` is element i of one of the warp's m16n8 accumulators, which count by slices
  /// and then by eight tokens. Returns whether they are now the totals, or else have been handed
  /// on. The whole warp calls this together.
  template <int Eighths, int Slices, class Sum>
  __device__ bool gather(const OutputTile& tile, int warp, int warps, int lane, Sum sum) const {
    constexpr int kCount = Eighths * Slices;
    constexpr int kBatch = kCount > 8 ? 32 : 16;
    const int peers = tile.peers;
    if (peers == 0) return true;
    const auto slot = [&](int block) {
      return slots +
             static_cast<unsigned>(block * warps + warp) * std::size_t{stream_k_slot_bytes(kCount)};
    };
    const auto flag = [&](int block) { return reinterpret_cast<std::uint64_t*>(slot(block)); };
    const auto values = [&](int block) {
      return reinterpret_cast<float*>(slot(block) + stream_k_slot_bytes(0)) + lane;
    };
    const int block = blockIdx.x;
    if (peers == kContributes) {
#pragma unroll
      for (int i = 0; i < 4 * kCount; ++i) values(block)[i * kWarpSize] = sum(i / 4, i % 4);
      __syncwarp();
      if (lane == 0) ptx::st_release_gpu(flag(block), kReady);
      return false;
    }
    // Blocks start in the order of their indices, and a peer's share is the first thing that it
    // computes, so this wait ends.
#pragma unroll 1
    for (int peer = block - peers; peer < block; ++peer) {
      while (!__all_sync(~0U, ptx::ld_acquire_gpu(flag(peer)) == kReady)) continue;
#pragma unroll
      for (int i = 0; i < 4 * kCount; ++i) {
        // This also keeps ptxas from starting more loads than there are registers for.
        if (i > 0 && i % kBatch == 0 && tile.tokens.count <= i / Slices * 2) break;
        sum(i / 4, i % 4) += __ldcg(values(peer) + i * kWarpSize);
      }
      if (lane == 0) *flag(peer) = 0;
    }
    return true;
  }

 private:
  /// Two NaNs, with payloads that no arithmetic on a card gives.
  static constexpr std::uint64_t kReady = 0x7fd5a3c1'ffe917b3;
};

}  // namespace subtile::cuda
