#pragma once

#include <subtile/tensor.hpp>

namespace subtile {

/// ‖result − source‖ / ‖source‖ over the source's finite values, for two tensors of one shape and
/// any formats on the CPU. Zero only if none of them changed.
double relative_error(const Tensor& result, const Tensor& source);

}  // namespace subtile
