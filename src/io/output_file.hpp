#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "io/deferred_signals.hpp"
#include "io/descriptor.hpp"

namespace subtile::io {

/// A file that takes its name only once it is complete and on the disk. Until then it has none,
/// where the file system allows that, so even a kill leaves nothing behind; elsewhere it has a
/// hidden one, which an interrupt removes. Errors leave the path for the caller to add.
class OutputFile {
 public:
  /// `folder` is empty or ends in a slash, and is on the file system where the file will go.
  explicit OutputFile(std::string folder);
  OutputFile(const OutputFile&) = delete;
  OutputFile& operator=(const OutputFile&) = delete;
  ~OutputFile();

  /// Bytes that no call wrote read as zeros.
  void write(std::int64_t offset, std::string_view bytes);

  /// Waits until the bytes are on the disk. `commit` does that too.
  void flush();

  /// Moves the file to `path`. If one is there, it is replaced and passes on its permissions.
  void commit(const std::string& path);

 private:
  std::string folder_;
  /// Set while the file has its hidden name, which is `temporary_path_`.
  std::optional<DeferredSignals> signals_;
  std::string temporary_path_;
  Descriptor file_;
};

/// A hidden path in `folder` that nothing else has.
std::string temporary_path_in(const std::string& folder);

}  // namespace subtile::io
