#pragma once

#include <list>
#include <string>
#include <vector>

#include "io/output_file.hpp"

namespace subtile::io {

/// Files that get their names only when all of them are complete. A new folder appears whole. An
/// empty one is filled in place, since it may be a link, a mount point or a shell's working folder,
/// and has an owner and permissions to keep. Errors leave the path for the caller to add.
class OutputFolder {
 public:
  /// Throws if the path exists and is not an empty folder. Hidden files do not count.
  explicit OutputFolder(const std::string& path);

  OutputFile& add(std::string name);
  void commit();

 private:
  /// Without a final slash.
  std::string path_;
  bool exists_;
  std::vector<std::string> names_;
  std::list<OutputFile> files_;
};

}  // namespace subtile::io
