#pragma once

#include <cstddef>
#include <cstdint>

#include <subtile/core.hpp>
#include <subtile/ptx/prefetch.cuh>

#include "cuda/reals.cuh"

namespace subtile::cuda {

/// Adds an array of y's shape and stride, which may be y itself.
struct AddResidual {
  const void* values;  ///< Null for none.
  Real type;
  std::int64_t stride;

  static AddResidual of(const auto& residual, std::int64_t y_stride) {
    return {residual ? residual.values->address() : nullptr, residual.type, y_stride};
  }

  static AddResidual from(const auto& call) {
    return of(call.operands.residual, call.operands.y_stride);
  }

  __device__ float at(std::int64_t row, std::int64_t column) const {
    return values != nullptr ? load_real(values, type, row * stride + column) : 0;
  }

  /// Starts to load `count` columns from `column` on, for a token. The weights that have streamed
  /// through L2 since the residual was written have pushed it out.
  __device__ void prefetch(int token, int column, int count) const {
    const int bytes = bytes_of(type);
    const std::byte* const start =
        static_cast<const std::byte*>(values) + (token * stride + column) * bytes;
#pragma unroll 1
    for (int at = 0; at < count * bytes; at += 128) ptx::prefetch_l2(start + at);
  }

  template <class Fragment>
  __device__ void apply(Fragment& fragment) const {
    if (values == nullptr) return;
    Fragment::with_type(type, [&]<class T>(T) {
      const auto add = [&](const T* address, bool exists, float& first, float& second) {
        Array<T, 2> pair{};
        if constexpr (Fragment::kIsDirect) {
          if (exists) pair = *reinterpret_cast<const Array<T, 2>*>(address);
        } else {
          if (exists) pair[0] = address[0];
          if (exists && fragment.has_second_column()) pair[1] = address[1];
        }
        first += static_cast<float>(pair[0]);
        second += static_cast<float>(pair[1]);
      };
      fragment.for_each_token(static_cast<const T*>(values), stride, add);
    });
  }
};

}  // namespace subtile::cuda
