#pragma once

#include <cstddef>
#include <cstdint>
#include <utility>

#include "subtile/cl/command_queue.hpp"

SUBTILE_CL_BEGIN_NAMESPACE

/// A kernel as a function, with its queue and ranges fixed: the OpenCL 1.1 way to launch.
class KernelFunctor {
  using Events = VECTOR_CLASS<Event>;

 public:
  KernelFunctor() = default;
  KernelFunctor(Kernel kernel, CommandQueue queue, const NDRange& offset, const NDRange& global,
                const NDRange& local)
      : kernel_(std::move(kernel)),
        queue_(std::move(queue)),
        offset_(offset),
        global_(global),
        local_(local) {}

  /// Takes the kernel's arguments, then optionally a pointer to the events to wait for. Without
  /// exceptions, the first failure stops the launch and gives a null event.
  template <typename... Arguments>
  SUBTILE_CL_TAG Event operator()(const Arguments&... arguments) {
    Event event;
    error_ = launch(&event, 0, arguments...);
    return event;
  }

  /// Without exceptions, the status of the latest call.
  cl_int getError() const { return error_; }

 private:
  template <typename First, typename... Rest>
  SUBTILE_CL_TAG cl_int launch(Event* event, cl_uint index, const First& first,
                               const Rest&... rest) {
    const cl_int status = kernel_.setArg(index, first);
    return status == CL_SUCCESS ? launch(event, index + 1, rest...) : status;
  }

  SUBTILE_CL_TAG cl_int launch(Event* event, cl_uint /*index*/, const Events* events = nullptr) {
    return queue_.enqueueNDRangeKernel(kernel_, offset_, global_, local_, events, event);
  }
  SUBTILE_CL_TAG cl_int launch(Event* event, cl_uint index, Events* events) {
    return launch(event, index, static_cast<const Events*>(events));
  }

  // A last nullptr or NULL (which arrives as an integer) is an argument if the kernel has a
  // parameter left for it, and otherwise an empty wait list.
  SUBTILE_CL_TAG cl_int launch(Event* event, cl_uint index, std::nullptr_t) {
    return launch(event, index, std::intptr_t{0});
  }
  SUBTILE_CL_TAG cl_int launch(Event* event, cl_uint index, std::intptr_t last) {
    if (last == 0 && index == kernel_.getInfo<CL_KERNEL_NUM_ARGS>()) return launch(event, index);
    return launch<std::intptr_t>(event, index, last);
  }

  Kernel kernel_;
  CommandQueue queue_;
  NDRange offset_;
  NDRange global_;
  NDRange local_;
  cl_int error_ = CL_SUCCESS;
};

inline KernelFunctor Kernel::bind(const CommandQueue& queue, const NDRange& offset,
                                  const NDRange& global, const NDRange& local) const {
  return {*this, queue, offset, global, local};
}

inline KernelFunctor Kernel::bind(const CommandQueue& queue, const NDRange& global,
                                  const NDRange& local) const {
  return {*this, queue, NullRange, global, local};
}

SUBTILE_CL_END_NAMESPACE
