#include "cl/fake_driver.hpp"

#include <CL/cl_d3d10.h>
#include <CL/opencl.h>

#include <cstdlib>
#include <cstring>
#include <initializer_list>
#include <new>

using subtile::cl_test::fake::driver;
constinit subtile::cl_test::fake::Driver subtile::cl_test::fake::driver;

void* operator new(std::size_t bytes) {
  ++driver.allocations;
  if (void* memory = std::malloc(bytes + 1)) return memory;
  throw std::bad_alloc();
}
void operator delete(void* memory) noexcept { std::free(memory); }
void operator delete(void* memory, std::size_t /*bytes*/) noexcept { std::free(memory); }

namespace {

// Every handle is the address of its platform's entry here.
struct Home {
  const char* version;
  cl_device_type devices;
};
Home homes[] = {{"OpenCL 1.2 empty", 0},
                {"OpenCL 1.2 sharing", CL_DEVICE_TYPE_CPU | CL_DEVICE_TYPE_DEFAULT},
                {"OpenCL 1.1 old", CL_DEVICE_TYPE_GPU | CL_DEVICE_TYPE_DEFAULT}};

cl_int enter(const char* call) {
  driver.calls.emplace_back(call);
  return driver.failing == call ? CL_OUT_OF_RESOURCES : CL_SUCCESS;
}

cl_int count(const char* call, int change) {
  const cl_int status = enter(call);
  if (status == CL_SUCCESS) driver.references += change;
  return status;
}

// Like PoCL's contexts, it gives a handle even when it fails.
template <typename Handle>
Handle make(const char* call, void* parent, cl_int* status,
            std::initializer_list<std::uint64_t> numbers = {}) {
  driver.numbers = numbers;
  *status = count(call, 1);
  return static_cast<Handle>(parent);
}

cl_int command(const char* call, void* queue, cl_event* event) {
  if (event) *event = static_cast<cl_event>(queue);
  return count(call, event ? 1 : 0);
}

// A failure writes its answer too, to show that nothing relies on the result being untouched.
cl_int answer(const char* call, const void* value, size_t bytes, void* result, size_t* size) {
  if (result) std::memcpy(result, value, bytes);
  if (size) *size = bytes;
  return enter(call);
}

cl_int answer_handle(const char* call, const void* handle, void* result, size_t* size) {
  return answer(call, static_cast<const void*>(&handle), sizeof(void*), result, size);
}

template <typename Handle>
cl_int give(const char* call, std::initializer_list<void*> all, cl_uint room, Handle* out,
            cl_uint* size) {
  for (cl_uint i = 0; i < room; ++i) out[i] = static_cast<Handle>(all.begin()[i]);
  if (size) *size = static_cast<cl_uint>(all.size());
  return enter(call);
}

cl_int split(cl_device_id device, const cl_device_partition_property_ext* properties, cl_uint room,
             cl_device_id* parts, cl_uint* size) {
  driver.numbers = {properties[0], properties[1]};
  return give("clCreateSubDevicesEXT", {device, device}, room, parts, size);
}

cl_int d3d_devices(cl_platform_id platform, cl_uint source, void*, cl_uint set, cl_uint room,
                   cl_device_id* devices, cl_uint* size) {
  driver.numbers = {source, set};
  return give("clGetDeviceIDsFromD3D10KHR", {platform}, room, devices, size);
}

cl_mem d3d_buffer(cl_context context, cl_mem_flags flags, ID3D10Buffer* buffer, cl_int* status) {
  return make<cl_mem>("clCreateFromD3D10BufferKHR", context, status,
                      {flags, reinterpret_cast<std::uintptr_t>(buffer)});
}

}  // namespace

#define COUNTED(Kind, Handle)                                  \
  cl_int clRetain##Kind(Handle) { return count(__func__, 1); } \
  cl_int clRelease##Kind(Handle) { return count(__func__, -1); }
COUNTED(Device, cl_device_id)
COUNTED(Context, cl_context)
COUNTED(CommandQueue, cl_command_queue)
COUNTED(MemObject, cl_mem)
COUNTED(Event, cl_event)
COUNTED(Program, cl_program)
COUNTED(Kernel, cl_kernel)

#define SHARING(function, call)                                                          \
  cl_int function(cl_command_queue queue, cl_uint objects, const cl_mem*, cl_uint waits, \
                  const cl_event*, cl_event* event) {                                    \
    driver.numbers = {objects, waits};                                                   \
    return command(#call, queue, event);                                                 \
  }
SHARING(clEnqueueAcquireGLObjects, clEnqueueAcquireGLObjects)
SHARING(clEnqueueReleaseGLObjects, clEnqueueReleaseGLObjects)
SHARING(d3d_acquire, clEnqueueAcquireD3D10ObjectsKHR)
SHARING(d3d_release, clEnqueueReleaseD3D10ObjectsKHR)

#define TEXTURE(function)                                                                   \
  cl_mem function(cl_context context, cl_mem_flags flags, cl_GLenum target, cl_GLint level, \
                  cl_GLuint name, cl_int* status) {                                         \
    return make<cl_mem>(__func__, context, status, {flags, target, cl_uint(level), name});  \
  }
TEXTURE(clCreateFromGLTexture)
TEXTURE(clCreateFromGLTexture2D)
TEXTURE(clCreateFromGLTexture3D)

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name): the C headers' are longer

cl_int clGetPlatformIDs(cl_uint room, cl_platform_id* platforms, cl_uint* size) {
  return give(__func__, {&homes[0], &homes[1], &homes[2]}, room, platforms, size);
}
cl_int clGetPlatformInfo(cl_platform_id platform, cl_uint, size_t, void* result, size_t* size) {
  const char* version = reinterpret_cast<Home*>(platform)->version;
  return answer(__func__, version, std::strlen(version), result, size);  // Without a NUL.
}
cl_int clGetDeviceIDs(cl_platform_id platform, cl_device_type type, cl_uint room,
                      cl_device_id* devices, cl_uint* size) {
  if ((reinterpret_cast<Home*>(platform)->devices & type) == 0) return CL_DEVICE_NOT_FOUND;
  return give(__func__, {platform}, room, devices, size);
}
cl_int clGetDeviceInfo(cl_device_id device, cl_uint, size_t, void* result, size_t* size) {
  return answer_handle(__func__, device, result, size);
}
cl_int clGetContextInfo(cl_context context, cl_uint, size_t, void* result, size_t* size) {
  return answer_handle(__func__, context, result, size);
}
cl_int clGetCommandQueueInfo(cl_command_queue queue, cl_uint, size_t, void* result, size_t* size) {
  return answer_handle(__func__, queue, result, size);
}
cl_int clGetProgramInfo(cl_program program, cl_uint, size_t, void* result, size_t* size) {
  return answer_handle(__func__, program, result, size);
}
cl_int clGetProgramBuildInfo(cl_program, cl_device_id, cl_uint, size_t, void* result,
                             size_t* size) {
  return answer(__func__, "the log", 8, result, size);
}
cl_int clUnloadPlatformCompiler(cl_platform_id) { return enter(__func__); }
cl_int clUnloadCompiler() { return enter(__func__); }

void* clGetExtensionFunctionAddress(const char* name) {
  enter(__func__);
  return std::string_view(name) == "clCreateSubDevicesEXT" ? reinterpret_cast<void*>(split)
                                                           : nullptr;
}
void* clGetExtensionFunctionAddressForPlatform(cl_platform_id platform, const char* name) {
  enter(__func__);
  const std::string_view call = name;
  if (reinterpret_cast<Home*>(platform) != &homes[1]) return nullptr;
  if (call == "clGetDeviceIDsFromD3D10KHR") return reinterpret_cast<void*>(d3d_devices);
  if (call == "clCreateFromD3D10BufferKHR") return reinterpret_cast<void*>(d3d_buffer);
  if (call == "clEnqueueAcquireD3D10ObjectsKHR") return reinterpret_cast<void*>(d3d_acquire);
  if (call == "clEnqueueReleaseD3D10ObjectsKHR") return reinterpret_cast<void*>(d3d_release);
  return nullptr;
}

cl_context clCreateContextFromType(const cl_context_properties* properties, cl_device_type,
                                   void (*)(const char*, const void*, size_t, void*), void*,
                                   cl_int* status) {
  return make<cl_context>(__func__, reinterpret_cast<void*>(properties[1]), status);
}
cl_command_queue clCreateCommandQueue(cl_context context, cl_device_id, cl_command_queue_properties,
                                      cl_int* status) {
  return make<cl_command_queue>(__func__, context, status);
}
cl_mem clCreateBuffer(cl_context context, cl_mem_flags, size_t, void*, cl_int* status) {
  return make<cl_mem>(__func__, context, status);
}
cl_mem clCreateImage(cl_context context, cl_mem_flags, const cl_image_format*, const cl_image_desc*,
                     void*, cl_int* status) {
  return make<cl_mem>(__func__, context, status);
}
cl_mem clCreateImage2D(cl_context context, cl_mem_flags, const cl_image_format*, size_t width,
                       size_t height, size_t row_pitch, void*, cl_int* status) {
  return make<cl_mem>(__func__, context, status, {width, height, row_pitch});
}
cl_mem clCreateImage3D(cl_context context, cl_mem_flags, const cl_image_format*, size_t width,
                       size_t height, size_t depth, size_t row_pitch, size_t slice_pitch, void*,
                       cl_int* status) {
  return make<cl_mem>(__func__, context, status, {width, height, depth, row_pitch, slice_pitch});
}
cl_mem clCreateFromGLBuffer(cl_context context, cl_mem_flags flags, cl_GLuint name,
                            cl_int* status) {
  return make<cl_mem>(__func__, context, status, {flags, name});
}
cl_mem clCreateFromGLRenderbuffer(cl_context context, cl_mem_flags flags, cl_GLuint name,
                                  cl_int* status) {
  return make<cl_mem>(__func__, context, status, {flags, name});
}
cl_int clGetGLObjectInfo(cl_mem, cl_gl_object_type* type, cl_GLuint* name) {
  *type = CL_GL_OBJECT_BUFFER;
  *name = static_cast<cl_GLuint>(driver.numbers.back());
  return enter(__func__);
}

cl_program clCreateProgramWithSource(cl_context context, cl_uint, const char**, const size_t*,
                                     cl_int* status) {
  return make<cl_program>(__func__, context, status);
}
cl_int clBuildProgram(cl_program, cl_uint, const cl_device_id*, const char*,
                      void (*)(cl_program, void*), void*) {
  return enter(__func__);
}
// A failed link still gives a program, for its log.
cl_program clLinkProgram(cl_context context, cl_uint, const cl_device_id*, const char*, cl_uint,
                         const cl_program*, void (*)(cl_program, void*), void*, cl_int* status) {
  ++driver.references;
  *status = enter(__func__);
  return reinterpret_cast<cl_program>(context);
}
cl_kernel clCreateKernel(cl_program program, const char*, cl_int* status) {
  return make<cl_kernel>(__func__, program, status);
}
cl_int clSetKernelArg(cl_kernel, cl_uint, size_t, const void*) { return enter(__func__); }
cl_int clEnqueueNDRangeKernel(cl_command_queue queue, cl_kernel, cl_uint, const size_t*,
                              const size_t*, const size_t*, cl_uint, const cl_event*,
                              cl_event* event) {
  return command(__func__, queue, event);
}
void* clEnqueueMapBuffer(cl_command_queue queue, cl_mem, cl_bool, cl_map_flags, size_t, size_t,
                         cl_uint, const cl_event*, cl_event* event, cl_int* status) {
  static int storage[16];
  *status = command(__func__, queue, event);
  return storage;
}
cl_int clEnqueueUnmapMemObject(cl_command_queue queue, cl_mem, void*, cl_uint, const cl_event*,
                               cl_event* event) {
  return command(__func__, queue, event);
}
cl_int clEnqueueWaitForEvents(cl_command_queue, cl_uint waits, const cl_event*) {
  driver.numbers = {waits};
  return enter(__func__);
}
cl_int clWaitForEvents(cl_uint, const cl_event*) { return enter(__func__); }

// NOLINTEND(readability-inconsistent-declaration-parameter-name)
