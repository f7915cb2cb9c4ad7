#pragma once

// The ways between two devices, for views of one shape with at least one element.

#include <subtile/tensor.hpp>

namespace subtile {

/// Whether the bytes of a tensor can be overwritten whole.
bool owns_its_bytes(const Tensor& tensor);

/// The device whose stream a copy takes: the source's, unless that is the CPU.
Device accelerator_of(const Tensor& target, const Tensor& source);

/// Whether a driver can move these plain elements between its device and the host. Throws for a bad
/// target, before any piece of it is written.
bool is_rectangle(const Tensor& target, const Tensor& source);

/// Has the driver do that. False if it refuses.
bool try_rectangle(const Tensor& target, const Tensor& source, Stream stream);

/// Any plain elements, in pieces of bounded size.
void copy_staged(const Tensor& target, const Tensor& source, Stream stream);

}  // namespace subtile
