// What the C interface offers for each kind of handle.
#pragma once

#include <cstddef>

#include "subtile/cl/detail/driver.hpp"
#include "subtile/cl/detail/param_traits.hpp"

SUBTILE_CL_BEGIN_NAMESPACE
namespace detail {

using cl_detail::Outcome;

/// `retain` and `release`.
template <typename Handle>
struct Counter;

/// `Family`, the `clGet...Info` function as `query`, and its name as `call`.
template <typename Handle>
struct Describer;

#define SUBTILE_CL_COUNTER(Handle, Kind)                                                          \
  template <>                                                                                     \
  struct Counter<Handle> {                                                                        \
    static Outcome retain(Handle handle) { return {::clRetain##Kind(handle), "clRetain" #Kind}; } \
    static Outcome release(Handle handle) {                                                       \
      return {::clRelease##Kind(handle), "clRelease" #Kind};                                      \
    }                                                                                             \
  }

#define SUBTILE_CL_DESCRIBER(Handle, Kind, Tag)                                                    \
  template <>                                                                                      \
  struct Describer<Handle> {                                                                       \
    using Family = Tag;                                                                            \
    static const char* call() { return "clGet" #Kind "Info"; }                                     \
    static cl_int query(Handle handle, cl_uint name, std::size_t in, void* to, std::size_t* out) { \
      return ::clGet##Kind##Info(handle, name, in, to, out);                                       \
    }                                                                                              \
  }

struct NoCounter {
  static Outcome retain(const void* /*handle*/) { return {CL_SUCCESS, ""}; }
  static Outcome release(const void* /*handle*/) { return {CL_SUCCESS, ""}; }
};

template <>
struct Counter<cl_platform_id> : NoCounter {};
#ifdef CL_VERSION_1_2
SUBTILE_CL_COUNTER(cl_device_id, Device);
#else
template <>
struct Counter<cl_device_id> : NoCounter {};
#endif
SUBTILE_CL_COUNTER(cl_context, Context);
SUBTILE_CL_COUNTER(cl_command_queue, CommandQueue);
SUBTILE_CL_COUNTER(cl_event, Event);
SUBTILE_CL_COUNTER(cl_mem, MemObject);
SUBTILE_CL_COUNTER(cl_sampler, Sampler);
SUBTILE_CL_COUNTER(cl_program, Program);
SUBTILE_CL_COUNTER(cl_kernel, Kernel);

SUBTILE_CL_DESCRIBER(cl_platform_id, Platform, cl_platform_info);
SUBTILE_CL_DESCRIBER(cl_device_id, Device, cl_device_info);
SUBTILE_CL_DESCRIBER(cl_context, Context, cl_context_info);
SUBTILE_CL_DESCRIBER(cl_command_queue, CommandQueue, cl_command_queue_info);
SUBTILE_CL_DESCRIBER(cl_event, Event, cl_event_info);
SUBTILE_CL_DESCRIBER(cl_mem, MemObject, cl_mem_info);
SUBTILE_CL_DESCRIBER(cl_sampler, Sampler, cl_sampler_info);
SUBTILE_CL_DESCRIBER(cl_program, Program, cl_program_info);
SUBTILE_CL_DESCRIBER(cl_kernel, Kernel, cl_kernel_info);

#undef SUBTILE_CL_COUNTER
#undef SUBTILE_CL_DESCRIBER

/// Says whether a handle has a reference count. Empty, so that a wrapper is the size of its handle.
template <typename Handle>
class Counting {
 protected:
  Counting() = default;
  explicit Counting(Handle /*handle*/) {}
  bool is_counted(Handle handle) const { return handle != nullptr; }
};

#ifdef CL_VERSION_1_2
/// Devices have counts only from OpenCL 1.2 on. The driver is asked once, and copies inherit the
/// answer. It is kept with the handle that it is about, because `device() = other` goes unseen.
template <>
class Counting<cl_device_id> {
 protected:
  Counting() = default;
  explicit Counting(cl_device_id device) : asked_about_(device), answer_(ask(device)) {}
  bool is_counted(cl_device_id device) const {
    return device == asked_about_ ? answer_ : ask(device);
  }

 private:
  static bool ask(cl_device_id device) {
    cl_platform_id platform = device ? cl_detail::platform_of(device) : nullptr;
    return platform != nullptr && !cl_detail::predates_1_2(platform);
  }

  cl_device_id asked_about_ = nullptr;
  bool answer_ = false;
};
#endif

}  // namespace detail
SUBTILE_CL_END_NAMESPACE
