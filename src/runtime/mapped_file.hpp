#pragma once

// Memory-mapped input files. Another program can rewrite or shorten one at any time, which would
// give the library other values than it opened, or end the process with SIGBUS.

#include <sys/stat.h>

#include <optional>
#include <span>
#include <string>

#include <subtile/tensor.hpp>

#include "runtime/region.hpp"

namespace subtile {

/// Maps a whole regular file for reading. `status` is the descriptor's, and `path` leads to it.
Region map_open_file(int descriptor, const struct stat& status, const std::string& path);

/// Lets the system take back the pages of a mapped file that have been read. They stay readable.
void release_pages(const Region& file);

/// Makes a stray write to a mapped file's memory change a private page and not end the process.
void tolerate_writes(const Region& file);

/// Spans a call that reads memory which may belong to mapped files, and throws at its start or its
/// end if one of them has changed since it was opened. In between, pages that a file has lost read
/// as zeros on every thread. It borrows its argument, allocates nothing, and ignores other memory.
class FileGuard {
 public:
  explicit FileGuard(std::span<const Region> regions);
  explicit FileGuard(const Tensor& tensor);
  explicit FileGuard(const std::optional<Tensor>& tensor);
  explicit FileGuard(Tensor&&) = delete;
  FileGuard(const FileGuard&) = delete;
  FileGuard& operator=(const FileGuard&) = delete;
  ~FileGuard() noexcept(false);

  /// Throws now if one of the regions' files has changed.
  static void check(std::span<const Region> regions);

 private:
  friend struct ActiveGuards;

  /// Empty if none of them is in a mapped file.
  std::span<const Region> regions_;
  int exceptions_at_start_ = 0;
  FileGuard* next_ = nullptr;
};

}  // namespace subtile
