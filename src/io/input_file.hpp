#pragma once

#include <bit>
#include <cstring>
#include <string>
#include <string_view>
#include <vector>

#include "runtime/region.hpp"

namespace subtile::io {

static_assert(std::endian::native == std::endian::little, "model files are used as they lie");

/// A whole regular file, to be read under a `FileGuard`. Throws, leaving the path for the caller to
/// add, if it cannot be opened or is only a stand-in for the real file, as a Git LFS pointer is.
Region map_file(const std::string& path);

/// Host memory that holds `bytes`.
Region region_of(std::string bytes);

inline std::string_view text_of(const Region& region) {
  return {reinterpret_cast<const char*>(region.address()), static_cast<std::size_t>(region.bytes)};
}

/// The number at any alignment at `address`.
template <class Number>
Number number_at(const void* address) {
  Number value;
  std::memcpy(&value, address, sizeof value);
  return value;
}

template <class Number>
std::string_view bytes_of_number(const Number& value) {
  return {reinterpret_cast<const char*>(&value), sizeof value};
}

/// Throws for an empty path, or one that the system would cut short at a zero byte.
void check_path(const std::string& path);

bool is_folder(const std::string& path);
bool is_regular_file(const std::string& path);
/// Whether both paths lead to one file or folder that exists.
bool is_same_file(const std::string& a, const std::string& b);

/// What comes before the last name of a path, with its slash. It is empty for a bare name. Links
/// are not followed: in a Hugging Face cache, a file's neighbours lie beside the link.
std::string folder_of(const std::string& path);
std::string name_of(const std::string& path);

/// The names in a folder, looked up in any letter case.
class Folder {
 public:
  /// A folder that cannot be listed is empty.
  explicit Folder(std::string path);

  /// Empty, or with a final slash.
  const std::string& path() const { return path_; }
  /// Sorted, and without hidden ones.
  const std::vector<std::string>& names() const { return names_; }
  /// The path of that file, or empty.
  std::string find(std::string_view name) const;
  /// The paths of the files whose names end in `suffix`, which is in lower case.
  std::vector<std::string> ending_in(std::string_view suffix) const;

 private:
  std::string path_;
  std::vector<std::string> names_;
};

}  // namespace subtile::io
