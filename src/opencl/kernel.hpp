#pragma once

#include <mutex>
#include <string>
#include <string_view>
#include <utility>

#include <subtile/cl.hpp>

#include "base/fail.hpp"
#include "runtime/out_of_memory.hpp"

namespace subtile::opencl {

/// What a kernel's arguments may take together. A full profile allows it; an embedded one need not.
inline constexpr std::size_t kArgumentBytes = 1024;

/// Turns a status into an `Error`. `action` completes "OpenCL could not".
inline void check(cl_int status, std::string_view action) {
  if (status == CL_SUCCESS) return;
  const std::string message = fmt::format("OpenCL could not {}: {}", action, cl::errorName(status));
  if (status == CL_MEM_OBJECT_ALLOCATION_FAILURE || status == CL_OUT_OF_HOST_MEMORY)
    throw OutOfMemory(message);
  throw Error(message);
}

/// A built kernel that any thread may launch.
class Kernel {
 public:
  Kernel(cl::Kernel kernel, int most_items) : kernel_(std::move(kernel)), most_items_(most_items) {}

  /// The largest work-group, which the kernel's registers may keep below the device's.
  int most_items() const { return most_items_; }

  template <class... Arguments>
  void launch(const cl::CommandQueue& queue, const cl::NDRange& global, const cl::NDRange& local,
              const Arguments&... arguments) {
    // Arguments are state of the kernel object until the launch has copied them.
    const std::scoped_lock lock(mutex_);
    cl_uint index = 0;
    (check(kernel_.setArg(index++, arguments), "set a kernel's argument"), ...);
    check(queue.enqueueNDRangeKernel(kernel_, cl::NullRange, global, local), "launch a kernel");
  }

 private:
  std::mutex mutex_;
  cl::Kernel kernel_;
  int most_items_;
};

}  // namespace subtile::opencl
