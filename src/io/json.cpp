#include "io/json.hpp"

#include <algorithm>
#include <charconv>
#include <cmath>
#include <new>
#include <utility>

// RapidJSON's stack adds to a null pointer before it first allocates, and only compares the sum.
#ifdef __clang__
#pragma clang attribute push(__attribute__((no_sanitize("pointer-overflow"))), apply_to = function)
#endif
#include <rapidjson/error/en.h>
#include <rapidjson/reader.h>
#ifdef __clang__
#pragma clang attribute pop
#endif

#include "base/fail.hpp"
#include "io/input_file.hpp"
#include "io/limits.hpp"
#include "io/text.hpp"

namespace subtile::io {
namespace {

constexpr char32_t kReplacement = 0xFFFD;

template <class Number>
std::optional<Number> parse_number(std::string_view text) {
  Number value{};
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), value);
  if (error != std::errc() || end != text.data() + text.size()) return {};
  return value;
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

// NOLINTBEGIN(bugprone-derived-method-shadowing-base-method): RapidJSON's hooks are not virtual

// RapidJSON does not look at what its allocator returns.
struct ThrowingAllocator : rapidjson::CrtAllocator {
  void* Realloc(void* block, std::size_t bytes, std::size_t new_bytes) {
    void* moved = CrtAllocator::Realloc(block, bytes, new_bytes);
    if (moved == nullptr) throw std::bad_alloc();
    return moved;
  }
};

// Reads one value with RapidJSON's SAX interface. It gives `visit` the text of each name and value
// that lies directly inside, and keeps the value's contents if it is a string.
class Walker : public rapidjson::BaseReaderHandler<rapidjson::UTF8<>, Walker> {
 public:
  Walker(std::string_view text, FunctionRef<void(std::string_view)> visit)
      : text_(text), stream_(text.data(), text.size()), visit_(visit) {
    constexpr unsigned kFlags =
        rapidjson::kParseNanAndInfFlag | rapidjson::kParseNumbersAsStringsFlag;
    ThrowingAllocator allocator;
    rapidjson::GenericReader<rapidjson::UTF8<>, rapidjson::UTF8<>, ThrowingAllocator> reader(
        &allocator);
    rapidjson::ParseResult result = reader.Parse<kFlags>(stream_, *this);
    // RapidJSON takes a NUL for the end.
    if (result && stream_.Tell() != text.size())
      result.Set(rapidjson::kParseErrorDocumentRootNotSingular, stream_.Tell());
    if (result) return;
    const std::string_view before = text.substr(0, result.Offset());
    const std::string reason = lower_case(rapidjson::GetParseError_En(result.Code()));
    fail("invalid JSON at line {}, column {}: {}", 1 + std::ranges::count(before, '\n'),
         before.size() - before.rfind('\n'), reason.substr(0, reason.size() - 1));
  }

  bool StartObject() {
    check_limit(++depth_, kMostNesting, "levels of nesting");
    if (depth_ == 1) start_ = stream_.Tell();
    return true;
  }
  bool EndObject(rapidjson::SizeType /*members*/) {
    --depth_;
    return Default();
  }
  bool StartArray() { return StartObject(); }
  bool EndArray(rapidjson::SizeType items) { return EndObject(items); }
  bool String(const char* characters, rapidjson::SizeType length, bool /*is_temporary*/) {
    if (depth_ == 0) contents.assign(characters, length);
    return Default();
  }
  /// Called at the end of every name and value.
  bool Default() {
    if (depth_ != 1) return true;
    const std::size_t first = text_.find_first_not_of(" \t\r\n,:", start_);
    start_ = stream_.Tell();
    visit_(text_.substr(first, start_ - first));
    return true;
  }

  std::string contents;

 private:
  std::string_view text_;
  rapidjson::MemoryStream stream_;
  FunctionRef<void(std::string_view)> visit_;
  int depth_ = 0;
  std::size_t start_ = 0;
};

// NOLINTEND(bugprone-derived-method-shadowing-base-method)

}  // namespace

Region json_text(const Region& file, std::int64_t limit) {
  check_limit(file.bytes, limit, "bytes");
  const std::string_view encoded = text_of(file);
  rapidjson::MemoryStream bytes(encoded.data(), encoded.size());
  rapidjson::AutoUTFInputStream<unsigned, rapidjson::MemoryStream> characters(bytes);
  if (characters.GetType() == rapidjson::kUTF8) {
    return characters.HasBOM() ? file.subregion(3, file.bytes - 3) : file;
  }
  std::string text;
  for (unsigned character = 0; characters.Peek() != 0; append_utf8(text, character)) {
    if (!rapidjson::AutoUTF<unsigned>::Decode(characters, &character))
      fail("it is not valid Unicode");
  }
  return region_of(std::move(text));
}

Json Json::parse(std::string_view text) {
  const Walker check(text, [](std::string_view) {});
  text.remove_prefix(text.find_first_not_of(" \t\r\n"));
  return Json(text.substr(0, text.find_last_not_of(" \t\r\n") + 1));
}

std::string Json::portable_text() const {
  std::string result;
  if (is_object()) {
    JsonObject object;
    for_each_member(
        [&](std::string_view key, Json value) { object.add(key, value.portable_text()); });
    return object.text();
  }
  if (is_array()) {
    for_each_item(
        [&](Json item) { result += (result.empty() ? "" : ", ") + item.portable_text(); });
    return "[" + result + "]";
  }
  if (is_string()) return json_string(string());
  return text_.find_first_of("NI") != std::string_view::npos ? "null" : std::string(text_);
}

std::string Json::string() const {
  return is_string() ? Walker(text_, [](std::string_view) {}).contents : std::string(text_);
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
  for_each_member([&](std::string_view name, Json value) {
    if (name == key) exact = value;
    if (equal_ignoring_case(name, key)) other_case = value;
  });
  return exact.value_or(other_case);
}

void Json::for_each_member(FunctionRef<void(std::string_view, Json)> visit) const {
  if (!is_object()) return;
  std::string_view name;
  const Walker walker(text_, [&](std::string_view text) {
    if (name.empty()) {
      name = text;
    } else if (const std::string_view key = std::exchange(name, {}); contains(key, "\\")) {
      visit(Json(key).string(), Json(text));
    } else {
      visit(key.substr(1, key.size() - 2), Json(text));
    }
  });
}

void Json::for_each_item(FunctionRef<void(Json)> visit) const {
  if (is_array()) Walker(text_, [&](std::string_view text) { visit(Json(text)); });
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
