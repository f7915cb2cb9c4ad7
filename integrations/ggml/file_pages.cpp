#include "ggml/file_pages.hpp"

#include <sys/mman.h>

#include <cstdint>
#include <fstream>
#include <limits>
#include <string>

namespace subtile::ggml {

FilePages::FilePages(const void* address) {
  const auto wanted = reinterpret_cast<std::uintptr_t>(address);
  std::ifstream maps("/proc/self/maps");
  std::uintptr_t start = 0;
  std::uintptr_t end = 0;
  char dash = 0;
  std::string access;
  while (maps >> std::hex >> start >> dash >> end >> access && start <= wanted) {
    // Only in a shared mapping is the advice harmless. It would zero a private one.
    if (wanted < end && access == "r--s") {
      start_ = reinterpret_cast<void*>(start);
      bytes_ = end - start;
    }
    maps.ignore(std::numeric_limits<std::streamsize>::max(), '\n');
  }
}

void FilePages::release() const {
  if (bytes_ > 0) madvise(start_, bytes_, MADV_DONTNEED);  // Locked pages refuse, and stay.
}

}  // namespace subtile::ggml
