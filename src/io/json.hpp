#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/function_ref.hpp"
#include "runtime/region.hpp"

namespace subtile::io {

/// A JSON file as UTF-8 without a byte-order mark, from any encoding of Unicode. Throws if it is
/// over `limit`.
Region json_text(const Region& file, std::int64_t limit);

/// A view of one JSON value in text that has been checked, and that the caller keeps alive.
///
/// RapidJSON reads the text anew for each question, since its document tree would take several
/// times the memory of a hostile header. Python's `NaN` and `Infinity` count as numbers.
class Json {
 public:
  /// Null, which also stands for a member that is absent.
  Json() = default;

  /// Throws, with the line, unless the text is one value.
  static Json parse(std::string_view text);

  bool is_null() const { return text_ == "null"; }
  bool is_object() const { return text_.front() == '{'; }
  bool is_array() const { return text_.front() == '['; }
  bool is_string() const { return text_.front() == '"'; }

  /// The value as it was written.
  std::string_view text() const { return text_; }
  /// The same on one line and in ASCII, with null for numbers that JSON lacks.
  std::string portable_text() const;

  /// A string's contents, and the text of any other value.
  std::string string() const;
  /// These take a value in quotes too, and `integer` takes `4.0`. Empty for all else.
  std::optional<std::int64_t> integer() const;
  std::optional<double> number() const;
  std::optional<bool> boolean() const;

  /// The last member of that name, or else of that name in another letter case.
  Json operator[](std::string_view key) const;

  /// These do nothing for a value of another kind.
  void for_each_member(FunctionRef<void(std::string_view, Json)> visit) const;
  void for_each_item(FunctionRef<void(Json)> visit) const;

  /// The items of an array of at most `kMostRank` counts. Throws, naming `what`, for all else.
  std::vector<std::int64_t> counts(std::string_view what) const;

 private:
  explicit Json(std::string_view text) : text_(text) {}

  std::string_view text_ = "null";
};

/// Any bytes as a JSON string in ASCII. Those that are not UTF-8 become U+FFFD.
std::string json_string(std::string_view text);

/// Builds an object from values that are JSON text already.
class JsonObject {
 public:
  JsonObject& add(std::string_view key, std::string_view json);
  JsonObject& add_string(std::string_view key, std::string_view text) {
    return add(key, json_string(text));
  }
  std::string text() const { return "{" + members_ + "}"; }

 private:
  std::string members_;
};

}  // namespace subtile::io
