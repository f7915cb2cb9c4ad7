#pragma once

#include "ggml/cuda/pass/program.hpp"

namespace subtile::ggml::cuda {

/// Decides which values stay at their tensors' addresses, and packs the others into the arena.
///
/// ggml reuses a tensor's memory once its last reader has run. A fused step reads later, or writes
/// earlier, than the nodes that it stands for, so two values may now need that memory at once. The
/// newer one then moves. If it is read from outside, a last step copies it to where it is expected.
void place(Program& program);

}  // namespace subtile::ggml::cuda
