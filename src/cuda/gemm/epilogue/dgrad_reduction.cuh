#pragma once

#include <subtile/device.hpp>

#include "cuda/gemm/epilogue/bias.cuh"
#include "cuda/gemm/epilogue/residual.cuh"
#include "cuda/gemm/epilogue/store.cuh"
#include "cuda/gemm/mainloop/dgrad_memory.hpp"

namespace subtile::cuda {

/// Adds up the split-K parts of a dgrad launch in a fixed order, and writes y.
struct DgradReduction {
  PartialSums sums;
  /// The row of y that the first row of the sums belongs to.
  int first_token;
  int columns;
  const std::int32_t* column_sources;  ///< As in `LoweredMatrix`, or null.
  Bias bias;
  AddResidual residual;
  Store store;
};

void load_dgrad_reduction();
void launch_dgrad_reduction(const DgradReduction& reduction, bool uses_pdl, Stream stream);

}  // namespace subtile::cuda
