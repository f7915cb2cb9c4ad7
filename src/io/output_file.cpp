#include "io/output_file.hpp"

#include <fcntl.h>
#include <sys/stat.h>

#include <atomic>
#include <cstdio>
#include <ctime>

#include "base/fail.hpp"

namespace subtile::io {
namespace {

// The user's umask takes bits away.
constexpr mode_t kNewFileMode = 0666;

std::string path_of(const Descriptor& file) {
  return fmt::format("/proc/self/fd/{}", file.number());
}

/// Opens a file for writing. In a program whose standard output is closed it would get that number,
/// and then whatever the program prints.
Descriptor open_for_writing(const std::string& path, int flags) {
  Descriptor file(open(path.c_str(), flags | O_WRONLY | O_CLOEXEC, kNewFileMode));
  if (!file.is_open() || file.number() > STDERR_FILENO) return file;
  return Descriptor(fcntl(file.number(), F_DUPFD_CLOEXEC, STDERR_FILENO + 1));
}

Descriptor open_unnamed([[maybe_unused]] const std::string& folder) {
#ifdef O_TMPFILE
  Descriptor file = open_for_writing(folder + ".", O_TMPFILE);
  // It can be given a name only through /proc.
  if (file.is_open() && access(path_of(file).c_str(), F_OK) == 0) return file;
#endif
  return Descriptor();
}

}  // namespace

std::string temporary_path_in(const std::string& folder) {
  static std::atomic<int> count;
  std::timespec now{};
  std::timespec_get(&now, TIME_UTC);
  return fmt::format("{}.subtile-{}-{}-{}.tmp", folder, getpid(), now.tv_nsec, count++);
}

OutputFile::OutputFile(std::string folder)
    : folder_(std::move(folder)), file_(open_unnamed(folder_)) {
  if (file_.is_open()) return;
  signals_.emplace();
  temporary_path_ = temporary_path_in(folder_);
  file_ = open_for_writing(temporary_path_, O_CREAT | O_EXCL);
  if (!file_.is_open()) fail("cannot create a file in its folder: {}", system_reason());
}

OutputFile::~OutputFile() {
  if (!temporary_path_.empty()) unlink(temporary_path_.c_str());
}

void OutputFile::write(std::int64_t offset, std::string_view bytes) {
  while (!bytes.empty()) {
    DeferredSignals::check();
    const ssize_t written = pwrite(file_.number(), bytes.data(), bytes.size(), offset);
    if (written < 0 && errno == EINTR) continue;
    if (written <= 0) fail("cannot write it: {}", system_reason());
    bytes.remove_prefix(written);
    offset += written;
  }
}

void OutputFile::flush() {
  if (fsync(file_.number()) != 0) fail("cannot write it: {}", system_reason());
  DeferredSignals::check();
}

void OutputFile::commit(const std::string& path) {
  struct stat replaced{};
  if (stat(path.c_str(), &replaced) == 0 && S_ISREG(replaced.st_mode)) {
    fchmod(file_.number(), replaced.st_mode & 0777);
  }
  flush();
  if (temporary_path_.empty()) {
    // A link cannot replace a file, and a rename can.
    signals_.emplace();
    temporary_path_ = temporary_path_in(folder_);
    if (linkat(AT_FDCWD, path_of(file_).c_str(), AT_FDCWD, temporary_path_.c_str(),
               AT_SYMLINK_FOLLOW) != 0) {
      fail("cannot create it: {}", system_reason());
    }
  }
  if (std::rename(temporary_path_.c_str(), path.c_str()) != 0) {
    fail("cannot create it: {}", system_reason());
  }
  temporary_path_.clear();
  signals_.reset();
}

}  // namespace subtile::io
