#pragma once

#include <optional>
#include <string>
#include <string_view>

namespace subtile::opencl {

/// Built programs on disk, one a file. Nothing that goes wrong here is an error: an entry that is
/// missing, damaged or cannot be written only costs a build. Threads and processes may share it.
class BinaryCache {
 public:
  /// An empty folder name turns the cache off.
  explicit BinaryCache(std::string folder) : folder_(std::move(folder)) {}

  /// In `$SUBTILE_CACHE_DIR`, `$XDG_CACHE_HOME/subtile` or `~/.cache/subtile`: the first that is
  /// set.
  static BinaryCache from_environment();

  bool is_on() const { return !folder_.empty(); }
  std::optional<std::string> load(std::string_view key) const;
  void store(std::string_view key, std::string_view binary) const;

 private:
  std::string path_of(std::string_view key) const;

  std::string folder_;
};

}  // namespace subtile::opencl
