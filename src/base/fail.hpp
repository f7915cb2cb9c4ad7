#pragma once

#include <fmt/core.h>

#include <subtile/error.hpp>

namespace subtile {

/// Throws an `Error` with a formatted message: one line, lower case, no full stop.
template <class... Arguments>
[[noreturn]] void fail(fmt::format_string<Arguments...> text, Arguments&&... arguments) {
  throw Error(fmt::format(text, std::forward<Arguments>(arguments)...));
}

}  // namespace subtile
