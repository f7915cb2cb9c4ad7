#pragma once

#include "cpu/kernel.hpp"

namespace subtile::cpu {

/// Whether every `T[code]` is a whole number that fits a byte, as integer dot products need.
bool has_byte_values(const Encoding& encoding);

/// How the kernel should decode that layout. The result points to `layout`.
DecodeParams make_decode_params(const Layout& layout, const Kernel& kernel);

}  // namespace subtile::cpu
