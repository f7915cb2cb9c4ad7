#pragma once

#include <subtile/ptx/griddepcontrol.cuh>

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
  __device__ WorkTile tile() const {
    const TileCoordinates at = rasterize(grid_, index_);
    WorkTile work{at.row, at.token, split_k(grid_, worker_)};
    assign<Schedulers::kSize - 1>(work);
    return work;
  }

  /// Moves on to the block's next CTA tile, or returns false if there is none. Only a persistent
  /// block has more than one.
  __device__ bool next() {
    index_ += gridDim.x;
    return index_ < grid_.tiles();
  }

  __device__ bool is_last() const { return index_ + static_cast<int>(gridDim.x) >= grid_.tiles(); }

 private:
  /// Tries the schedulers that this kernel holds, from the `Index`-th down.
  template <int Index>
  __device__ void assign(WorkTile& work) const {
    using Scheduler = Schedulers::At<Index>;
    if constexpr (Scheduler::is_compiled_for(KernelConfig::kValue)) {
      if (Index == 0 && scheduler_.index() != 0) __builtin_unreachable();
      if (const Scheduler* const scheduler = std::get_if<Index>(&scheduler_)) {
        if constexpr (Scheduler::kWaitsForIndices) ptx::griddepcontrol_wait();
        return scheduler->assign(work, grid_, worker_);
      }
    }
    if constexpr (Index > 0) assign<Index - 1>(work);
  }

  const AnyScheduler& scheduler_;
  const TileGrid& grid_;
  Worker worker_;
  int index_ = blockIdx.x;
};

}  // namespace subtile::cuda
