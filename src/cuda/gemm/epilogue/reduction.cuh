#pragma once

#include <subtile/core.hpp>
#include <subtile/tile.cuh>

#include "cuda/gemm/arguments.cuh"
#include "cuda/gemm/epilogue/saved_tile.cuh"
#include "cuda/gemm/scheduler/tile_scheduler.cuh"

namespace subtile::cuda {

/// A lane's share of an m16n8 accumulator: two neighbouring rows of W by two neighbouring tokens.
using Sums = Accumulator<float>;

/// The named barrier of the warps that multiply. It is the lowest free number, since a
/// multiprocessor's barriers are shared out by the highest one used.
inline constexpr int kConsumerBarrier = 1;

/// Adds up a CTA tile whose k was split among warps and among the blocks of a cluster, and hands
/// the totals to the epilogue.
///
/// The tile's `Sums` are dealt to the cluster's blocks in rotation. Every warp sends its own to
/// their owners, who add them in a fixed order, so results do not depend on timing. Sending with
/// `st.async` avoids the device-wide fence that a releasing cluster barrier would cost.
template <class KernelConfig>
class SplitKReduction {
 public:
  /// `buffer` may be the mainloop's stages.
  __device__ SplitKReduction(const GemmArguments& arguments, std::byte* buffer, Barrier& arrived)
      : arguments_(arguments),
        block_(arguments.block),
        buffer_(reinterpret_cast<Sums*>(buffer)),
        arrived_(arrived) {}

  /// One thread calls this at the start of the kernel.
  __device__ void init() const {
    if constexpr (ptx::kHasSm90) {
      if (split_k() == 1) return;
      arrived_.init(1);
      fence_barrier_init();
      arrived_.arrive_and_expect_bytes(owned() * sources() * kSumsBytes);
    }
  }

  /// All the multiplying warps call this, each with its `SavedTile`. `sums(index)` gives the warp's
  /// own, slice by slice.
  template <class Source>
  __device__ void run(int row_warp, int k_warp, int lane, Source sums) const {
    const OutputTile tile = SavedTile(k_warp * block_.row_warps + row_warp).load();
    if (row_warp == 0) prefetch_residual(tile, lane);
    exchange(row_warp, k_warp, lane, sums);
    if (block_.defers_wait) ptx::griddepcontrol_wait();
    // Under GLU the epilogue wants eight rows of each half in a warp. A `wgmma` warp's sums are
    // like that already. The others' have 16 rows of one half, and so take two passes.
    const int is_glu = block_.glu_halves - 1;
    const int has_two_passes = kSlices > 1 ? is_glu : 0;
    const int glu_half = is_glu & lane / kHalfWarp;
    const int slice_rows = Step::kH >> (is_glu - has_two_passes);
    const int warps = block_.row_warps * block_.k_warps;
    const int* const token_rows = TileScheduler<KernelConfig>::token_rows(
        arguments_.scheduler, arguments_.epilogue.token_rows);
#pragma unroll 1
    for (int item = k_warp * block_.row_warps + row_warp; item < owned() << has_two_passes;
         item += warps) {
      const int slot = item >> has_two_passes;
      const int row_lane = lane + ((item & has_two_passes) - glu_half) * kHalfWarp;
      const int count = sources() >> has_two_passes;
      const int first = slot * sources() + (glu_half & has_two_passes) * count;
      Sums total = add_up(buffer_ + first * kWarpSize + (kSlices > 1 ? row_lane : lane), count);
      const int index = slot * split_k() + rank();
      const int slice = tile.row_tile * block_.row_warps * kSlices + index / kInSlice;
      arguments_.epilogue.apply(OutputFragment<KernelConfig, float, 8, false>(
          total, tile.tokens, index % kInSlice * 8, token_rows,
          slice * slice_rows + first_row_of_lane(row_lane), arguments_.weights.geometry.rows,
          glu_half, lane));
    }
  }

 private:
  static constexpr int kSlices = KernelConfig::kValue.warp_slices();
  static constexpr int kInSlice = KernelConfig::kValue.tokens / 8;
  static constexpr int kInWarp = kSlices * kInSlice;

  __device__ void prefetch_residual(const OutputTile& tile, int lane) const {
    const AddResidual& residual = arguments_.epilogue;
    if (residual.values == nullptr || lane >= min(tile.tokens.count, KernelConfig::kValue.tokens))
      return;
    const int rows =
        block_.row_warps * kSlices * Step::kH >> (kSlices > 1 ? 0 : block_.glu_halves - 1);
    const int first = tile.row_tile * rows;
    residual.prefetch(tile.tokens.first + lane, first,
                      min(rows, arguments_.weights.geometry.rows - first));
  }

  /// The sum of `count` neighbouring sources. One warp does this while the card waits, so it has
  /// many loads in flight together.
  __device__ static Sums add_up(const Sums* parts, int count) {
    constexpr int kBatch = 8;
    Sums total{};
#pragma unroll 1
    for (; count > 0; count -= kBatch, parts += kBatch * kWarpSize) {
      Sums batch[kBatch] = {};
#pragma unroll
      for (int i = 0; i < kBatch; ++i) {
        if (i < count) batch[i] = parts[i * kWarpSize];
      }
#pragma unroll
      for (int i = 0; i < 4 * kBatch; ++i) total[i % 4] += batch[i / 4][i % 4];
    }
    return total;
  }

  /// Leaves each owner's buffer with `[slot][source][lane]`, where a source is a rank's k warp.
  /// Under GLU those that have the gate come first.
  template <class Source>
  __device__ void exchange(int row_warp, int k_warp, int lane, Source sums) const {
    const int threads = block_.row_warps * block_.k_warps * kWarpSize;
    int source = rank() * block_.k_warps + k_warp;
    if (kSlices > 1 && block_.glu_halves == 2) source = (source + source % 2 * sources()) / 2;
    Sums* const mine = buffer_ + source * kWarpSize + lane;
    const int slot_stride = sources() * kWarpSize;
    ptx::bar_sync(kConsumerBarrier, threads);  // The stages have been read.
    if (split_k() == 1) {
#pragma unroll
      for (int i = 0; i < kInWarp; ++i) mine[(row_warp * kInWarp + i) * slot_stride] = sums(i);
      ptx::bar_sync(kConsumerBarrier, threads);
    } else if constexpr (ptx::kHasSm90) {
      // Relaxed is enough, as a product has already used everything that was read from a stage.
      // Releasing costs an H100 over a microsecond.
      ptx::cluster_arrive_relaxed();
      const int first_slot = over_split_k(row_warp * kInWarp);
      int owner = row_warp * kInWarp - first_slot * split_k();
      std::uint32_t target = ptx::shared_address(mine + first_slot * slot_stride);
      ptx::cluster_wait();  // Every block has read its stages and set up its barrier.
#pragma unroll
      for (int i = 0; i < kInWarp; ++i) {
        ptx::st_async(ptx::mapa(target, owner), bit_cast<Array<std::uint32_t, 4>>(sums(i)),
                      ptx::mapa(arrived_.address(), owner));
        if (++owner == split_k()) {
          owner = 0;
          target += sources() * kSumsBytes;
        }
      }
      ptx::mbarrier_wait_parity_cluster(arrived_.address(), 0);
    }
  }

  __device__ static int rank() { return blockIdx.y; }
  __device__ int split_k() const { return arguments_.grid.split_k; }
  __device__ int sources() const { return split_k() * block_.k_warps; }
  /// The `Sums` that this block adds up.
  __device__ int owned() const {
    return over_split_k(block_.row_warps * kInWarp - rank() + split_k() - 1);
  }
  /// A real division would put some forty instructions between the last product and the stores.
  __device__ int over_split_k(int count) const { return count * block_.split_k_inverse >> 16; }

  const GemmArguments& arguments_;
  const BlockConfig& block_;
  Sums* buffer_;
  Barrier& arrived_;
};

}  // namespace subtile::cuda
