#pragma once

// A device has one buffer type for both its weights and its results, and ours differ in kind.
// Results must be in host memory, or ggml's scheduler would copy each one for the CPU back end.
// Prepared weights must not be, or llama.cpp would read the file straight into them.
//
// So the device's type is a host type. Asked for bytes, as the scheduler asks, it gives a plain
// buffer. Asked for a list of tensors, as a loader asks, it puts the matrices in a *weight buffer*,
// whose own type is not a host type.

#include <ggml-backend.h>

#include <subtile/weights.hpp>

namespace subtile::ggml::cpu {

/// The device's buffer type.
ggml_backend_buffer_type_t buffer_type(ggml_backend_dev_t device);

bool is_weight_buffer_type(ggml_backend_buffer_type_t type);

/// The prepared form of a whole tensor. Unless it is a weight, that is made for this one use.
Weights weights_of(const ggml_tensor& tensor);

}  // namespace subtile::ggml::cpu
