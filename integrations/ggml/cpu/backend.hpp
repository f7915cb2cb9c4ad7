#pragma once

#include <ggml-backend.h>

namespace subtile::ggml::cpu {

/// What runs one context's share of a graph. Null if memory has run out.
ggml_backend_t make_backend(ggml_backend_dev_t device) noexcept;

/// llama.cpp calls this for every back end of the registry, so it ignores those of other devices.
void set_threads(ggml_backend_t backend, int count) noexcept;

}  // namespace subtile::ggml::cpu
