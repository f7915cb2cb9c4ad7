#include "runtime/mapped_file.hpp"

#include <pthread.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <cerrno>
#include <chrono>
#include <csignal>
#include <cstdlib>
#include <ctime>
#include <exception>
#include <mutex>
#include <system_error>
#include <thread>

#include <subtile/model.hpp>

#include "base/fail.hpp"
#include "runtime/tensor.hpp"

namespace subtile {
namespace {

using std::chrono::nanoseconds;

nanoseconds duration_of(const timespec& time) {
  return std::chrono::seconds(time.tv_sec) + nanoseconds(time.tv_nsec);
}

/// The deleter of a mapping's owner, through which any region of it finds its file.
struct MappedFile {
  void operator()(void* base) const { munmap(base, opened.st_size); }

  /// By path, since a descriptor for each of a model's files could pass the process's limit. A file
  /// that has been removed or replaced under that name lives on unchanged in the mapping.
  bool has_changed() {
    if (std::atomic_ref(has_lost_pages)) return true;
    struct stat now{};
    if (stat(path.c_str(), &now) != 0) return false;
    if (now.st_dev != opened.st_dev || now.st_ino != opened.st_ino) return false;
    return now.st_size != opened.st_size || duration_of(now.st_mtim) != duration_of(opened.st_mtim);
  }

  std::string path;
  struct stat opened;
  bool has_lost_pages = false;
};

MappedFile* file_of(const Region& region) { return std::get_deleter<MappedFile>(region.owner); }

std::span<const Region> regions_of(const Tensor& tensor) {
  const TensorState& state = tensor.state();
  if (state.placement) return {&state.placement->storage, 1};
  return state.parts;
}

/// File times advance only with the kernel's tick, so a write within the tick of the last one would
/// leave no trace.
void wait_for_next_tick(const timespec& modified) {
  constexpr std::chrono::milliseconds kLongestTick{10};
  for (timespec now{}; clock_gettime(CLOCK_REALTIME_COARSE, &now) == 0;) {
    const nanoseconds ahead = duration_of(modified) - duration_of(now);
    if (ahead < nanoseconds(0) || ahead > kLongestTick) return;
    std::this_thread::sleep_for(std::chrono::microseconds(500));
  }
}

}  // namespace

/// The guards that exist, as a list through their own storage, and the handler that reads it. The
/// handler may take the mutex, because no thread touches a mapped page while it holds that.
struct ActiveGuards {
  static void add(FileGuard& guard) {
    [[maybe_unused]] static const bool kIsInstalled = install();
    const std::scoped_lock lock(mutex);
    guard.next_ = std::exchange(first, &guard);
  }

  static void remove(const FileGuard& guard) {
    const std::scoped_lock lock(mutex);
    FileGuard** link = &first;
    while (*link != nullptr && *link != &guard) link = &(*link)->next_;
    if (*link != nullptr) *link = guard.next_;
  }

 private:
  static bool install() {
    pthread_atfork([] { mutex.lock(); }, [] { mutex.unlock(); },
                   [] {
                     first = nullptr;  // Their threads do not exist in the child.
                     mutex.unlock();
                   });
    struct sigaction action{};
    action.sa_sigaction = on_bus_error;
    action.sa_flags = SA_SIGINFO | SA_ONSTACK;
    return sigaction(SIGBUS, &action, &previous) == 0;
  }

  /// Puts zeros from the address's page to the end of its mapping, if a guard covers that.
  static bool replace_lost_pages(const std::byte* address) {
    const std::scoped_lock lock(mutex);
    for (const FileGuard* guard = first; guard != nullptr; guard = guard->next_) {
      for (const Region& region : guard->regions_) {
        MappedFile* const file = file_of(region);
        auto* const base = static_cast<std::byte*>(region.owner.get());
        if (file == nullptr || address < base || address >= base + file->opened.st_size) continue;
        std::atomic_ref(file->has_lost_pages) = true;
        const std::int64_t start = (address - base) / getpagesize() * getpagesize();
        return mmap(base + start, file->opened.st_size - start, PROT_READ,
                    MAP_FIXED | MAP_PRIVATE | MAP_ANONYMOUS, -1, 0) != MAP_FAILED;
      }
    }
    return false;
  }

  static void on_bus_error(int number, siginfo_t* info, void* /*context*/) {
    const bool is_fault = info->si_code > 0;
    if (is_fault && replace_lost_pages(static_cast<const std::byte*>(info->si_addr))) return;
    // It is the program's own. A fault repeats by itself, now under the program's handler.
    sigaction(number, &previous, nullptr);
    if (!is_fault) raise(number);
  }

  static inline std::mutex mutex;
  static inline FileGuard* first = nullptr;
  static inline struct sigaction previous{};
};

Region map_open_file(int descriptor, const struct stat& status, const std::string& path) {
  // The working folder and any link on the way may change while the file is open.
  const std::unique_ptr<char, void (*)(void*)> resolved(realpath(path.c_str(), nullptr), std::free);
  MappedFile file{resolved ? resolved.get() : path, status};
  wait_for_next_tick(status.st_mtim);
  void* const base =
      mmap(nullptr, status.st_size, PROT_READ, MAP_PRIVATE | MAP_NORESERVE, descriptor, 0);
  if (base == MAP_FAILED) {
    fail("cannot map its {} bytes: {}", status.st_size, std::generic_category().message(errno));
  }
  return {.owner = {base, std::move(file)}, .base = base, .bytes = status.st_size};
}

void release_pages(const Region& file) {
  if (const MappedFile* mapped = file_of(file)) {
    madvise(file.owner.get(), mapped->opened.st_size, MADV_DONTNEED);
  }
}

void tolerate_writes(const Region& file) {
  if (const MappedFile* mapped = file_of(file)) {
    mprotect(file.owner.get(), mapped->opened.st_size, PROT_READ | PROT_WRITE);
  }
}

void FileGuard::check(std::span<const Region> regions) {
  const MappedFile* previous = nullptr;
  for (const Region& region : regions) {
    MappedFile* const file = file_of(region);
    if (file == nullptr || std::exchange(previous, file) == file || !file->has_changed()) continue;
    fail("{} has changed since it was opened; load it again", printable(file->path));
  }
}

FileGuard::FileGuard(std::span<const Region> regions) {
  if (std::ranges::none_of(regions, file_of)) return;
  check(regions);
  regions_ = regions;
  exceptions_at_start_ = std::uncaught_exceptions();
  ActiveGuards::add(*this);
}

FileGuard::FileGuard(const Tensor& tensor) : FileGuard(regions_of(tensor)) {}

FileGuard::FileGuard(const std::optional<Tensor>& tensor)
    : FileGuard(tensor ? regions_of(*tensor) : std::span<const Region>()) {}

FileGuard::~FileGuard() noexcept(false) {
  if (regions_.empty()) return;
  ActiveGuards::remove(*this);
  if (std::uncaught_exceptions() == exceptions_at_start_) check(regions_);
}

}  // namespace subtile
