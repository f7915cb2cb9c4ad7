#pragma once

#include <string>
#include <string_view>

#include "base/function_ref.hpp"

namespace subtile::io {

/// Of ASCII letters only, whatever the locale.
std::string lower_case(std::string_view text);
std::string upper_case(std::string_view text);

bool equal_ignoring_case(std::string_view a, std::string_view b);

inline bool contains(std::string_view text, std::string_view part) {
  return text.find(part) != std::string_view::npos;
}

/// Words with spaces between them. Each may start or end with a `*`, which stands for any text.
using Patterns = std::string_view;

bool matches_any(std::string_view text, Patterns patterns);

inline constexpr char32_t kNotUtf8 = 0xFFFFFFFF;

/// Removes the first character of a text that is not empty. A byte that starts no well-formed
/// character is removed alone, and gives `kNotUtf8`.
char32_t take_character(std::string_view& text);

void append_utf8(std::string& text, char32_t character);

bool is_utf8(std::string_view text);

/// Text from a file as a message shows it: quoted, printable, and cut short if it is long.
std::string quote(std::string_view text);

/// These run `work`, and name the file or the tensor at the start of any `Error` that it throws.
void in_file(std::string_view path, FunctionRef<void()> work);
void in_tensor(std::string_view name, FunctionRef<void()> work);

}  // namespace subtile::io
