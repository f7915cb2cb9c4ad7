#include "io/checkpoints/read/settings.hpp"

#include "base/fail.hpp"
#include "io/limits.hpp"
#include "io/text.hpp"

namespace subtile::io {

Settings::Settings(Json object) {
  object.for_each_member([&](std::string_view key, Json value) {
    if (!value.is_null()) members_[lower_case(key)] = value;
    check_limit(members_.size(), kMostMetadataKeys, "keys or more in one object");
  });
}

Json Settings::value(Keys keys) const {
  for (const std::string_view key : keys) {
    if (const auto found = members_.find(key); found != members_.end()) return found->second;
  }
  return {};
}

std::string Settings::word(Keys keys) const {
  const Json found = value(keys);
  if (found.is_null()) return {};
  const std::string text = lower_case(found.string());
  const std::size_t first = text.find_first_not_of(' ');
  if (first == std::string::npos) return {};
  return text.substr(first, text.find_last_not_of(' ') + 1 - first);
}

std::int64_t Settings::integer(Keys keys) const {
  const Json found = value(keys);
  const std::optional<std::int64_t> number = found.is_null() ? 0 : found.integer();
  if (!number) fail("{} is {}, not a whole number", *keys.begin(), quote(found.text()));
  return *number;
}

bool Settings::flag(Keys keys, bool absent) const {
  const Json found = value(keys);
  const std::optional<bool> answer = found.is_null() ? absent : found.boolean();
  if (!answer) fail("{} is {}, not true or false", *keys.begin(), quote(found.text()));
  return *answer;
}

}  // namespace subtile::io
