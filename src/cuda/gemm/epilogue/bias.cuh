#pragma once

#include <cstdint>

#include "cuda/layout/scale_field.hpp"
#include "cuda/reals.cuh"

namespace subtile::cuda {

/// Adds a value for each column of the sums. Each expert has its own.
struct Bias {
  const void* values;  ///< Null for none.
  Real type;
  std::int64_t expert_stride;

  static Bias of(const auto& operands) {
    if (operands.bias == nullptr) return {};
    return {operands.bias->address(), operands.bias_type, operands.bias_stride};
  }

  /// Sums over several experts take `RoutedBias` instead.
  static Bias from(const auto& call) {
    return call.routing.top_k == 0 ? of(call.operands) : Bias{};
  }

  __device__ float at(int expert, int column) const {
    return load_real(values, type, expert * expert_stride + column);
  }

  template <class Fragment>
  __device__ RowPair load(const Fragment& fragment, int expert) const {
    const int first = fragment.glu_half * fragment.columns;
    return {at(expert, first + min(fragment.column, fragment.columns - 1)),
            at(expert, first + min(fragment.column + 1, fragment.columns - 1))};
  }

  template <class Fragment>
  __device__ void apply(Fragment& fragment) const {
    if (values == nullptr || fragment.expert < 0) return;
    const RowPair bias = load(fragment, fragment.expert);
#pragma unroll
    for (int i = 0; i < Fragment::kValues; ++i) fragment.sums[i] += bias[i / 2 % 2];
  }
};

}  // namespace subtile::cuda
