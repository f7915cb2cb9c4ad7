#pragma once

#include <type_traits>
#include <utility>

#include "subtile/cl/enqueue_args.hpp"

SUBTILE_CL_BEGIN_NAMESPACE

/// A kernel as a function of an EnqueueArgs and any number of `Parameters`, which may be
/// references.
template <typename... Parameters>
class make_kernel {
 public:
  using result_type = Event;
  using type_ = Event(const EnqueueArgs&, Parameters...);

  /// From the kernel of that name in a built program.
  SUBTILE_CL_TAG make_kernel(const Program& program, const STRING_CLASS& name,
                             cl_int* err = nullptr) {
    cl_int* const status = err ? err : &error_;
    kernel_ = Kernel(program, name.c_str(), status);
    error_ = *status;
  }

  /// Shares the kernel, and with it the arguments that a call sets.
  make_kernel(Kernel kernel) : kernel_(std::move(kernel)) {}

  /// Sets the arguments and launches. Without exceptions, the first failure stops the launch and
  /// gives a null event. Arguments go by reference, since copying a wrapper costs two driver calls.
  SUBTILE_CL_TAG Event
  operator()(const EnqueueArgs& launch,
             const typename std::remove_reference<Parameters>::type&... arguments) {
    Event event;
    error_ = set_arguments(0, arguments...);
    if (error_ == CL_SUCCESS) {
      error_ = launch.queue_.enqueueNDRangeKernel(kernel_, launch.offset_, launch.global_,
                                                  launch.local_, &launch.events_, &event);
    }
    return event;
  }

  /// Without exceptions, the status of the latest call, or of the constructor before any.
  cl_int getError() const { return error_; }

 private:
  static cl_int set_arguments(cl_uint /*index*/) { return CL_SUCCESS; }

  template <typename First, typename... Rest>
  SUBTILE_CL_TAG cl_int set_arguments(cl_uint index, const First& first, const Rest&... rest) {
    const cl_int status = kernel_.setArg(index, first);
    return status == CL_SUCCESS ? set_arguments(index + 1, rest...) : status;
  }

  Kernel kernel_;
  cl_int error_ = CL_SUCCESS;
};

SUBTILE_CL_END_NAMESPACE
