#pragma once

#include "cuda/dequant/code_table.hpp"

namespace subtile::cuda {

/// The table that a block's decoders read: `table` itself if `Bits` is 0, and otherwise a
/// `PairTable` for codes of that width. `threads` threads make it here, and may read it after a
/// barrier.
template <class T, int Bits>
__device__ inline decltype(auto) block_table(const CodeTable& table, std::byte* memory, int thread,
                                             int threads) {
  if constexpr (Bits != 0) {
    PairTable::fill<T, Bits>(memory, table, thread, threads);
    return PairTable{memory, thread % kWarpSize};
  } else {
    return table;
  }
}

}  // namespace subtile::cuda
