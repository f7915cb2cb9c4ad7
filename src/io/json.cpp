#include "io/json.hpp"

#include <algorithm>
#include <charconv>
#include <cmath>

#include "base/fail.hpp"
#include "io/limits.hpp"
#include "io/text.hpp"

namespace subtile::io {
namespace {

constexpr char32_t kReplacement = 0xFFFD;
constexpr std::string_view kEscapeLetters = "\"\\/bfnrt";
constexpr std::string_view kEscapedCharacters = "\"\\/\b\f\n\r\t";

bool is_space(char letter) {
  return letter == ' ' || letter == '\n' || letter == '\r' || letter == '\t';
}

template <class Number, class... Base>
std::optional<Number> parse_number(std::string_view text, Base... base) {
  Number value{};
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), value, base...);
  if (error != std::errc() || end != text.data() + text.size()) return {};
  return value;
}

// The UTF-16 unit of a `\uXXXX` at the start of the text.
std::optional<std::uint16_t> escaped_unit(std::string_view text) {
  if (text.size() < 6 || !text.starts_with("\\u")) return {};
  return parse_number<std::uint16_t>(text.substr(2, 4), 16);
}

void append_ascii(std::string& json, char32_t character) {
  const std::uint32_t code = character == kNotUtf8 ? kReplacement : character;
  if (code >= ' ' && code < 0x7F) {
    json += static_cast<char>(code);
  } else if (code < 0x10000) {
    json += fmt::format("\\u{:04x}", code);
  } else {
    json += fmt::format("\\u{:04x}\\u{:04x}", 0xD7C0 + (code >> 10), 0xDC00 + (code & 0x3FF));
  }
}

// Steps over JSON text and checks it on the way.
class Scanner {
 public:
  explicit Scanner(std::string_view text) : text_(text) {}

  /// The next character that is not a space, or NUL at the end.
  char peek() {
    while (at_ < text_.size() && is_space(text_[at_])) ++at_;
    return current();
  }

  bool take(char letter) {
    if (peek() != letter) return false;
    ++at_;
    return true;
  }

  std::string_view value(int depth = 0) {
    const char first = peek();
    const std::size_t start = at_;
    if (first == '{' || first == '[') {
      skip_container(first == '{', depth + 1);
    } else if (first == '"') {
      skip_string();
    } else {
      skip_scalar();
    }
    return text_.substr(start, at_ - start);
  }

  void expect_end() {
    peek();
    if (at_ != text_.size()) refuse("the end");
  }

 private:
  char current() const { return at_ < text_.size() ? text_[at_] : '\0'; }

  [[noreturn]] void refuse(std::string_view expected) const {
    const std::string_view before = text_.substr(0, at_);
    fail("invalid JSON at line {}, column {}: expected {}, found {}",
         1 + std::count(before.begin(), before.end(), '\n'), at_ - before.rfind('\n'), expected,
         at_ < text_.size() ? quote(text_.substr(at_, 12)) : "the end");
  }

  void skip_container(bool is_object, int depth) {
    if (depth > kMostNesting) check_limit(depth, kMostNesting, "levels of nesting");
    const char closer = is_object ? '}' : ']';
    ++at_;
    if (take(closer)) return;
    do {
      if (is_object) {
        if (peek() != '"') refuse("a name in quotes");
        skip_string();
        if (!take(':')) refuse("':'");
      }
      value(depth);
    } while (take(','));
    if (!take(closer)) refuse(is_object ? "',' or '}'" : "',' or ']'");
  }

  void skip_string() {
    for (++at_; current() != '"'; ++at_) {
      if (static_cast<unsigned char>(current()) < ' ') refuse("a closing quote");
      if (current() != '\\') continue;
      const bool is_unit = escaped_unit(text_.substr(at_)).has_value();
      ++at_;
      if (!is_unit && kEscapeLetters.find(current()) == std::string_view::npos) refuse("an escape");
    }
    ++at_;
  }

  void skip_digits() {
    if (current() < '0' || current() > '9') refuse("a value");
    while (current() >= '0' && current() <= '9') ++at_;
  }

  void skip_scalar() {
    if (current() < '0' || current() > '9') {
      for (const std::string_view word :
           {"true", "false", "null", "NaN", "Infinity", "-Infinity"}) {
        if (!text_.substr(at_).starts_with(word)) continue;
        at_ += word.size();
        return;
      }
      at_ += current() == '-';
    }
    if (current() == '0') {
      ++at_;
    } else {
      skip_digits();
    }
    if (current() == '.') {
      ++at_;
      skip_digits();
    }
    if (current() == 'e' || current() == 'E') {
      ++at_;
      at_ += current() == '+' || current() == '-';
      skip_digits();
    }
  }

  std::string_view text_;
  std::size_t at_ = 0;
};

// Removes one `\uXXXX`, or the two of a surrogate pair.
char32_t take_escaped_character(std::string_view& text) {
  const char32_t high = escaped_unit(text).value_or(kReplacement);
  text.remove_prefix(6);
  if (high < 0xD800 || high >= 0xE000) return high;
  const char32_t low = escaped_unit(text).value_or(0);
  if (high >= 0xDC00 || low < 0xDC00 || low >= 0xE000) return kReplacement;
  text.remove_prefix(6);
  return 0x10000 + ((high - 0xD800) << 10) + (low - 0xDC00);
}

}  // namespace

Json Json::parse(std::string_view text) {
  if (text.starts_with("\xEF\xBB\xBF")) text.remove_prefix(3);
  Scanner scanner(text);
  const Json result(scanner.value());
  scanner.expect_end();
  return result;
}

std::string Json::portable_text() const {
  std::string result;
  if (is_object()) {
    JsonObject object;
    for_each_member(
        [&](const std::string& key, Json value) { object.add(key, value.portable_text()); });
    return object.text();
  }
  if (is_array()) {
    for_each_item(
        [&](Json item) { result += (result.empty() ? "" : ", ") + item.portable_text(); });
    return "[" + result + "]";
  }
  if (is_string()) return json_string(string());
  return text_ == "NaN" || text_.ends_with("Infinity") ? "null" : std::string(text_);
}

std::string Json::string() const {
  if (!is_string()) return std::string(text_);
  std::string result;
  std::string_view rest = text_.substr(1, text_.size() - 2);
  while (true) {
    const std::size_t escape = rest.find('\\');
    result += rest.substr(0, escape);
    if (escape == std::string_view::npos) return result;
    rest.remove_prefix(escape);
    if (rest[1] == 'u') {
      append_utf8(result, take_escaped_character(rest));
    } else {
      result += kEscapedCharacters[kEscapeLetters.find(rest[1])];
      rest.remove_prefix(2);
    }
  }
}

std::optional<std::int64_t> Json::integer() const {
  if (const auto exact = parse_number<std::int64_t>(text_)) return exact;
  const std::optional<double> value = number();
  if (!value || !(std::abs(*value) < 0x1p53) || *value != std::floor(*value)) return {};
  return static_cast<std::int64_t>(*value);
}

std::optional<double> Json::number() const {
  return parse_number<double>(is_string() ? text_.substr(1, text_.size() - 2) : text_);
}

std::optional<bool> Json::boolean() const {
  const std::string word = lower_case(string());
  if (word == "true" || word == "1") return true;
  if (word == "false" || word == "0") return false;
  return {};
}

Json Json::operator[](std::string_view key) const {
  std::optional<Json> exact;
  Json other_case;
  for_each_member([&](const std::string& name, Json value) {
    if (name == key) exact = value;
    if (equal_ignoring_case(name, key)) other_case = value;
  });
  return exact.value_or(other_case);
}

void Json::for_each_member(FunctionRef<void(const std::string&, Json)> visit) const {
  Scanner scanner(text_);
  if (!scanner.take('{') || scanner.take('}')) return;
  do {
    const Json key(scanner.value());
    scanner.take(':');
    visit(key.string(), Json(scanner.value()));
  } while (scanner.take(','));
}

void Json::for_each_item(FunctionRef<void(Json)> visit) const {
  Scanner scanner(text_);
  if (!scanner.take('[') || scanner.take(']')) return;
  do {
    visit(Json(scanner.value()));
  } while (scanner.take(','));
}

std::vector<std::int64_t> Json::counts(std::string_view what) const {
  if (!is_array()) fail("{} is {}, not a list of counts", what, quote(text_));
  std::vector<std::int64_t> result;
  for_each_item([&](Json item) {
    const std::int64_t count = item.integer().value_or(-1);
    if (count < 0) fail("{} holds {}, which is not a count below 2^63", what, quote(item.text()));
    if (std::ssize(result) == kMostRank)
      fail("{} has more items than the limit of {}", what, kMostRank);
    result.push_back(count);
  });
  return result;
}

std::string json_string(std::string_view text) {
  std::string result = "\"";
  while (!text.empty()) {
    if (text.front() == '"' || text.front() == '\\') result += '\\';
    append_ascii(result, take_character(text));
  }
  return result + '"';
}

JsonObject& JsonObject::add(std::string_view key, std::string_view json) {
  if (!members_.empty()) members_ += ", ";
  members_.append(json_string(key)).append(": ").append(json);
  return *this;
}

}  // namespace subtile::io
