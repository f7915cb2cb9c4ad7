#include "ggml/types.hpp"

#include <array>
#include <string>

#include <subtile/error.hpp>

namespace subtile::ggml {
namespace {

/// Our formats carry ggml's names, so a type that either side adds needs no line here.
std::optional<Format> look_up(ggml_type type) try {
  const char* name = ggml_type_name(type);
  if (name == nullptr) return {};
  Format format(name);
  if (format.block_size() != ggml_blck_size(type)) return {};
  return format;
} catch (const Error&) {
  return {};
}

}  // namespace

const std::optional<Format>& format_of(ggml_type type) {
  static const auto table = [] {
    std::array<std::optional<Format>, GGML_TYPE_COUNT> formats;
    for (int each = 0; each < GGML_TYPE_COUNT; ++each) {
      formats[each] = look_up(static_cast<ggml_type>(each));
    }
    return formats;
  }();
  return table.at(type);
}

const Format& known_format(ggml_type type) {
  const std::optional<Format>& format = format_of(type);
  if (!format) throw Error(std::string("there is no format for ggml's ") + ggml_type_name(type));
  return *format;
}

}  // namespace subtile::ggml
