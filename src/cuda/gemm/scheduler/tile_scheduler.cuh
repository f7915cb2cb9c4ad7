#pragma once

#include <subtile/ptx/griddepcontrol.cuh>

#include "cuda/gemm/scheduler/schedulers.hpp"
#include "cuda/gemm/scheduler/stream_k.hpp"

namespace subtile::cuda {

/// What a mainloop asks for its work. The grid of blocks is (CTA tile, rank in split-K).
template <class KernelConfig>
class TileScheduler {
 public:
  static constexpr bool kHasStreamK = KernelConfig::kValue.has_stream_k(ptx::kHasSm90);
  static constexpr bool kHasPasses = ScanningMoeScheduler::is_compiled_for(KernelConfig::kValue);

  /// `column` of `columns` is the caller's place among the block's warps that share k.
  __device__ TileScheduler(const AnyScheduler& scheduler, const TileGrid& grid, int column = 0,
                           int columns = 1)
      : scheduler_(scheduler), grid_(grid), column_(column), columns_(columns) {
    if (kHasStreamK && grid.stream_tiles != 0) index_ = stream_k().first_tile();
  }

  /// The CTA tile that the block is at.
  __device__ WorkTile tile(int pass = 0) const {
    const Worker worker{static_cast<int>(blockIdx.y), column_, columns_, pass};
    const TileCoordinates at = rasterize(grid_, index_);
    WorkTile work{at.row, at.token, split_k(grid_, worker)};
    if (is_shared()) stream_k().assign(work, index_, worker);
    assign<Schedulers::kSize - 1>(work, worker);
    return work;
  }

  /// Moves on to the block's next CTA tile, or returns false if there is none. Only a persistent
  /// block has more than one.
  __device__ bool next() {
    index_ = following();
    return index_ < grid_.tiles();
  }

  __device__ bool is_last() const { return following() >= grid_.tiles(); }

  /// The row of y for each token, or null if they are in order. `sorted` is what a sort has
  /// written.
  __device__ static const int* token_rows(const AnyScheduler& scheduler, const int* sorted) {
    if constexpr (kHasPasses) {
      if (std::holds_alternative<ScanningMoeScheduler>(scheduler))
        return ScanningMoeScheduler::found_rows();
    }
    return sorted;
  }

 private:
  __device__ StreamK stream_k() const { return {grid_, static_cast<int>(blockIdx.x)}; }
  __device__ bool is_shared() const { return kHasStreamK && index_ < grid_.stream_tiles; }
  __device__ int following() const {
    return is_shared() ? stream_k().after(index_) : index_ + static_cast<int>(gridDim.x);
  }

  /// Tries the schedulers that this kernel holds, from the `Index`-th down.
  template <int Index>
  __device__ void assign(WorkTile& work, const Worker& worker) const {
    using Scheduler = Schedulers::At<Index>;
    if constexpr (Scheduler::is_compiled_for(KernelConfig::kValue)) {
      if (Index == 0 && scheduler_.index() != 0) __builtin_unreachable();
      if (const Scheduler* const scheduler = std::get_if<Index>(&scheduler_)) {
        if constexpr (Scheduler::kWaitsForIndices) ptx::griddepcontrol_wait();
        return scheduler->assign(work, grid_, worker);
      }
    }
    if constexpr (Index > 0) assign<Index - 1>(work, worker);
  }

  const AnyScheduler& scheduler_;
  const TileGrid& grid_;
  int column_;
  int columns_;
  int index_ = blockIdx.x;
};

}  // namespace subtile::cuda
