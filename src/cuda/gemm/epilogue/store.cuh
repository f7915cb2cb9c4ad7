#pragma once

#include <cstdint>

#include <subtile/core.hpp>

#include "cuda/reals.cuh"

namespace subtile::cuda {

/// Whether every even column of an array and its neighbour can be accessed as one word.
inline bool has_aligned_pairs(const void* array, Real type, std::int64_t columns,
                              std::int64_t stride) {
  return columns % 2 == 0 && stride % 2 == 0 &&
         reinterpret_cast<std::uintptr_t>(array) / bytes_of(type) % 2 == 0;
}

/// Rounds the results and writes them to y. Eight lanes together fill a 32-byte sector.
struct Store {
  void* y;
  Real type;
  bool is_paired;
  std::int64_t stride;

  static Store from(const auto& call) {
    const auto& operands = call.operands;
    void* const y = operands.y.address();
    return {y, operands.output,
            has_aligned_pairs(y, operands.output, call.gemm.geometry.rows, operands.y_stride),
            operands.y_stride};
  }

  __device__ void write(std::int64_t row, std::int64_t column, float value) const {
    store_real(y, type, row * stride + column, value);
  }

  template <class Fragment>
  __device__ void apply(Fragment& fragment) const {
    Fragment::with_type(type, [&]<class T>(T) {
      const auto write_two = [&](T* address, bool exists, float first, float second) {
        Array<T, 2> pair;
        if constexpr (sizeof(T) == 2) {
          pair = pack_pair<T>(first, second);
        } else {
          pair = {first, second};
        }
        if (Fragment::kIsDirect || is_paired) {
          if (exists) *reinterpret_cast<Array<T, 2>*>(address) = pair;
        } else if (exists) {
          address[0] = pair[0];
          if (fragment.has_second_column()) address[1] = pair[1];
        }
      };
      fragment.for_each_token(static_cast<T*>(y), stride, write_two);
    });
  }
};

}  // namespace subtile::cuda
