#pragma once

#include "subtile/cl/containers.hpp"
#include "subtile/cl/sizes.hpp"

SUBTILE_CL_BEGIN_NAMESPACE

class Buffer;
class CommandQueue;
class Context;
class Device;
class Kernel;
class Memory;
class Program;

namespace detail {

// One tag for each family of queries. In this namespace they hide the C typedefs of the same names.
struct cl_command_queue_info;
struct cl_context_info;
struct cl_device_info;
struct cl_event_info;
struct cl_image_info;
struct cl_kernel_arg_info;
struct cl_kernel_info;
struct cl_kernel_work_group_info;
struct cl_mem_info;
struct cl_platform_info;
struct cl_profiling_info;
struct cl_program_build_info;
struct cl_program_info;
struct cl_sampler_info;

/// `param_type` is the result of query `kName`, and is missing if `Family` has no such query.
template <typename Family, cl_int kName>
struct param_traits {};

template <typename Family, cl_int kName>
using Info = typename param_traits<Family, kName>::param_type;

#define SUBTILE_CL_INFO(Family, name, ...) \
  template <>                              \
  struct param_traits<Family, (name)> {    \
    enum { value = (name) };               \
    using param_type = __VA_ARGS__;        \
  }

}  // namespace detail
SUBTILE_CL_END_NAMESPACE
