#pragma once

// DLPack's Python capsules, both those of 1.x and the older kind that JAX and PyTorch still make.

#include <nanobind/nanobind.h>

#include <cstdint>

#include <subtile/tensor.hpp>

namespace subtile::python {

/// Takes over what a capsule holds, and marks it as used.
Tensor from_capsule(nanobind::handle capsule);

/// The flags of a versioned capsule.
inline constexpr std::uint64_t kReadOnly = 1;
inline constexpr std::uint64_t kIsCopied = 2;

/// A capsule that views the tensor. A versioned one has `flags` beside the tensor's own.
nanobind::object to_capsule(const Tensor& tensor, bool is_versioned, std::uint64_t flags);

/// Whether a tensor of plain elements may not be written. Throws for a quantised one.
bool is_read_only(const Tensor& tensor);

}  // namespace subtile::python
