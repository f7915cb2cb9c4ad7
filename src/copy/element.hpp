#pragma once

#include <subtile/format.hpp>

#include "copy/portable.hpp"

namespace subtile {

/// Describes a format of plain elements.
portable::Element element_of(const Format& format);

}  // namespace subtile
