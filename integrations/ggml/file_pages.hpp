#pragma once

#include <cstddef>

namespace subtile::ggml {

/// The shared mapping of a file that an address lies in, if it lies in one.
///
/// llama.cpp maps a model and touches all of it before it hands over the first tensor. Once the
/// weights are prepared elsewhere, those pages would count against the process a second time.
class FilePages {
 public:
  explicit FilePages(const void* address);

  /// Takes the whole mapping out of the resident set. It stays valid: a page that is read again
  /// comes back from the page cache.
  void release() const;

 private:
  void* start_ = nullptr;
  std::size_t bytes_ = 0;
};

}  // namespace subtile::ggml
