#pragma once

// Copies that neither quantise nor dequantise, within a device or between two. They take views of
// one shape with at least one element, and a writable target.

#include <string>

#include <subtile/tensor.hpp>

namespace subtile {

/// Plain elements of any two types, or two tensors of one quantised format.
void transfer(const Tensor& target, const Tensor& source, Stream stream);
std::string explain_transfer(const Tensor& target, const Tensor& source);

/// Whole arrays as they are, between dense tensors of one shape and format.
void copy_bytes(const Tensor& target, const Tensor& source, Stream stream);

}  // namespace subtile
