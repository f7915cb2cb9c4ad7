#pragma once

#include <ggml.h>

#include <optional>

#include <subtile/format.hpp>

namespace subtile::ggml {

/// The format with the same bytes and meaning as a type of ggml's, if the library reads one.
const std::optional<Format>& format_of(ggml_type type);

/// The same where there must be one. Throws if there is none.
const Format& known_format(ggml_type type);

}  // namespace subtile::ggml
