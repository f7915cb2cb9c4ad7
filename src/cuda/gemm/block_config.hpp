#pragma once

#include "cuda/layout/layout.hpp"

namespace subtile::cuda {

/// The bytes of an m16n8 accumulator, which is the unit that warps exchange under split-K.
inline constexpr int kSumsBytes = Step::kH * 8 * 4;

/// The workspace in which a warp hands on so many accumulators under stream-K, after their flag.
SUBTILE_HOST_DEVICE constexpr unsigned stream_k_slot_bytes(int count) {
  return 128 + count * kSumsBytes;
}

/// What a block is told at run time of its own shape and pipeline.
struct BlockConfig {
  /// The warps that have different rows, and those that share rows and divide k between them.
  int row_warps;
  int k_warps;
  /// As in `GemmProblem`. In the `mma.sync` mainloop the k warps alternate between the halves, and
  /// in the `wgmma` one each warp has eight rows of both.
  int glu_halves;
  int stages;
  int stage_bytes;
  /// 2^16 / split_k, rounded up.
  int split_k_inverse;
  /// How many k iterations before its end a block lets the next kernel start.
  int pdl_lead;
  /// Whether weights are loaded while the stream's previous kernel may still be running.
  bool prefetches_weights;
  /// Whether that kernel is a sibling (see `Operands`), so that only the epilogue waits for it.
  bool defers_wait;
  /// Whether no other block reads the same weights soon, so that L2 need not keep them.
  bool reads_weights_once;
  /// Whether sums go straight from registers to y. Only then may a `wgmma` block be persistent.
  bool stores_directly;
};

}  // namespace subtile::cuda
