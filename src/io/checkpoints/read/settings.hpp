#pragma once

#include <cstdint>
#include <initializer_list>
#include <map>
#include <string>
#include <string_view>

#include "io/json.hpp"

namespace subtile::io {

/// A JSON object whose keys have had several names over the years, read once, in any letter case.
/// A member that is null counts as absent.
class Settings {
 public:
  using Keys = std::initializer_list<std::string_view>;

  explicit Settings(Json object);

  /// By their names in lower case.
  const std::map<std::string, Json, std::less<>>& members() const { return members_; }

  /// These take the first of the keys that is present.
  Json value(Keys keys) const;
  /// In lower case and without spaces around it. Empty if it is absent.
  std::string word(Keys keys) const;
  /// These two throw for a value of another kind. An absent integer is zero.
  std::int64_t integer(Keys keys) const;
  bool flag(Keys keys, bool absent = false) const;

 private:
  std::map<std::string, Json, std::less<>> members_;
};

}  // namespace subtile::io
