#pragma once

#include "ggml/cuda/pass/program.hpp"

namespace subtile::ggml::cuda {

/// Merges steps. With what follows it, a decoder block becomes eight launches:
///
///     norm → q,k,v → RoPE and cache write → attention → o + residual → norm → gate,up → down +
///     residual
void fuse(Program& program);

/// Gives each product a dense x of its `x_type`, and dense indices. The step that computes x writes
/// it so where it can. Also drops the erased steps.
void convert_product_inputs(Program& program);

/// Joins neighbouring `Heads` that do not depend on each other.
void share_launches(Program& program);

}  // namespace subtile::ggml::cuda
