#pragma once

#include <subtile/core.hpp>
#include <subtile/tile.cuh>

#include "cuda/gemm/mainloop/dgrad_memory.hpp"

namespace subtile::cuda {

/// Transposes a k iteration's decoded weights through shared memory. Warp w puts the eight steps of
/// slice w, and after a barrier takes step w of all eight slices, each as a fragment of Wᵀ.
///
/// The steps' slots form a square, of which a warp puts a row and takes a column. In the next
/// iteration rows and columns change roles. So a warp puts into the very slots that it has just
/// taken from, and one square and one barrier an iteration are enough.
class DgradTranspose {
 public:
  __device__ DgradTranspose(std::byte* square, int warp, int lane)
      : put_(square + warp * kRowStride +
             (ptx::kHasSm90 ? offset(lane % 8 * 2 + lane / 8 % 2, lane / 16)
                            : offset(first_row_of_lane(lane), 0) + lane % 4 * 4)),
        take_(square + warp * kRowStride + offset(lane % 8 + lane / 16 * 8, lane / 8 % 2)),
        move_(warp * (kColumnStride - kRowStride)),
        to_odd_row_(offset(first_row_of_lane(lane) + 1, 0) - offset(first_row_of_lane(lane), 0)) {}

  template <class T>
  __device__ void put(int step, const FragmentA<T>& weights) const {
    std::byte* const target = put_ + step * stride_;
    if constexpr (ptx::kHasSm90) {
      ptx::stmatrix<4>(target, weights.registers);
    } else {
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        *reinterpret_cast<std::uint32_t*>(target + i % 2 * to_odd_row_ + offset(0, i / 2)) =
            weights.registers[i];
      }
    }
  }

  /// Call between the puts of an iteration and its takes.
  __device__ void flip() {
    stride_ ^= kRowStride ^ kColumnStride;
    put_ += move_;
    take_ += move_;
    move_ = -move_;
  }

  template <class T>
  __device__ FragmentA<T> take(int slice) const {
    return bit_cast<FragmentA<T>>(ptx::ldmatrix<4, true>(take_ + slice * stride_));
  }

 private:
  static constexpr int kColumnStride = DgradMemory::kStepBytes;
  static constexpr int kRowStride = kStepsInSlice * kColumnStride;

  /// Of eight columns of a row within a slot. Eight neighbouring rows cover all the banks, and so
  /// do the even rows and the odd ones.
  __device__ static int offset(int row, int half) {
    return (half * Step::kH + (row ^ row >> 3)) * 16;
  }

  std::byte* put_;
  const std::byte* take_;
  int move_;
  int to_odd_row_;
  int stride_ = kColumnStride;
};

}  // namespace subtile::cuda
