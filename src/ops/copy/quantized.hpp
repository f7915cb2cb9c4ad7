#pragma once

// Copies between two formats of which one at least is quantised: in a device's kernel if it has
// one, and otherwise on the host. They take tensors of one shape, and a writable target.

#include <subtile/tensor.hpp>

#include "ops/copy/row_chunks.hpp"

namespace subtile {

/// Whether one kernel does the whole copy.
bool has_kernel(const Tensor& target, const Tensor& source);

/// Into a dense tensor of any writable format. It is complete on return.
void quantize_into(const Tensor& target, const Tensor& source, const EncodeOptions& options,
                   Stream stream);

/// From a quantised tensor into any view of plain elements. Only a kernel's work is queued.
void dequantize_into(const Tensor& target, const Tensor& source, Stream stream);

}  // namespace subtile
