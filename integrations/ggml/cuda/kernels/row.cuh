#pragma once

// How kernels reach an operand's elements, whose type they learn when they run. The type is the
// same for a whole launch, so no warp diverges over it.

#include <subtile/core.hpp>
#include <subtile/ptx/griddepcontrol.cuh>

#include "ggml/cuda/kernels/cache_blocks.cuh"
#include "ggml/cuda/pass/operand.hpp"

namespace subtile::ggml::cuda {

/// A row's place along the three slower dimensions.
struct RowIndex {
  unsigned i1 = 0, i2 = 0, i3 = 0;
};

__device__ inline RowIndex unravel_row(unsigned row, const Operand& shape) {
  const auto ne1 = static_cast<unsigned>(shape.ne[1]);
  const auto ne2 = static_cast<unsigned>(shape.ne[2]);
  if (row < ne1) return {row, 0, 0};
  return {row % ne1, row / ne1 % ne2, row / ne1 / ne2};
}

/// An index into a dimension that repeats. Most need no division.
__device__ inline unsigned wrap(unsigned index, std::int64_t extent) {
  const auto count = static_cast<unsigned>(extent);
  if (index < count) return index;
  return count <= 1 ? 0 : index % count;
}

using Vec4 = Array<float, 4>;

/// One row of an operand. Types of one byte and blocks are handled only if `kHasCacheTypes`.
template <bool kHasCacheTypes>
struct BasicRow {
  std::byte* data;
  std::int64_t stride;
  ggml_type type;

  __device__ BasicRow(const Operand& operand, RowIndex index)
      : data(operand.data + wrap(index.i1, operand.ne[1]) * operand.nb[1] +
             wrap(index.i2, operand.ne[2]) * operand.nb[2] +
             wrap(index.i3, operand.ne[3]) * operand.nb[3]),
        stride(operand.nb[0]),
        type(operand.type) {}

  template <class T>
  __device__ T& at(unsigned column) const {
    return *reinterpret_cast<T*>(data + column * stride);
  }

  __device__ float load(unsigned column) const {
    if (type == GGML_TYPE_F32) return at<float>(column);
    if (type == GGML_TYPE_F16) return at<half_t>(column);
    if (type == GGML_TYPE_BF16 || !kHasCacheTypes) return at<bfloat16_t>(column);
    if (type == GGML_TYPE_F8_E4M3) return at<float_e4m3_t>(column);
    if (type == GGML_TYPE_I8) return at<std::int8_t>(column);
    return load_from_block(type, &at<std::byte>(column / kBlockValues), column % kBlockValues);
  }

  /// For blocks, a whole warp must store 32 neighbouring columns.
  __device__ void store(unsigned column, float value) const {
    if (type == GGML_TYPE_F32) {
      at<float>(column) = value;
    } else if (type == GGML_TYPE_F16) {
      at<half_t>(column) = half_t(value);
    } else if (type == GGML_TYPE_BF16 || !kHasCacheTypes) {
      at<bfloat16_t>(column) = bfloat16_t(value);
    } else if (type == GGML_TYPE_F8_E4M3) {
      at<float_e4m3_t>(column) = float_e4m3_t(value);
    } else if (type == GGML_TYPE_I8) {
      at<std::int8_t>(column) = static_cast<std::int8_t>(value);
    } else {
      store_block(type, &at<std::byte>(column / kBlockValues), value);
    }
  }
};

using Row = BasicRow<false>;
using CacheRow = BasicRow<true>;

/// The same pointer, worked out here. ptxas would otherwise put that off until after
/// `griddepcontrol_wait`, where it lengthens the graph's critical path. A whole warp calls this.
template <class T>
__device__ T* computed_now(T* pointer) {
  const auto address = reinterpret_cast<std::uintptr_t>(pointer);
  pointer = reinterpret_cast<T*>(__shfl_sync(kAllLanes, address, threadIdx.x % kLanes));
  __builtin_assume(__isGlobal(pointer));
  return pointer;
}

/// An i32 or i64 of `indices`, whose dimensions are an operand's three slower ones.
__device__ inline std::int64_t load_index(const Operand& indices, RowIndex index) {
  const Row row(indices, {index.i2, index.i3, 0});
  return indices.type == GGML_TYPE_I64 ? row.at<std::int64_t>(index.i1)
                                       : row.at<std::int32_t>(index.i1);
}

__device__ inline bool is_within(std::int64_t index, std::int64_t extent) {
  return index >= 0 && index < extent;
}

/// Whether every row is whole, aligned vectors of four elements.
inline bool has_vec4_rows(const Operand& operand) {
  if (!operand) return true;
  const std::int64_t starts =
      reinterpret_cast<std::intptr_t>(operand.data) | operand.nb[1] | operand.nb[2] | operand.nb[3];
  return is_real(operand.type) && has_dense_rows(operand) && operand.ne[0] % 4 == 0 &&
         starts % (4 * operand.nb[0]) == 0;
}

}  // namespace subtile::ggml::cuda
