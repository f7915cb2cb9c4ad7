#include "io/text.hpp"

#include <algorithm>
#include <array>
#include <bit>

#include <subtile/model.hpp>

#include "base/fail.hpp"
#include "runtime/out_of_memory.hpp"

namespace subtile {
namespace io {
namespace {

char lower(char letter) { return letter >= 'A' && letter <= 'Z' ? letter + ('a' - 'A') : letter; }
char upper(char letter) { return letter >= 'a' && letter <= 'z' ? letter - ('a' - 'A') : letter; }

// The smallest character that takes as many bytes as the index.
constexpr std::array<char32_t, 5> kFirstOfLength = {0, 0, 0x80, 0x800, 0x10000};

}  // namespace

std::string lower_case(std::string_view text) {
  std::string result(text);
  for (char& letter : result) letter = lower(letter);
  return result;
}

std::string upper_case(std::string_view text) {
  std::string result(text);
  for (char& letter : result) letter = upper(letter);
  return result;
}

bool equal_ignoring_case(std::string_view a, std::string_view b) {
  return std::ranges::equal(a, b, {}, lower, lower);
}

bool matches_any(std::string_view text, Patterns patterns) {
  while (!patterns.empty()) {
    std::string_view word = patterns.substr(0, patterns.find(' '));
    patterns.remove_prefix(std::min(word.size() + 1, patterns.size()));
    const bool is_suffix = word.starts_with('*');
    word.remove_prefix(is_suffix);
    const bool is_prefix = word.ends_with('*');
    word.remove_suffix(is_prefix);
    if (is_suffix ? (is_prefix ? contains(text, word) : text.ends_with(word))
                  : (is_prefix ? text.starts_with(word) : text == word)) {
      return true;
    }
  }
  return false;
}

char32_t take_character(std::string_view& text) {
  const std::string_view start = text;
  const auto lead = static_cast<unsigned char>(start.front());
  text.remove_prefix(1);
  const std::size_t length = std::countl_one(lead);
  if (length == 0) return lead;
  if (length == 1 || length > 4 || length > start.size()) return kNotUtf8;

  char32_t character = lead & (0x7F >> length);
  for (const char byte : start.substr(1, length - 1)) {
    if ((byte & 0xC0) != 0x80) return kNotUtf8;
    character = character << 6 | (byte & 0x3F);
  }
  const bool is_surrogate = character >= 0xD800 && character < 0xE000;
  if (character < kFirstOfLength[length] || character > 0x10FFFF || is_surrogate) return kNotUtf8;
  text = start.substr(length);
  return character;
}

void append_utf8(std::string& text, char32_t character) {
  int length = 4;
  while (character < kFirstOfLength[length]) --length;
  const unsigned lead = length == 1 ? 0 : 0xFF00 >> length;
  text += static_cast<char>(lead | character >> 6 * (length - 1));
  for (int rest = length - 2; rest >= 0; --rest) {
    text += static_cast<char>(0x80 | (character >> 6 * rest & 0x3F));
  }
}

bool is_utf8(std::string_view text) {
  while (!text.empty()) {
    if (take_character(text) == kNotUtf8) return false;
  }
  return true;
}

std::string quote(std::string_view text) {
  constexpr std::size_t kMostShown = 160;
  return "'" + printable(text.substr(0, kMostShown)) + (text.size() > kMostShown ? "...'" : "'");
}

void in_file(std::string_view path, FunctionRef<void()> work) {
  try {
    work();
  } catch (const OutOfMemory&) {
    throw;
  } catch (const Error& error) {
    fail("{}: {}", printable(path), printable(error.what()));
  }
}

void in_tensor(std::string_view name, FunctionRef<void()> work) {
  try {
    work();
  } catch (const OutOfMemory&) {
    throw;
  } catch (const Error& error) {
    fail("tensor {}: {}", quote(name), printable(error.what()));
  }
}

}  // namespace io

std::string printable(std::string_view text) try {
  std::string result;
  while (!text.empty()) {
    const auto first_byte = static_cast<unsigned char>(text.front());
    const std::uint32_t code = io::take_character(text);
    const bool moves_text = code == 0x61C || code == 0x200E || code == 0x200F ||
                            (code >= 0x2028 && code <= 0x202E) ||
                            (code >= 0x2066 && code <= 0x2069);
    if (code == io::kNotUtf8 || code < ' ' || code == 0x7F) {
      result += fmt::format("\\x{:02x}", first_byte);
    } else if ((code >= 0x80 && code < 0xA0) || moves_text) {
      result += fmt::format("\\u{:04x}", code);
    } else {
      io::append_utf8(result, code);
    }
  }
  return result;
} catch (...) {
  rethrow_as_error();
}

}  // namespace subtile
