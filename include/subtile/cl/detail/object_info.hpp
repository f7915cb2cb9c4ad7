// The result type of each query about a context or something made in one.
#pragma once

#include "subtile/cl/detail/param_traits.hpp"

SUBTILE_CL_BEGIN_NAMESPACE
namespace detail {

SUBTILE_CL_INFO(cl_context_info, CL_CONTEXT_REFERENCE_COUNT, cl_uint);
#ifdef CL_CONTEXT_NUM_DEVICES
SUBTILE_CL_INFO(cl_context_info, CL_CONTEXT_NUM_DEVICES, cl_uint);
#endif
SUBTILE_CL_INFO(cl_context_info, CL_CONTEXT_DEVICES, VECTOR_CLASS<Device>);
SUBTILE_CL_INFO(cl_context_info, CL_CONTEXT_PROPERTIES, VECTOR_CLASS<cl_context_properties>);

SUBTILE_CL_INFO(cl_command_queue_info, CL_QUEUE_REFERENCE_COUNT, cl_uint);
SUBTILE_CL_INFO(cl_command_queue_info, CL_QUEUE_CONTEXT, Context);
SUBTILE_CL_INFO(cl_command_queue_info, CL_QUEUE_DEVICE, Device);
SUBTILE_CL_INFO(cl_command_queue_info, CL_QUEUE_PROPERTIES, cl_command_queue_properties);

SUBTILE_CL_INFO(cl_event_info, CL_EVENT_REFERENCE_COUNT, cl_uint);
SUBTILE_CL_INFO(cl_event_info, CL_EVENT_COMMAND_QUEUE, CommandQueue);
SUBTILE_CL_INFO(cl_event_info, CL_EVENT_COMMAND_TYPE, cl_command_type);
SUBTILE_CL_INFO(cl_event_info, CL_EVENT_COMMAND_EXECUTION_STATUS, cl_int);
#ifdef CL_EVENT_CONTEXT
SUBTILE_CL_INFO(cl_event_info, CL_EVENT_CONTEXT, Context);
#endif

SUBTILE_CL_INFO(cl_profiling_info, CL_PROFILING_COMMAND_QUEUED, cl_ulong);
SUBTILE_CL_INFO(cl_profiling_info, CL_PROFILING_COMMAND_SUBMIT, cl_ulong);
SUBTILE_CL_INFO(cl_profiling_info, CL_PROFILING_COMMAND_START, cl_ulong);
SUBTILE_CL_INFO(cl_profiling_info, CL_PROFILING_COMMAND_END, cl_ulong);

SUBTILE_CL_INFO(cl_mem_info, CL_MEM_REFERENCE_COUNT, cl_uint);
SUBTILE_CL_INFO(cl_mem_info, CL_MEM_MAP_COUNT, cl_uint);
SUBTILE_CL_INFO(cl_mem_info, CL_MEM_CONTEXT, Context);
SUBTILE_CL_INFO(cl_mem_info, CL_MEM_TYPE, cl_mem_object_type);
SUBTILE_CL_INFO(cl_mem_info, CL_MEM_FLAGS, cl_mem_flags);
SUBTILE_CL_INFO(cl_mem_info, CL_MEM_SIZE, std::size_t);
SUBTILE_CL_INFO(cl_mem_info, CL_MEM_HOST_PTR, void*);
#ifdef CL_VERSION_1_1
SUBTILE_CL_INFO(cl_mem_info, CL_MEM_ASSOCIATED_MEMOBJECT, Memory);
SUBTILE_CL_INFO(cl_mem_info, CL_MEM_OFFSET, std::size_t);
#endif

SUBTILE_CL_INFO(cl_image_info, CL_IMAGE_FORMAT, cl_image_format);
SUBTILE_CL_INFO(cl_image_info, CL_IMAGE_ELEMENT_SIZE, std::size_t);
SUBTILE_CL_INFO(cl_image_info, CL_IMAGE_ROW_PITCH, std::size_t);
SUBTILE_CL_INFO(cl_image_info, CL_IMAGE_SLICE_PITCH, std::size_t);
SUBTILE_CL_INFO(cl_image_info, CL_IMAGE_WIDTH, std::size_t);
SUBTILE_CL_INFO(cl_image_info, CL_IMAGE_HEIGHT, std::size_t);
SUBTILE_CL_INFO(cl_image_info, CL_IMAGE_DEPTH, std::size_t);
#ifdef CL_VERSION_1_2
SUBTILE_CL_INFO(cl_image_info, CL_IMAGE_ARRAY_SIZE, std::size_t);
SUBTILE_CL_INFO(cl_image_info, CL_IMAGE_BUFFER, Buffer);
SUBTILE_CL_INFO(cl_image_info, CL_IMAGE_NUM_MIP_LEVELS, cl_uint);
SUBTILE_CL_INFO(cl_image_info, CL_IMAGE_NUM_SAMPLES, cl_uint);
#endif

SUBTILE_CL_INFO(cl_sampler_info, CL_SAMPLER_REFERENCE_COUNT, cl_uint);
SUBTILE_CL_INFO(cl_sampler_info, CL_SAMPLER_CONTEXT, Context);
SUBTILE_CL_INFO(cl_sampler_info, CL_SAMPLER_NORMALIZED_COORDS, cl_bool);
SUBTILE_CL_INFO(cl_sampler_info, CL_SAMPLER_ADDRESSING_MODE, cl_addressing_mode);
SUBTILE_CL_INFO(cl_sampler_info, CL_SAMPLER_FILTER_MODE, cl_filter_mode);

SUBTILE_CL_INFO(cl_program_info, CL_PROGRAM_REFERENCE_COUNT, cl_uint);
SUBTILE_CL_INFO(cl_program_info, CL_PROGRAM_NUM_DEVICES, cl_uint);
SUBTILE_CL_INFO(cl_program_info, CL_PROGRAM_CONTEXT, Context);
SUBTILE_CL_INFO(cl_program_info, CL_PROGRAM_DEVICES, VECTOR_CLASS<Device>);
SUBTILE_CL_INFO(cl_program_info, CL_PROGRAM_SOURCE, STRING_CLASS);
SUBTILE_CL_INFO(cl_program_info, CL_PROGRAM_BINARY_SIZES, VECTOR_CLASS<std::size_t>);
SUBTILE_CL_INFO(cl_program_info, CL_PROGRAM_BINARIES, VECTOR_CLASS<char*>);
#ifdef CL_VERSION_1_2
SUBTILE_CL_INFO(cl_program_info, CL_PROGRAM_NUM_KERNELS, std::size_t);
SUBTILE_CL_INFO(cl_program_info, CL_PROGRAM_KERNEL_NAMES, STRING_CLASS);
#endif

SUBTILE_CL_INFO(cl_program_build_info, CL_PROGRAM_BUILD_STATUS, cl_build_status);
SUBTILE_CL_INFO(cl_program_build_info, CL_PROGRAM_BUILD_OPTIONS, STRING_CLASS);
SUBTILE_CL_INFO(cl_program_build_info, CL_PROGRAM_BUILD_LOG, STRING_CLASS);
#ifdef CL_PROGRAM_BINARY_TYPE
SUBTILE_CL_INFO(cl_program_build_info, CL_PROGRAM_BINARY_TYPE, cl_program_binary_type);
#endif

SUBTILE_CL_INFO(cl_kernel_info, CL_KERNEL_REFERENCE_COUNT, cl_uint);
SUBTILE_CL_INFO(cl_kernel_info, CL_KERNEL_NUM_ARGS, cl_uint);
SUBTILE_CL_INFO(cl_kernel_info, CL_KERNEL_CONTEXT, Context);
SUBTILE_CL_INFO(cl_kernel_info, CL_KERNEL_PROGRAM, Program);
SUBTILE_CL_INFO(cl_kernel_info, CL_KERNEL_FUNCTION_NAME, STRING_CLASS);
#ifdef CL_KERNEL_ATTRIBUTES
SUBTILE_CL_INFO(cl_kernel_info, CL_KERNEL_ATTRIBUTES, STRING_CLASS);
#endif

SUBTILE_CL_INFO(cl_kernel_work_group_info, CL_KERNEL_WORK_GROUP_SIZE, std::size_t);
SUBTILE_CL_INFO(cl_kernel_work_group_info, CL_KERNEL_COMPILE_WORK_GROUP_SIZE, size_t<3>);
SUBTILE_CL_INFO(cl_kernel_work_group_info, CL_KERNEL_LOCAL_MEM_SIZE, cl_ulong);
#ifdef CL_VERSION_1_1
SUBTILE_CL_INFO(cl_kernel_work_group_info, CL_KERNEL_PREFERRED_WORK_GROUP_SIZE_MULTIPLE,
                std::size_t);
SUBTILE_CL_INFO(cl_kernel_work_group_info, CL_KERNEL_PRIVATE_MEM_SIZE, cl_ulong);
#endif
#ifdef CL_KERNEL_GLOBAL_WORK_SIZE
SUBTILE_CL_INFO(cl_kernel_work_group_info, CL_KERNEL_GLOBAL_WORK_SIZE, VECTOR_CLASS<std::size_t>);
#endif

#ifdef CL_VERSION_1_2
SUBTILE_CL_INFO(cl_kernel_arg_info, CL_KERNEL_ARG_NAME, STRING_CLASS);
SUBTILE_CL_INFO(cl_kernel_arg_info, CL_KERNEL_ARG_TYPE_NAME, STRING_CLASS);
SUBTILE_CL_INFO(cl_kernel_arg_info, CL_KERNEL_ARG_ADDRESS_QUALIFIER,
                cl_kernel_arg_address_qualifier);
SUBTILE_CL_INFO(cl_kernel_arg_info, CL_KERNEL_ARG_ACCESS_QUALIFIER, cl_kernel_arg_access_qualifier);
SUBTILE_CL_INFO(cl_kernel_arg_info, CL_KERNEL_ARG_TYPE_QUALIFIER, cl_kernel_arg_type_qualifier);
#endif

}  // namespace detail
SUBTILE_CL_END_NAMESPACE
