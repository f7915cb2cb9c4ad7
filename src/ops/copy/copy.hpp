#pragma once

#include <subtile/tensor.hpp>

namespace subtile {

/// For a copy within one device: whether it neither waits nor allocates, so that a graph can
/// capture it.
bool is_copy_queued(const Tensor& target, const Tensor& source);

}  // namespace subtile
