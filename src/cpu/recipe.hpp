#pragma once

#include "cpu/kernel.hpp"

namespace subtile::cpu {

/// Whether every `T[code]` is a whole number that fits a byte, as integer dot products need.
bool has_byte_values(const Encoding& encoding);

/// The recipe refers to `layout`.
Recipe make_recipe(const Layout& layout, const Kernel& kernel);

}  // namespace subtile::cpu
