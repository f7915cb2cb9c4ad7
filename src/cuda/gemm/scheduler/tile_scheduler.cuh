#pragma once

#include <subtile/ptx/griddepcontrol.cuh>

#include "cuda/gemm/mainloop/pin_register.cuh"
#include "cuda/gemm/scheduler/schedulers.hpp"

namespace subtile::cuda {

/// What a mainloop asks for its work. The grid of blocks is (CTA tile, rank in split-K).
template <class KernelConfig>
class TileScheduler {
 public:
  /// `column` of `columns` is the caller's place among the block's warps that share k.
  __device__ TileScheduler(const AnyScheduler& scheduler, const TileGrid& grid, int column = 0,
                           int columns = 1)
      : scheduler_(scheduler),
        grid_(grid),
        worker_{static_cast<int>(blockIdx.y), column, columns} {}

  /// The CTA tile that the block is at.
  __device__ WorkTile tile() const { return find<false>(index_); }

  /// The same in a persistent block, worked out anew so that no register holds it meanwhile. The
  /// whole warp calls this together.
  __device__ WorkTile recompute_tile() const { return find<true>(pin_register(index_)); }

  /// Moves on to the block's next CTA tile, or returns false if there is none. Only a persistent
  /// block has more than one.
  __device__ bool next() {
    index_ += gridDim.x;
    return index_ < grid_.tiles();
  }

  __device__ bool is_last() const { return index_ + static_cast<int>(gridDim.x) >= grid_.tiles(); }

 private:
  template <bool IsPersistent>
  __device__ WorkTile find(int index) const {
    const TileCoordinates at = rasterize(grid_, index);
    WorkTile work{at.row, at.token, split_k(grid_, worker_)};
    assign<Schedulers::kSize - 1, IsPersistent>(work);
    return work;
  }

  /// Tries the schedulers that this kernel holds, from the `Index`-th down.
  template <int Index, bool IsPersistent>
  __device__ void assign(WorkTile& work) const {
    using Scheduler = Schedulers::At<Index>;
    if constexpr (Scheduler::is_compiled_for(KernelConfig::kValue) &&
                  (Scheduler::kIsPersistent || !IsPersistent)) {
      if (Index == 0 && scheduler_.index() != 0) __builtin_unreachable();
      if (const Scheduler* const scheduler = std::get_if<Index>(&scheduler_)) {
        if constexpr (Scheduler::kWaitsForIndices) ptx::griddepcontrol_wait();
        return scheduler->assign(work, grid_, worker_);
      }
    }
    if constexpr (Index > 0) assign<Index - 1, IsPersistent>(work);
  }

  const AnyScheduler& scheduler_;
  const TileGrid& grid_;
  Worker worker_;
  int index_ = blockIdx.x;
};

}  // namespace subtile::cuda
