#include "cpu/memory.hpp"

#include <sys/mman.h>

#include <algorithm>
#include <cstdlib>
#include <cstring>

#include "base/arithmetic.hpp"
#include "base/fail.hpp"
#include "runtime/out_of_memory.hpp"
#include "runtime/threads/thread_pool.hpp"

namespace subtile::cpu {
namespace {

constexpr std::int64_t kHugePage = 2 << 20;
/// What `prepare` asks of a caller's storage, so that an `empty` tensor will do.
constexpr std::int64_t kAlignment = 256;

}  // namespace

Region allocate_memory(std::int64_t bytes) {
  const bool is_huge = bytes >= kHugePage;
  void* memory = nullptr;
  if (posix_memalign(&memory, is_huge ? kHugePage : kAlignment, std::max<std::int64_t>(bytes, 1))) {
    throw OutOfMemory(fmt::format("cannot allocate {} bytes on the cpu", bytes));
  }
#ifdef MADV_HUGEPAGE
  // A stream of weights misses the TLB on every small page. This is advice, so it may fail.
  if (is_huge) madvise(memory, bytes / kHugePage * kHugePage, MADV_HUGEPAGE);
#endif
  return {.owner = {memory, std::free}, .base = memory, .bytes = bytes};
}

void copy_memory(void* target, const void* source, std::int64_t bytes) {
  parallel_for(divide_up(bytes, kHugePage), threads(), [&](std::int64_t page, int) {
    const std::int64_t start = page * kHugePage;
    std::memcpy(static_cast<std::byte*>(target) + start,
                static_cast<const std::byte*>(source) + start, std::min(kHugePage, bytes - start));
  });
}

}  // namespace subtile::cpu
