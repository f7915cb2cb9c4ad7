// The library links no OpenCL loader, so that it loads where there is none. Instead this file
// defines the C functions that the back end calls. Each forwards to the loader's, and none is
// exported, so a program's own OpenCL calls never land here.

#include "opencl/loader.hpp"

#include <dlfcn.h>
#include <unistd.h>

#define CL_TARGET_OPENCL_VERSION 120
#include <CL/cl.h>

#include <cstddef>
#include <tuple>

#include "base/fail.hpp"

namespace subtile::opencl {
namespace {

void* find_function(const char* name) {
  // What the process already uses comes first: a caller's handles belong to it, and tools such as
  // Oclgrind preload themselves there.
  if (void* function = dlsym(RTLD_DEFAULT, name)) return function;
  static void* const loader = [] {
    void* versioned = dlopen("libOpenCL.so.1", RTLD_NOW | RTLD_LOCAL);
    return versioned != nullptr ? versioned : dlopen("libOpenCL.so", RTLD_NOW | RTLD_LOCAL);
  }();
  return loader != nullptr ? dlsym(loader, name) : nullptr;
}

void* function_or_fail(const char* name) {
  void* function = find_function(name);
  if (function == nullptr) fail("the OpenCL loader has no {}", name);
  return function;
}

template <class Function>
struct Signature;

template <class Returned, class... Parameters>
struct Signature<Returned(Parameters...)> {
  using Result = Returned;
  template <std::size_t Index>
  using Parameter = std::tuple_element_t<Index, std::tuple<Parameters...>>;
};

}  // namespace

// The newest function that the back end calls, so that a loader older than 1.2 counts as none.
bool has_loader() { return find_function("clEnqueueFillBuffer") != nullptr; }

void check_process() {
  static const pid_t kFirst = getpid();
  if (getpid() == kFirst) return;
  fail(
      "OpenCL does not work after `fork` from a process that has listed or used its devices; "
      "start this process anew, as multiprocessing's `spawn` does");
}

}  // namespace subtile::opencl

// FORWARD(name, count) defines a function of `count` parameters, with the types that CL/cl.h gives.
#define SIGNATURE(name) subtile::opencl::Signature<decltype(name)>
#define PARAMETER(name, index) SIGNATURE(name)::Parameter<index> argument_##index
#define ARGUMENT(name, index) argument_##index
#define LIST_1(each, name) each(name, 0)
#define LIST_2(each, name) LIST_1(each, name), each(name, 1)
#define LIST_3(each, name) LIST_2(each, name), each(name, 2)
#define LIST_4(each, name) LIST_3(each, name), each(name, 3)
#define LIST_5(each, name) LIST_4(each, name), each(name, 4)
#define LIST_6(each, name) LIST_5(each, name), each(name, 5)
#define LIST_7(each, name) LIST_6(each, name), each(name, 6)
#define LIST_8(each, name) LIST_7(each, name), each(name, 7)
#define LIST_9(each, name) LIST_8(each, name), each(name, 8)
#define LIST_10(each, name) LIST_9(each, name), each(name, 9)
#define LIST_11(each, name) LIST_10(each, name), each(name, 10)
#define LIST_12(each, name) LIST_11(each, name), each(name, 11)
#define LIST_13(each, name) LIST_12(each, name), each(name, 12)
#define LIST_14(each, name) LIST_13(each, name), each(name, 13)
#define FORWARD(name, count)                                                         \
  __attribute__((visibility("hidden"))) SIGNATURE(name)::Result name(                \
      LIST_##count(PARAMETER, name)) {                                               \
    static auto* const function =                                                    \
        reinterpret_cast<decltype(name)*>(subtile::opencl::function_or_fail(#name)); \
    return function(LIST_##count(ARGUMENT, name));                                   \
  }

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name): the macro numbers them
FORWARD(clBuildProgram, 6)
FORWARD(clCreateBuffer, 5)
FORWARD(clCreateCommandQueue, 4)
FORWARD(clCreateContext, 6)
FORWARD(clCreateKernel, 3)
FORWARD(clCreateProgramWithBinary, 7)
FORWARD(clCreateProgramWithSource, 5)
FORWARD(clCreateSubBuffer, 5)
FORWARD(clEnqueueCopyBuffer, 9)
FORWARD(clEnqueueCopyBufferRect, 13)
FORWARD(clEnqueueFillBuffer, 9)
FORWARD(clEnqueueNDRangeKernel, 9)
FORWARD(clEnqueueReadBuffer, 9)
FORWARD(clEnqueueReadBufferRect, 14)
FORWARD(clEnqueueWriteBuffer, 9)
FORWARD(clEnqueueWriteBufferRect, 14)
FORWARD(clFinish, 1)
FORWARD(clGetCommandQueueInfo, 5)
FORWARD(clGetContextInfo, 5)
FORWARD(clGetDeviceIDs, 5)
FORWARD(clGetDeviceInfo, 5)
FORWARD(clGetKernelWorkGroupInfo, 6)
FORWARD(clGetMemObjectInfo, 5)
FORWARD(clGetPlatformIDs, 3)
FORWARD(clGetPlatformInfo, 5)
FORWARD(clGetProgramBuildInfo, 6)
FORWARD(clGetProgramInfo, 5)
FORWARD(clReleaseCommandQueue, 1)
FORWARD(clReleaseContext, 1)
FORWARD(clReleaseDevice, 1)
FORWARD(clReleaseEvent, 1)
FORWARD(clReleaseKernel, 1)
FORWARD(clReleaseMemObject, 1)
FORWARD(clReleaseProgram, 1)
FORWARD(clRetainCommandQueue, 1)
FORWARD(clRetainContext, 1)
FORWARD(clRetainDevice, 1)
FORWARD(clRetainKernel, 1)
FORWARD(clRetainMemObject, 1)
FORWARD(clRetainProgram, 1)
FORWARD(clSetKernelArg, 4)
// NOLINTEND(readability-inconsistent-declaration-parameter-name)
