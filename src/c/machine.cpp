// The C interface: errors, devices, formats and threads.

#include <array>
#include <cstdio>
#include <mutex>
#include <new>
#include <set>
#include <stdexcept>

#include <subtile/opencl.hpp>
#include <subtile/threads.hpp>
#include <subtile/version.hpp>

#include "c/boundary.hpp"
#include "runtime/out_of_memory.hpp"

namespace subtile::c {
namespace {

/// No string, so that a failure to allocate can be reported too.
thread_local std::array<char, 4096> last_error{};

subtile_status record(subtile_status status, const char* message) {
  std::snprintf(last_error.data(), last_error.size(), "%s", message);
  return status;
}

/// The one copy of a value that lasts until the process ends.
template <class Value>
const Value& keep(Value value) {
  static auto& mutex = *new std::mutex;
  static auto& kept = *new std::set<Value>;
  const std::scoped_lock lock(mutex);
  return *kept.insert(std::move(value)).first;
}

class CallbackExecutor final : public Executor {
 public:
  CallbackExecutor(subtile_run callback, void* pool, int count)
      : callback_(callback), pool_(pool), threads_(count) {}

  int threads() const override { return threads_; }
  void run(int count, Work work, void* context) override { callback_(pool_, count, work, context); }

  bool operator<(const CallbackExecutor& other) const { return key() < other.key(); }

 private:
  std::array<std::intptr_t, 3> key() const {
    return {reinterpret_cast<std::intptr_t>(callback_), reinterpret_cast<std::intptr_t>(pool_),
            threads_};
  }

  subtile_run callback_;
  void* pool_;
  int threads_;
};

}  // namespace

subtile_status record_failure() noexcept {
  try {
    rethrow_as_error();
  } catch (const OutOfMemory& error) {
    return record(SUBTILE_OUT_OF_MEMORY, error.what());
  } catch (const Error& error) {
    return record(SUBTILE_ERROR, error.what());
  } catch (const std::exception& error) {
    return record(SUBTILE_INTERNAL_ERROR, error.what());
  } catch (...) {
    return record(SUBTILE_INTERNAL_ERROR, "an exception of an unknown type was thrown");
  }
}

const char* intern(std::string_view text) { return keep(std::string(text)).c_str(); }

Device device_named(const char* name) { return name != nullptr ? Device(name) : Device(); }

}  // namespace subtile::c

using namespace subtile;
using namespace subtile::c;

const char* subtile_last_error() { return last_error.data(); }

// It views a literal, which ends in a zero.
const char* subtile_version() { return version().data(); }  // NOLINT(*-stringview-data-usage)

subtile_status subtile_device_at(int64_t index, const char** device) {
  return produce(device, [&] { return name_at(devices(), index, &Device::name); });
}

subtile_status subtile_device_description(const char* device, const char** text) {
  return produce(text, [&] { return intern(device_named(device).description()); });
}

subtile_status subtile_opencl_device(void* context, void* id, const char** device) {
  return produce(device, [&] {
    return intern(opencl_device(static_cast<_cl_context*>(required(context, "the context")),
                                static_cast<_cl_device_id*>(required(id, "the device's id")))
                      .name());
  });
}

subtile_status subtile_synchronize(const char* device, void* stream) {
  return guarded([&] { synchronize(device_named(device), {stream}); });
}

subtile_status subtile_format_at(int64_t index, const char** format) {
  return produce(format, [&] { return name_at(formats(), index, &Format::name); });
}

subtile_status subtile_format_block_size(const char* format, int64_t* size) {
  return produce(size, [&] { return format_named(format).block_size(); });
}

subtile_status subtile_set_threads(int32_t count) {
  return guarded([&] { set_threads(count); });
}

subtile_status subtile_threads(int32_t* count) { return produce(count, threads); }

subtile_status subtile_set_executor(subtile_run run, void* pool, int32_t threads) {
  return guarded([&] {
    if (run == nullptr) return set_executor(nullptr);
    if (threads < 1) fail("the executor has {} threads, but needs at least one", threads);
    // It is kept for good, since another thread's call may still use it after it is replaced.
    set_executor(&const_cast<CallbackExecutor&>(keep(CallbackExecutor(run, pool, threads))));
  });
}
