#pragma once

// The sums of x that a weight's minimum is multiplied by, as a workspace holds them: for each 64
// tokens and each tile along k, one block of f32 that is copied to a stage as it is.

#include <cstdint>

#include "cuda/dequant/decoders.hpp"
#include "cuda/gemm/prologue/quantized_x.hpp"

namespace subtile::cuda {

/// The steps that the bf16x3 `wgmma` mainloop sums before it scales them. Dense floats have no
/// groups, but registers hold only so many of their parts.
constexpr int run_steps(const Decoder& decoder) {
  return decoder.layout.bits > 8 ? 2 : kStepsInSlice >> decoder.layout.groups_shift;
}

struct RunSums {
  static constexpr int kTokens = 64;
  static constexpr int kBytes = kStepsInSlice * kTokens * 4;

  SUBTILE_HOST_DEVICE static constexpr std::int64_t start(std::int64_t token, int tile, int tiles) {
    return (token / kTokens * tiles + tile) * kBytes;
  }

  SUBTILE_HOST_DEVICE static constexpr int index(int run, int token) {
    return run * kTokens + QuantizedX::scale_index(token);
  }
};

}  // namespace subtile::cuda
