#pragma once

#include <ggml-backend.h>

namespace subtile::ggml::cpu {

/// `subtile-cpu`, or null if the host's threads cannot be shared.
///
/// It takes the nodes that read its weights, and leaves the rest of a graph to ggml's CPU back end.
/// Taking the whole graph would not do: llama.cpp pins each layer's norms to that back end, and
/// turns flash attention off if it runs anywhere else.
ggml_backend_dev_t find_device(ggml_backend_reg_t registry);

}  // namespace subtile::ggml::cpu
