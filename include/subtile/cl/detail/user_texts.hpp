// For __CL_USER_OVERRIDE_ERROR_STRINGS. The macros' names, odd spellings too, are cl.hpp's.
#pragma once

#include <cstring>

#include "subtile/cl/detail/config.hpp"

SUBTILE_CL_BEGIN_NAMESPACE
namespace detail {

/// The text that the program defined for failures of `call`, or `call` if it defined none.
inline const char* user_text(const char* call) {
  const auto is = [call](const char* name) { return std::strcmp(call, name) == 0; };
  static_cast<void>(is);  // The program may define no text at all.
#ifdef __GET_PLATFORM_IDS_ERR
  if (is("clGetPlatformIDs")) return __GET_PLATFORM_IDS_ERR;
#endif
#ifdef __GET_PLATFORM_INFO_ERR
  if (is("clGetPlatformInfo")) return __GET_PLATFORM_INFO_ERR;
#endif
#ifdef __GET_DEVICE_IDS_ERR
  if (is("clGetDeviceIDs")) return __GET_DEVICE_IDS_ERR;
  if (is("clGetDeviceIDsFromD3D10KHR")) return __GET_DEVICE_IDS_ERR;
#endif
#ifdef __GET_DEVICE_INFO_ERR
  if (is("clGetDeviceInfo")) return __GET_DEVICE_INFO_ERR;
#endif
#ifdef __CREATE_SUB_DEVICES
  if (is("clCreateSubDevices")) return __CREATE_SUB_DEVICES;
  if (is("clCreateSubDevicesEXT")) return __CREATE_SUB_DEVICES;
#endif
#ifdef __CREATE_CONTEXT_ERR
  if (is("clCreateContext")) return __CREATE_CONTEXT_ERR;
#endif
#ifdef __CREATE_CONTEXT_FROM_TYPE_ERR
  if (is("clCreateContextFromType")) return __CREATE_CONTEXT_FROM_TYPE_ERR;
#endif
#ifdef __GET_CONTEXT_INFO_ERR
  if (is("clGetContextInfo")) return __GET_CONTEXT_INFO_ERR;
#endif
#ifdef __GET_SUPPORTED_IMAGE_FORMATS_ERR
  if (is("clGetSupportedImageFormats")) return __GET_SUPPORTED_IMAGE_FORMATS_ERR;
#endif
#ifdef __CREATE_USER_EVENT_ERR
  if (is("clCreateUserEvent")) return __CREATE_USER_EVENT_ERR;
#endif
#ifdef __SET_USER_EVENT_STATUS_ERR
  if (is("clSetUserEventStatus")) return __SET_USER_EVENT_STATUS_ERR;
#endif
#ifdef __SET_EVENT_CALLBACK_ERR
  if (is("clSetEventCallback")) return __SET_EVENT_CALLBACK_ERR;
#endif
#ifdef __WAIT_FOR_EVENTS_ERR
  if (is("clWaitForEvents")) return __WAIT_FOR_EVENTS_ERR;
#endif
#ifdef __GET_EVENT_INFO_ERR
  if (is("clGetEventInfo")) return __GET_EVENT_INFO_ERR;
#endif
#ifdef __GET_EVENT_PROFILE_INFO_ERR
  if (is("clGetEventProfilingInfo")) return __GET_EVENT_PROFILE_INFO_ERR;
#endif
#ifdef __CREATE_BUFFER_ERR
  if (is("clCreateBuffer")) return __CREATE_BUFFER_ERR;
#endif
#ifdef __CREATE_SUBBUFFER_ERR
  if (is("clCreateSubBuffer")) return __CREATE_SUBBUFFER_ERR;
#endif
#ifdef __GET_MEM_OBJECT_INFO_ERR
  if (is("clGetMemObjectInfo")) return __GET_MEM_OBJECT_INFO_ERR;
#endif
#ifdef __SET_MEM_OBJECT_DESTRUCTOR_CALLBACK_ERR
  if (is("clSetMemObjectDestructorCallback")) return __SET_MEM_OBJECT_DESTRUCTOR_CALLBACK_ERR;
#endif
#ifdef __COPY_ERR
  if (is("cl::copy")) return __COPY_ERR;
#endif
#ifdef __CREATE_IMAGE_ERR
  if (is("clCreateImage")) return __CREATE_IMAGE_ERR;
#endif
#ifdef __CREATE_IMAGE2D_ERR
  if (is("clCreateImage2D")) return __CREATE_IMAGE2D_ERR;
#endif
#ifdef __CREATE_IMAGE3D_ERR
  if (is("clCreateImage3D")) return __CREATE_IMAGE3D_ERR;
#endif
#ifdef __GET_IMAGE_INFO_ERR
  if (is("clGetImageInfo")) return __GET_IMAGE_INFO_ERR;
#endif
#ifdef __CREATE_SAMPLER_ERR
  if (is("clCreateSampler")) return __CREATE_SAMPLER_ERR;
#endif
#ifdef __GET_SAMPLER_INFO_ERR
  if (is("clGetSamplerInfo")) return __GET_SAMPLER_INFO_ERR;
#endif
#ifdef __CREATE_GL_BUFFER_ERR
  if (is("clCreateFromGLBuffer")) return __CREATE_GL_BUFFER_ERR;
#endif
#ifdef __CREATE_GL_RENDER_BUFFER_ERR
  if (is("clCreateFromGLRenderbuffer")) return __CREATE_GL_RENDER_BUFFER_ERR;
#endif
#ifdef __CREATE_GL_TEXTURE_ERR
  if (is("clCreateFromGLTexture")) return __CREATE_GL_TEXTURE_ERR;
#endif
#ifdef __CREATE_GL_TEXTURE_2D_ERR
  if (is("clCreateFromGLTexture2D")) return __CREATE_GL_TEXTURE_2D_ERR;
#endif
#ifdef __CREATE_GL_TEXTURE_3D_ERR
  if (is("clCreateFromGLTexture3D")) return __CREATE_GL_TEXTURE_3D_ERR;
#endif
#ifdef __GET_GL_OBJECT_INFO_ERR
  if (is("clGetGLObjectInfo")) return __GET_GL_OBJECT_INFO_ERR;
#endif
#ifdef __CREATE_PROGRAM_WITH_SOURCE_ERR
  if (is("clCreateProgramWithSource")) return __CREATE_PROGRAM_WITH_SOURCE_ERR;
#endif
#ifdef __CREATE_PROGRAM_WITH_BINARY_ERR
  if (is("clCreateProgramWithBinary")) return __CREATE_PROGRAM_WITH_BINARY_ERR;
#endif
#ifdef __CREATE_PROGRAM_WITH_BUILT_IN_KERNELS_ERR
  if (is("clCreateProgramWithBuiltInKernels")) return __CREATE_PROGRAM_WITH_BUILT_IN_KERNELS_ERR;
#endif
#ifdef __BUILD_PROGRAM_ERR
  if (is("clBuildProgram")) return __BUILD_PROGRAM_ERR;
#endif
#ifdef __COMPILE_PROGRAM_ERR
  if (is("clCompileProgram")) return __COMPILE_PROGRAM_ERR;
#endif
#ifdef __LINK_PROGRAM_ERR
  if (is("clLinkProgram")) return __LINK_PROGRAM_ERR;
#endif
#ifdef __UNLOAD_COMPILER_ERR
  if (is("clUnloadCompiler")) return __UNLOAD_COMPILER_ERR;
  if (is("clUnloadPlatformCompiler")) return __UNLOAD_COMPILER_ERR;
#endif
#ifdef __GET_PROGRAM_INFO_ERR
  if (is("clGetProgramInfo")) return __GET_PROGRAM_INFO_ERR;
#endif
#ifdef __GET_PROGRAM_BUILD_INFO_ERR
  if (is("clGetProgramBuildInfo")) return __GET_PROGRAM_BUILD_INFO_ERR;
#endif
#ifdef __CREATE_KERNEL_ERR
  if (is("clCreateKernel")) return __CREATE_KERNEL_ERR;
#endif
#ifdef __CREATE_KERNELS_IN_PROGRAM_ERR
  if (is("clCreateKernelsInProgram")) return __CREATE_KERNELS_IN_PROGRAM_ERR;
#endif
#ifdef __SET_KERNEL_ARGS_ERR
  if (is("clSetKernelArg")) return __SET_KERNEL_ARGS_ERR;
#endif
#ifdef __GET_KERNEL_INFO_ERR
  if (is("clGetKernelInfo")) return __GET_KERNEL_INFO_ERR;
#endif
#ifdef __GET_KERNEL_ARG_INFO_ERR
  if (is("clGetKernelArgInfo")) return __GET_KERNEL_ARG_INFO_ERR;
#endif
#ifdef __GET_KERNEL_WORK_GROUP_INFO_ERR
  if (is("clGetKernelWorkGroupInfo")) return __GET_KERNEL_WORK_GROUP_INFO_ERR;
#endif
#ifdef __CREATE_COMMAND_QUEUE_ERR
  if (is("clCreateCommandQueue")) return __CREATE_COMMAND_QUEUE_ERR;
#endif
#ifdef __GET_COMMAND_QUEUE_INFO_ERR
  if (is("clGetCommandQueueInfo")) return __GET_COMMAND_QUEUE_INFO_ERR;
#endif
#ifdef __FLUSH_ERR
  if (is("clFlush")) return __FLUSH_ERR;
#endif
#ifdef __FINISH_ERR
  if (is("clFinish")) return __FINISH_ERR;
#endif
#ifdef __ENQUEUE_READ_BUFFER_ERR
  if (is("clEnqueueReadBuffer")) return __ENQUEUE_READ_BUFFER_ERR;
#endif
#ifdef __ENQUEUE_WRITE_BUFFER_ERR
  if (is("clEnqueueWriteBuffer")) return __ENQUEUE_WRITE_BUFFER_ERR;
#endif
#ifdef __ENQEUE_COPY_BUFFER_ERR
  if (is("clEnqueueCopyBuffer")) return __ENQEUE_COPY_BUFFER_ERR;
#endif
#ifdef __ENQUEUE_READ_BUFFER_RECT_ERR
  if (is("clEnqueueReadBufferRect")) return __ENQUEUE_READ_BUFFER_RECT_ERR;
#endif
#ifdef __ENQUEUE_WRITE_BUFFER_RECT_ERR
  if (is("clEnqueueWriteBufferRect")) return __ENQUEUE_WRITE_BUFFER_RECT_ERR;
#endif
#ifdef __ENQEUE_COPY_BUFFER_RECT_ERR
  if (is("clEnqueueCopyBufferRect")) return __ENQEUE_COPY_BUFFER_RECT_ERR;
#endif
#ifdef __ENQUEUE_FILL_BUFFER_ERR
  if (is("clEnqueueFillBuffer")) return __ENQUEUE_FILL_BUFFER_ERR;
#endif
#ifdef __ENQUEUE_READ_IMAGE_ERR
  if (is("clEnqueueReadImage")) return __ENQUEUE_READ_IMAGE_ERR;
#endif
#ifdef __ENQUEUE_WRITE_IMAGE_ERR
  if (is("clEnqueueWriteImage")) return __ENQUEUE_WRITE_IMAGE_ERR;
#endif
#ifdef __ENQUEUE_COPY_IMAGE_ERR
  if (is("clEnqueueCopyImage")) return __ENQUEUE_COPY_IMAGE_ERR;
#endif
#ifdef __ENQUEUE_FILL_IMAGE_ERR
  if (is("clEnqueueFillImage")) return __ENQUEUE_FILL_IMAGE_ERR;
#endif
#ifdef __ENQUEUE_COPY_IMAGE_TO_BUFFER_ERR
  if (is("clEnqueueCopyImageToBuffer")) return __ENQUEUE_COPY_IMAGE_TO_BUFFER_ERR;
#endif
#ifdef __ENQUEUE_COPY_BUFFER_TO_IMAGE_ERR
  if (is("clEnqueueCopyBufferToImage")) return __ENQUEUE_COPY_BUFFER_TO_IMAGE_ERR;
#endif
#ifdef __ENQUEUE_MAP_BUFFER_ERR
  if (is("clEnqueueMapBuffer")) return __ENQUEUE_MAP_BUFFER_ERR;
#endif
#ifdef __ENQUEUE_MAP_IMAGE_ERR
  if (is("clEnqueueMapImage")) return __ENQUEUE_MAP_IMAGE_ERR;
#endif
#ifdef __ENQUEUE_UNMAP_MEM_OBJECT_ERR
  if (is("clEnqueueUnmapMemObject")) return __ENQUEUE_UNMAP_MEM_OBJECT_ERR;
#endif
#ifdef __ENQUEUE_MIGRATE_MEM_OBJECTS_ERR
  if (is("clEnqueueMigrateMemObjects")) return __ENQUEUE_MIGRATE_MEM_OBJECTS_ERR;
#endif
#ifdef __ENQUEUE_NDRANGE_KERNEL_ERR
  if (is("clEnqueueNDRangeKernel")) return __ENQUEUE_NDRANGE_KERNEL_ERR;
#endif
#ifdef __ENQUEUE_TASK_ERR
  if (is("clEnqueueTask")) return __ENQUEUE_TASK_ERR;
#endif
#ifdef __ENQUEUE_NATIVE_KERNEL
  if (is("clEnqueueNativeKernel")) return __ENQUEUE_NATIVE_KERNEL;
#endif
#ifdef __ENQUEUE_MARKER_ERR
  if (is("clEnqueueMarker")) return __ENQUEUE_MARKER_ERR;
  if (is("clEnqueueMarkerWithWaitList")) return __ENQUEUE_MARKER_ERR;
#endif
#ifdef __ENQUEUE_BARRIER_ERR
  if (is("clEnqueueBarrier")) return __ENQUEUE_BARRIER_ERR;
  if (is("clEnqueueBarrierWithWaitList")) return __ENQUEUE_BARRIER_ERR;
#endif
#ifdef __ENQUEUE_WAIT_FOR_EVENTS_ERR
  if (is("clEnqueueWaitForEvents")) return __ENQUEUE_WAIT_FOR_EVENTS_ERR;
#endif
#ifdef __ENQUEUE_ACQUIRE_GL_ERR
  if (is("clEnqueueAcquireGLObjects")) return __ENQUEUE_ACQUIRE_GL_ERR;
#endif
#ifdef __ENQUEUE_RELEASE_GL_ERR
  if (is("clEnqueueReleaseGLObjects")) return __ENQUEUE_RELEASE_GL_ERR;
#endif
#ifdef __VECTOR_CAPACITY_ERR
  if (is("cl::vector")) return __VECTOR_CAPACITY_ERR;
#endif
#ifdef __RETAIN_ERR
  if (std::strstr(call, "clRetain") == call) return __RETAIN_ERR;
#endif
#ifdef __RELEASE_ERR
  if (std::strstr(call, "clRelease") == call) return __RELEASE_ERR;
#endif
  return call;
}

}  // namespace detail
SUBTILE_CL_END_NAMESPACE
