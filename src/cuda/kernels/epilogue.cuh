#pragma once

// From the warps' sums to y.

#include <subtile/core.hpp>
#include <subtile/tile.cuh>

#include "cuda/arguments.hpp"
#include "cuda/strip.hpp"

namespace subtile::cuda {

/// A lane's sums for two neighbouring rows and two neighbouring tokens, the token changing fastest.
using Sums = Accumulator<float>;

/// What a lane's two rows are multiplied by, before and after the tensor cores.
struct RowScaling {
  RowPair gain{1, 1};
  RowPair factor{1, 1};
};

/// Read at the start of a patch, so that no trip to memory is left for its end.
template <class Decoder>
__device__ inline RowScaling load_row_scaling(const DeviceWeights& weights, int row) {
  RowScaling scaling;
  if (row >= weights.geometry.rows) return scaling;
  if (weights.factors != nullptr) {
    scaling.factor = *reinterpret_cast<const RowPair*>(weights.factors + row);
  }
  const Exponents exponents = *reinterpret_cast<const Exponents*>(weights.exponents + row);
#pragma unroll
  for (int i = 0; i < 2; ++i) {
    if (exponents[i] == kNotFinite) scaling.factor[i] = NAN;
  }
  const Gains gains = Decoder::gains(exponents);
  return {gains.before, scaling.factor * gains.after};
}

template <int Tokens>
__device__ inline void scale_rows(Accumulator<float, Tokens>& sums, const RowPair& factor) {
#pragma unroll
  for (int i = 0; i < Tokens / 2; ++i) sums[i] *= factor[i / 2 % 2];
}

/// The `index`-th eight tokens of a strip's sums.
template <int Tokens>
__device__ inline Sums sums_at(const Accumulator<float, Tokens>& sums, int index) {
  Sums result;
#pragma unroll
  for (int i = 0; i < 4; ++i) result[i] = sums[4 * index + i];
  return result;
}

/// Stores two rows' results for one token. Eight lanes together fill a 32-byte sector.
template <class T>
__device__ inline void store_rows(const Arguments& arguments, int token, int row, float first,
                                  float second) {
  const int rows = arguments.weights.geometry.rows;
  T* const target = static_cast<T*>(arguments.y.data) + std::int64_t{token} * rows + row;
  if (arguments.y.is_paired) {
    *reinterpret_cast<Array<T, 2>*>(target) = {first, second};
  } else {
    target[0] = T(first);
    if (row + 1 < rows) target[1] = T(second);
  }
}

__device__ inline void store_sums(const Arguments& arguments, int token, int row,
                                  const Sums& sums) {
  if (row >= arguments.weights.geometry.rows) return;
#pragma unroll
  for (int i = 0; i < 2; ++i) {
    if (token + i >= arguments.tokens) return;
    if (arguments.y.type == Real::kF16) {
      store_rows<half_t>(arguments, token + i, row, sums[i], sums[2 + i]);
    } else if (arguments.y.type == Real::kBF16) {
      store_rows<bfloat16_t>(arguments, token + i, row, sums[i], sums[2 + i]);
    } else {
      store_rows<float>(arguments, token + i, row, sums[i], sums[2 + i]);
    }
  }
}

/// The way out when one warp has a strip's whole sums, and y is paired and of 16 bits.
template <class T, int Tokens>
__device__ inline void store_strip(const Arguments& arguments, int first_token, int row, int lane,
                                   const Accumulator<float, Tokens>& sums) {
  const int rows = arguments.weights.geometry.rows;
  const int token = first_token + lane % 4 * 2;
  const int tokens_left = row < rows ? arguments.tokens - token : 0;
  T* target = static_cast<T*>(arguments.y.data) + std::int64_t{token} * rows + row;
#pragma unroll
  for (int index = 0; index < Tokens / 8; ++index) {
    const Sums results = sums_at(sums, index);
#pragma unroll
    for (int i = 0; i < 2; ++i) {
      if (8 * index + i < tokens_left) {
        *reinterpret_cast<Pair<T>*>(target + i * rows) = pack_pair<T>(results[i], results[2 + i]);
      }
    }
    target += std::int64_t{8} * rows;
  }
}

/// Adds up a patch whose k was shared among warps and among the blocks of a cluster, and stores it.
///
/// The patch's `Sums` are dealt to the cluster's blocks in turn. Every warp sends its own to their
/// owners, who add them in a fixed order, so results do not depend on timing. Sending with
/// `st.async` avoids the device-wide fence that a releasing cluster barrier would cost.
template <int Strips, int Tokens>
class Reduction {
 public:
  /// `buffer` may be the mainloop's stages.
  __device__ Reduction(const Schedule& schedule, std::byte* buffer, Barrier& arrived, int rank)
      : schedule_(schedule),
        buffer_(reinterpret_cast<Sums*>(buffer)),
        arrived_(arrived),
        rank_(rank) {}

  /// One thread calls this at the start of the kernel.
  __device__ void init() const {
    if constexpr (ptx::kHasSm90) {
      if (schedule_.split == 1) return;
      arrived_.init(1);
      fence_barrier_init();
      arrived_.arrive_and_expect_bytes(owned() * sources() * kSumsBytes);
    }
  }

  /// All the multiplying warps call this. `sums(index)` gives the warp's own, strip by strip.
  template <class Source>
  __device__ void run(const Arguments& arguments, int first_token, int first_row, int row_warp,
                      int k_warp, int lane, Source sums) const {
    const int warps = schedule_.row_warps * schedule_.k_warps;
    const int slots = schedule_.slots;
    Sums* const mine = buffer_ + (rank_ * schedule_.k_warps + k_warp) * slots * kWarpSize + lane;
    if (schedule_.split == 1) {
      ptx::bar_sync(kBarrier, warps * kWarpSize);  // The stages have been read.
#pragma unroll
      for (int i = 0; i < kInWarp; ++i) mine[(row_warp * kInWarp + i) * kWarpSize] = sums(i);
      ptx::bar_sync(kBarrier, warps * kWarpSize);
    } else if constexpr (ptx::kHasSm90) {
      ptx::cluster_arrive_relaxed();
      const int first_slot = over_split(row_warp * kInWarp);
      int owner = row_warp * kInWarp - first_slot * schedule_.split;
      std::uint32_t target = ptx::shared_address(mine + first_slot * kWarpSize);
      ptx::cluster_wait();  // Every block has read its stages and set up its barrier.
#pragma unroll
      for (int i = 0; i < kInWarp; ++i) {
        ptx::st_async(ptx::mapa(target, owner), bit_cast<Array<std::uint32_t, 4>>(sums(i)),
                      ptx::mapa(arrived_.address(), owner));
        if (++owner == schedule_.split) {
          owner = 0;
          target += kSumsBytes;
        }
      }
      arrived_.wait(0);
    }

    for (int slot = k_warp * schedule_.row_warps + row_warp; slot < owned(); slot += warps) {
      Sums total{};
#pragma unroll 4
      for (int source = 0; source < sources(); ++source) {
        const Sums part = buffer_[(source * slots + slot) * kWarpSize + lane];
#pragma unroll
        for (int i = 0; i < 4; ++i) total[i] += part[i];
      }
      const int index = slot * schedule_.split + rank_;
      store_sums(arguments, first_token + index % kInStrip * 8 + lane % 4 * 2,
                 first_row + index / kInStrip * Step::kH + first_row_of_lane(lane), total);
    }
  }

 private:
  static constexpr int kInStrip = Tokens / 8;
  static constexpr int kInWarp = Strips * kInStrip;
  /// The lowest free number: a multiprocessor's barriers are shared out by the highest one used.
  static constexpr int kBarrier = 1;

  __device__ int sources() const { return schedule_.split * schedule_.k_warps; }
  __device__ int owned() const {
    return over_split(schedule_.row_warps * kInWarp - rank_ + schedule_.split - 1);
  }
  /// A real division would put some forty instructions between the last product and the stores.
  __device__ int over_split(int count) const { return count * schedule_.split_inverse >> 16; }

  const Schedule& schedule_;
  Sums* buffer_;
  Barrier& arrived_;
  int rank_;
};

}  // namespace subtile::cuda
