#pragma once

#include "cuda/gemm/scheduler/work_tile.hpp"
#include "cuda/layout/layout.hpp"

namespace subtile::cuda {

/// What the epilogue needs of a `WorkTile`.
struct alignas(8) OutputTile {
  int row_tile;
  TokenRange tokens;
  int peers;
  float weight;
};

/// Keeps a warp's `OutputTile` in shared memory during the mainloop, which has no registers to
/// spare. Asking the scheduler again would put some fifty dependent instructions before the stores.
/// The whole warp makes each call together.
class SavedTile {
 public:
  __device__ explicit SavedTile(int warp) : warp_(warp) {}

  __device__ void save(const WorkTile& work, int lane) const {
    __syncwarp();  // The last tile has been loaded.
    if (lane == 0) slot() = {work.row_tile, work.tokens, work.peers, work.weight};
    __syncwarp();
  }

  __device__ OutputTile load() const { return slot(); }

 private:
  __device__ OutputTile& slot() const {
    constexpr int kMostWarps = 1024 / kWarpSize;
    __shared__ OutputTile slots[kMostWarps];
    return slots[warp_];
  }

  int warp_;
};

}  // namespace subtile::cuda
