#include "io/input_file.hpp"

#include <dirent.h>
#include <fcntl.h>
#include <sys/stat.h>

#include <algorithm>
#include <cstdlib>
#include <new>

#include "base/fail.hpp"
#include "io/descriptor.hpp"
#include "io/text.hpp"
#include "runtime/mapped_file.hpp"

namespace subtile::io {
namespace {

// A file of up to this size is read about as fast as it is mapped, and then cannot change.
constexpr std::int64_t kMostCopiedBytes = 256 << 10;

Region read_whole(const Descriptor& file, std::int64_t size) {
  void* base = nullptr;
  if (posix_memalign(&base, getpagesize(), size) != 0) throw std::bad_alloc();
  Region region{.owner = {base, std::free}, .base = base, .bytes = size};
  for (std::int64_t done = 0; done < size;) {
    const ssize_t count = read(file.number(), region.address() + done, size - done);
    if (count < 0 && errno == EINTR) continue;
    if (count <= 0) fail("cannot read it: {}", count < 0 ? system_reason() : "it has got shorter");
    done += count;
  }
  return region;
}

// What a failed download leaves under the name of the real file.
void refuse_stand_in(std::string_view bytes) {
  const std::string start = lower_case(bytes.substr(0, 64));
  if (contains(start, "version https://git-lfs") && bytes.size() < 1024) {
    fail("this is a Git LFS pointer, not the file itself; fetch that with `git lfs pull`");
  }
  if (start.starts_with("/annex/objects/")) {
    fail("this is a git-annex pointer, not the file itself; fetch that with `git annex get`");
  }
  if (start.starts_with("<!doctype html") || start.starts_with("<html")) {
    fail("this is a web page, not the file itself; download it again from its direct link");
  }
}

}  // namespace

Region map_file(const std::string& path) {
  // Without O_NONBLOCK, opening a pipe would wait for a writer.
  const Descriptor file(open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK));
  struct stat status{};
  if (!file.is_open() || fstat(file.number(), &status) != 0) {
    const std::string reason = system_reason();
    const bool is_broken_link = errno == ENOENT && lstat(path.c_str(), &status) == 0;
    fail("cannot open it: {}", is_broken_link ? "it is a link to a missing file" : reason);
  }
  if (!S_ISREG(status.st_mode)) fail("it is not a regular file, so it cannot be mapped");
  const std::int64_t size = status.st_size;
  if (size == 0) fail("the file is empty");

  Region region = size <= kMostCopiedBytes ? read_whole(file, size)
                                           : map_open_file(file.number(), status, path);
  refuse_stand_in(text_of(region));
  return region;
}

Region region_of(std::string bytes) {
  const auto owner = std::make_shared<std::string>(std::move(bytes));
  return {owner, owner->data(), 0, std::ssize(*owner)};
}

void check_path(const std::string& path) {
  if (path.empty() || path.find('\0') != std::string::npos) fail("{} is not a path", quote(path));
}

bool is_folder(const std::string& path) {
  struct stat status{};
  return stat(path.c_str(), &status) == 0 && S_ISDIR(status.st_mode);
}

bool is_regular_file(const std::string& path) {
  struct stat status{};
  return stat(path.c_str(), &status) == 0 && S_ISREG(status.st_mode);
}

bool is_same_file(const std::string& a, const std::string& b) {
  struct stat first{};
  struct stat second{};
  return stat(a.c_str(), &first) == 0 && stat(b.c_str(), &second) == 0 &&
         first.st_dev == second.st_dev && first.st_ino == second.st_ino;
}

std::string folder_of(const std::string& path) { return path.substr(0, path.rfind('/') + 1); }
std::string name_of(const std::string& path) { return path.substr(path.rfind('/') + 1); }

Folder::Folder(std::string path) : path_(std::move(path)) {
  if (!path_.empty() && !path_.ends_with('/')) path_ += '/';
  const std::unique_ptr<DIR, int (*)(DIR*)> listing(opendir((path_ + ".").c_str()), closedir);
  if (!listing) return;
  while (const dirent* entry = readdir(listing.get())) {
    if (entry->d_name[0] != '.') names_.emplace_back(entry->d_name);
  }
  std::sort(names_.begin(), names_.end());
}

std::string Folder::find(std::string_view name) const {
  if (std::binary_search(names_.begin(), names_.end(), name)) return path_ + std::string(name);
  for (const std::string& own : names_) {
    if (equal_ignoring_case(own, name)) return path_ + own;
  }
  return {};
}

std::vector<std::string> Folder::ending_in(std::string_view suffix) const {
  std::vector<std::string> paths;
  for (const std::string& name : names_) {
    if (lower_case(name).ends_with(suffix)) paths.push_back(path_ + name);
  }
  return paths;
}

}  // namespace subtile::io
