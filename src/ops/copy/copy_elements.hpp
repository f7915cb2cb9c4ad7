#pragma once

// Copies of plain elements within one device. Those of two tensors take one shape with at least one
// element, and a writable target.

#include <string>

#include <subtile/tensor.hpp>

#include "copy/plan.hpp"
#include "runtime/region.hpp"

namespace subtile {

/// Where a view of plain elements lies, from a base that is a `cl_mem` or a multiple of 16.
CopySide side_of(const Tensor& tensor);

/// A region as a vector of `u8`.
Tensor as_bytes(const Region& region, Device device);

/// Whether two regions of one device have a byte in common.
bool share_memory(const Region& a, const Region& b, Device device);

/// Whether the source is one value on the host, repeated.
bool is_fill(const Tensor& source);

/// The tensors may be on two devices: the plan only knows how each names its memory.
CopyPlan plan_elements(const Tensor& target, const Tensor& source);

/// Within one device, or from one value of the host's into all of a target.
void copy_elements(const Tensor& target, const Tensor& source, Stream stream);
std::string explain_elements(const Tensor& target, const Tensor& source);

/// Sets every byte to zero.
void clear(const Region& region, Device device, Stream stream);

}  // namespace subtile
