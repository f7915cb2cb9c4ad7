#pragma once

#include <subtile/device.hpp>

#include "cuda/gemm/epilogue/residual.cuh"
#include "cuda/gemm/epilogue/store.cuh"
#include "cuda/gemm/scheduler/work_tile.hpp"

namespace subtile::cuda {

/// Sorts the rows of y by their experts, and cuts each expert's rows into CTA tiles.
struct TokenSort {
  Routing routing;
  int rows;
  int tile_tokens;
  /// The size of `ranges`, which has room for the worst case. Those left over get no tokens.
  int tiles;
  TokenRange* ranges;
  /// Null, or where the count of each expert's rows is kept for a second product.
  int* counts;
  /// Whether `counts` and `token_rows` are there already, and only the ranges are wanted.
  bool is_sorted;
  /// The row of y for each token in the sorted order.
  int* token_rows;
  /// For the rows that have no expert, which this kernel writes itself.
  int columns;
  AddResidual residual;
  Store store;
};

void load_sort_tokens();
void launch_sort_tokens(const TokenSort& sort, bool uses_pdl, Stream stream);

}  // namespace subtile::cuda
