#pragma once

// The nodes of ggml's graph that run on our CPU kernels: `MUL_MAT`, `MUL_MAT_ID` and `GET_ROWS`.

#include <ggml.h>

namespace subtile::ggml::cpu {

/// Whether `run` takes a node of these types and shapes, wherever its tensors are.
bool can_run(const ggml_tensor& node);

void run(const ggml_tensor& node);

}  // namespace subtile::ggml::cpu
