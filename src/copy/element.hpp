#pragma once

#include <subtile/format.hpp>

#include "copy/portable.hpp"

namespace subtile {

/// What a finite value becomes that is too large for a float with infinities.
enum class Overflow { kSaturates, kIsInfinite };

/// Describes a format of plain elements.
portable::Element element_of(const Format& format, Overflow overflow = Overflow::kSaturates);

}  // namespace subtile
