#pragma once

#include <string>

#include <subtile/tensor.hpp>

#include "copy/element.hpp"
#include "copy/plan.hpp"
#include "runtime/region.hpp"

namespace subtile {

/// The same bytes, from a base that is a `cl_mem` or a multiple of 16.
Region from_aligned_base(Region region, Device device);

/// For plain elements.
CopySide side_of(const Tensor& tensor, Overflow overflow);

Tensor as_bytes(const Region& region, Device device);

/// Whether two regions of one device have a byte in common.
bool share_memory(const Region& a, const Region& b, Device device);

/// Whole arrays as they are, between dense tensors of one shape and format on any devices. Defined
/// in `transfer.cpp`.
void copy_bytes(const Tensor& target, const Tensor& source, Stream stream);

/// For a copy within one device: whether it neither waits nor allocates, so that a graph can
/// capture it.
bool is_copy_queued(const Tensor& target, const Tensor& source);

// All the rest take tensors of one shape with at least one element, and a writable target.

/// For plain elements. It knows nothing of devices but how they name their memory.
CopyPlan plan_elements(const Tensor& target, const Tensor& source, Overflow overflow);

/// Plain elements within one device, or one value of the host's into all of a target.
void copy_elements(const Tensor& target, const Tensor& source, Overflow overflow, Stream stream);
std::string explain_elements(const Tensor& target, const Tensor& source);

/// Whether the source is one value on the host, repeated.
bool is_fill(const Tensor& source);

/// Where the formats differ and one at least is quantised. Defined in `quantize.cpp`.
void copy_quantized(const Tensor& target, const Tensor& source, Stream stream);
/// Whether that is only queued, with no wait and no allocation, so that a graph can capture it.
bool is_quantized_copy_queued(const Tensor& target, const Tensor& source);
std::string explain_quantized(const Tensor& target, const Tensor& source);

}  // namespace subtile
