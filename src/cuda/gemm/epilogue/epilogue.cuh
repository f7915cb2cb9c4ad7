#pragma once

// An epilogue takes finished sums to y, through a list of steps. Each is a struct in a file of its
// own, with
//
//     from(call)         its arguments, from the launcher's `GemmCall`. This is a template, so that
//                        the kernels' files need not parse the runtime's headers
//     apply(fragment)    what it does to an `OutputFragment`. The whole warp calls this together
//
// Every kernel holds every step, and a step that a call does not use costs it one branch.

#include "cuda/gemm/epilogue/bias.cuh"
#include "cuda/gemm/epilogue/fragment.cuh"
#include "cuda/gemm/epilogue/glu.cuh"
#include "cuda/gemm/epilogue/residual.cuh"
#include "cuda/gemm/epilogue/routed_bias.cuh"
#include "cuda/gemm/epilogue/store.cuh"
#include "cuda/gemm/epilogue/token_scale.cuh"

namespace subtile::cuda {

template <class... Steps>
struct EpilogueOf : Steps... {
  /// The row of y for each token, where they were sorted by expert. Otherwise null.
  const int* token_rows;

  static EpilogueOf from(const auto& call) { return {Steps::from(call)..., call.token_rows}; }

  template <class Fragment>
  __device__ void apply(Fragment fragment) const {
    (Steps::apply(fragment), ...);
  }
};

using Epilogue = EpilogueOf<TokenScale, Bias, RoutedBias, Glu, AddResidual, Store>;

}  // namespace subtile::cuda
