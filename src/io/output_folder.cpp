#include "io/output_folder.hpp"

#include <sys/stat.h>

#include <algorithm>
#include <cstdio>
#include <span>

#include "base/fail.hpp"
#include "io/input_file.hpp"

namespace subtile::io {
namespace {

void check_is_empty(const std::string& folder) {
  // The root of a new file system has this one.
  const auto is_harmless = [](const std::string& name) { return name == "lost+found"; };
  if (!is_folder(folder) || !std::ranges::all_of(Folder(folder).names(), is_harmless)) {
    fail("it exists and is not an empty folder; remove it, or choose another name");
  }
}

}  // namespace

OutputFolder::OutputFolder(const std::string& path)
    : path_(path.substr(0, path.find_last_not_of('/') + 1)) {
  struct stat status{};
  exists_ = path_.empty() || lstat(path_.c_str(), &status) == 0;
  if (exists_) check_is_empty(path_ + "/");
}

OutputFile& OutputFolder::add(std::string name) {
  names_.push_back(std::move(name));
  return files_.emplace_back(exists_ ? path_ + "/" : folder_of(path_));
}

void OutputFolder::commit() {
  // The slow step comes while nothing has a name.
  for (OutputFile& file : files_) file.flush();
  const std::string folder = (exists_ ? path_ : temporary_path_in(folder_of(path_))) + "/";
  // Made first, since cleaning up must also work once memory has run out.
  std::vector<std::string> paths;
  paths.reserve(names_.size());
  for (const std::string& name : names_) paths.push_back(folder + name);

  const DeferredSignals signals;
  if (exists_) check_is_empty(folder);  // Another program may have filled it meanwhile.
  if (!exists_ && mkdir(folder.c_str(), 0777) != 0) fail("cannot create it: {}", system_reason());
  std::size_t done = 0;
  try {
    for (auto file = files_.begin(); file != files_.end(); ++file, ++done) {
      file->commit(paths[done]);
    }
    if (!exists_ && std::rename(folder.c_str(), path_.c_str()) != 0) {
      fail("cannot create it: {}", system_reason());
    }
  } catch (...) {
    for (const std::string& path : std::span(paths).first(done)) unlink(path.c_str());
    if (!exists_) rmdir(folder.c_str());
    throw;
  }
}

}  // namespace subtile::io
