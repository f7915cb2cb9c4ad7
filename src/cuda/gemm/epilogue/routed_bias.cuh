#pragma once

#include "cuda/gemm/epilogue/bias.cuh"
#include "cuda/gemm/scheduler/moe_combine.hpp"

namespace subtile::cuda {

/// The bias of a sum over a token's experts: each expert's own, times its routing weight.
struct RoutedBias {
  Bias bias;
  Routing routing;

  static RoutedBias from(const auto& call) {
    return {call.routing.top_k > 0 ? Bias::of(call.operands) : Bias{}, call.routing};
  }

  template <class Fragment>
  __device__ void apply(Fragment& fragment) const {
    if constexpr (CombiningMoeScheduler::is_compiled_for(Fragment::kConfig)) {
      // Such a CTA tile has one token.
      if (bias.values == nullptr || fragment.tokens_left[0] <= 0) return;
      const int first = fragment.y_rows[0] * routing.top_k;
#pragma unroll 1
      for (int choice = first; choice < first + routing.top_k; ++choice) {
        const int expert = routing.expert(choice);
        if (expert < 0) continue;
        const RowPair values = bias.load(fragment, expert);
        fragment.sums[0] += routing.weights[choice] * values[0];
        fragment.sums[2] += routing.weights[choice] * values[1];
      }
    }
  }
};

}  // namespace subtile::cuda
