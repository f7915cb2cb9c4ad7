#pragma once

// Messages go to ggml's log, so that the host program's verbosity and log file apply to them.

#include <ggml.h>

#include <fmt/core.h>

#include <string_view>
#include <utility>

namespace subtile::ggml {

/// Writes one line, which starts with `subtile: `.
void log_line(ggml_log_level level, std::string_view text) noexcept;

template <class... Arguments>
void log(ggml_log_level level, fmt::format_string<Arguments...> text, Arguments&&... arguments) {
  log_line(level, fmt::format(text, std::forward<Arguments>(arguments)...));
}

/// In a `catch` block, writes `subtile: cannot <action>: <the exception's message>` as an error.
void log_exception(std::string_view action) noexcept;

}  // namespace subtile::ggml
