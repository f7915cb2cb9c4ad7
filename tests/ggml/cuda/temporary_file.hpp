#pragma once

#include <unistd.h>

#include <cstdio>
#include <cstdlib>
#include <filesystem>
#include <stdexcept>
#include <string>

namespace subtile::ggml::testing {

/// An empty file with a name of its own, for as long as this lives.
struct TemporaryFile {
  TemporaryFile() {
    const int descriptor = mkstemp(path.data());
    if (descriptor < 0) throw std::runtime_error("cannot create " + path);
    close(descriptor);
  }
  TemporaryFile(const TemporaryFile&) = delete;
  TemporaryFile& operator=(const TemporaryFile&) = delete;
  ~TemporaryFile() { std::remove(path.c_str()); }

  std::string path = std::filesystem::temp_directory_path() / "subtile-XXXXXX";
};

}  // namespace subtile::ggml::testing
