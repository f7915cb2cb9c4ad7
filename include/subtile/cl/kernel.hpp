#pragma once

#include <cstddef>

#include "subtile/cl/program.hpp"

SUBTILE_CL_BEGIN_NAMESPACE

class KernelFunctor;

/// One function of a built program, with its arguments. Copies share those arguments.
class Kernel : public detail::Wrapper<cl_kernel> {
 public:
  SUBTILE_CL_CONSTRUCTORS(Kernel, Wrapper)

  /// The kernel of that name. The program must have been built.
  SUBTILE_CL_TAG Kernel(const Program& program, const char* name, cl_int* err = nullptr)
      : Wrapper(detail::create(SUBTILE_CL_CALL(clCreateKernel), err, program(), name)) {}

  /// Passes a wrapper as its handle, and anything else as its bytes.
  template <typename T>
  SUBTILE_CL_TAG cl_int setArg(cl_uint index, const T& value) {
    const auto& raw = detail::Unwrap<T>::raw(value);
    // NOLINTNEXTLINE(bugprone-sizeof-expression): a handle is passed by its address
    return setArg(index, sizeof(raw), static_cast<const void*>(&raw));
  }

  /// Reserves local memory.
  SUBTILE_CL_TAG cl_int setArg(cl_uint index, const LocalSpaceArg& local) {
    return setArg(index, local.size_, nullptr);
  }

  /// `clSetKernelArg` as it is.
  SUBTILE_CL_TAG cl_int setArg(cl_uint index, std::size_t bytes, const void* value) {
    return detail::run(SUBTILE_CL_CALL(clSetKernelArg), object_, index, bytes, value);
  }

  /// `clGetKernelWorkGroupInfo`, into `*result`.
  template <typename T>
  SUBTILE_CL_TAG cl_int getWorkGroupInfo(const Device& device, cl_kernel_work_group_info name,
                                         T* result) const {
    return detail::query_into(result, SUBTILE_CL_CALL(clGetKernelWorkGroupInfo), object_, device(),
                              name);
  }

  /// The same, returned in the type that goes with `kName`.
  template <cl_int kName>
  SUBTILE_CL_TAG detail::Info<detail::cl_kernel_work_group_info, kName> getWorkGroupInfo(
      const Device& device, cl_int* err = nullptr) const {
    return detail::query<detail::cl_kernel_work_group_info, kName>(
        err, SUBTILE_CL_CALL(clGetKernelWorkGroupInfo), object_, device());
  }

#ifdef CL_VERSION_1_2
  /// `clGetKernelArgInfo`, into `*result`.
  template <typename T>
  SUBTILE_CL_TAG cl_int getArgInfo(cl_uint index, cl_kernel_arg_info name, T* result) const {
    return detail::query_into(result, SUBTILE_CL_CALL(clGetKernelArgInfo), object_, index, name);
  }

  /// The same, returned in the type that goes with `kName`.
  template <cl_int kName>
  SUBTILE_CL_TAG detail::Info<detail::cl_kernel_arg_info, kName> getArgInfo(
      cl_uint index, cl_int* err = nullptr) const {
    return detail::query<detail::cl_kernel_arg_info, kName>(
        err, SUBTILE_CL_CALL(clGetKernelArgInfo), object_, index);
  }
#endif

  /// This kernel as a function, with its queue and ranges fixed. Defined in kernel_functor.hpp.
  inline KernelFunctor bind(const CommandQueue& queue, const NDRange& offset, const NDRange& global,
                            const NDRange& local) const;
  inline KernelFunctor bind(const CommandQueue& queue, const NDRange& global,
                            const NDRange& local) const;
};

inline cl_int Program::createKernels(VECTOR_CLASS<Kernel>* kernels) const {
  return detail::list(kernels, SUBTILE_CL_CALL(clCreateKernelsInProgram), object_);
}

SUBTILE_CL_END_NAMESPACE
