// Uses every call of the bindings, in whatever configuration it is compiled. Each is given a null
// object, which loader or driver refuses, and the failure must come out under that call's name.
#include "user_types.hpp"

#include <CL/cl.hpp>

#include <functional>
#include <type_traits>

#include "plain_check.hpp"

#if defined(SUBTILE_CL_CALL) || defined(SUBTILE_CL_BEGIN_NAMESPACE) || defined(__FLUSH_ERR)
#error "private macros have leaked"
#endif

namespace {

#if defined(CL_USE_DEPRECATED_OPENCL_1_1_APIS) || !defined(CL_VERSION_1_2)
#define HAS_LEGACY_CALLS 1
#else
#define HAS_LEGACY_CALLS 0
#endif

template <typename... Objects>
struct AreHandles : std::true_type {};

template <typename Object, typename... Rest>
struct AreHandles<Object, Rest...> : AreHandles<Rest...> {
  using Handle = typename Object::cl_type;
  static_assert(sizeof(Object) == sizeof(void*), "the size of a handle");
  static_assert(std::is_nothrow_move_constructible<Object>::value, "moves");
  static_assert(std::is_nothrow_move_assignable<Object>::value, "moves");
  static_assert(std::is_constructible<Object, Handle>::value, "adopts");
  static_assert(std::is_convertible<Handle, Object>::value == HAS_LEGACY_CALLS, "explicit in 1.2");
  static_assert(std::is_same<decltype(std::declval<Object&>() = Handle()), Object&>::value, "=");
};

static_assert(AreHandles<cl::Context, cl::CommandQueue, cl::Event, cl::Memory, cl::Buffer,
                         cl::BufferGL, cl::BufferRenderGL, cl::Image2D, cl::Image3D, cl::Sampler,
                         cl::Program, cl::Kernel>::value,
              "");
static_assert(!std::is_default_constructible<cl::Image>::value, "only a base");
static_assert(
    std::is_same<cl::detail::param_traits<cl::detail::cl_device_info, CL_DEVICE_NAME>::param_type,
                 cl::STRING_CLASS>::value,
    "traits");

// `attempt` returns its status or stores it in its argument.
void expect_failure(const char* call, int line, const std::function<void(cl_int*)>& attempt) {
  cl_int status = CL_SUCCESS;
#ifdef __CL_ENABLE_EXCEPTIONS
  try {
    attempt(&status);
    record(false, call, __FILE__, line);
  } catch (const cl::Error& error) {
    std::string expected = call;
#ifdef __CL_USER_OVERRIDE_ERROR_STRINGS
    if (expected == "clFinish" || expected == "clEnqueueCopyBuffer" ||
        expected == "clEnqueueNativeKernel") {
      expected = "user: " + expected;
    }
#endif
    record(error.err() < 0 && error.what() == expected, error.what(), __FILE__, line);
  }
#else
  attempt(&status);
  record(status < 0, call, __FILE__, line);
#endif
}

#define RETURNS(call, ...) expect_failure(#call, __LINE__, [&](cl_int* e) { *e = __VA_ARGS__; })
#define STORES(call, ...) expect_failure(#call, __LINE__, [&](cl_int* e) { (void)(__VA_ARGS__); })

void CL_CALLBACK do_nothing(void* /*arguments*/) {}

struct NullObjects {
  cl::Device device;
  cl::Context context;
  cl::CommandQueue queue;
  cl::Event event;
  cl::Buffer buffer;
  cl::Image2D image;
  cl::Sampler sampler;
  cl::Program program;
  cl::Kernel kernel;
  cl::ImageFormat format{CL_RGBA, CL_FLOAT};
  cl::size_t<3> at;
  cl::size_t<3> one{1, 1, 1};
  VECTOR_CLASS<cl::Device> devices;
  VECTOR_CLASS<cl::Event> events;
  VECTOR_CLASS<cl::Memory> objects;
  cl_uint number = 0;
  float host[4] = {};

  void query() {
    RETURNS(clGetDeviceInfo, device.getInfo(CL_DEVICE_VENDOR_ID, &number));
    STORES(clGetDeviceInfo, device.getInfo<CL_DEVICE_NAME>(e));
    STORES(clGetDeviceInfo, device.getInfo<CL_DEVICE_MAX_WORK_ITEM_SIZES>(e));
    STORES(clGetContextInfo, context.getInfo<CL_CONTEXT_DEVICES>(e));
    STORES(clGetCommandQueueInfo, queue.getInfo<CL_QUEUE_DEVICE>(e));
    STORES(clGetEventInfo, event.getInfo<CL_EVENT_COMMAND_QUEUE>(e));
    STORES(clGetEventProfilingInfo, event.getProfilingInfo<CL_PROFILING_COMMAND_END>(e));
    RETURNS(clGetEventProfilingInfo, event.getProfilingInfo(CL_PROFILING_COMMAND_END, &number));
    STORES(clGetMemObjectInfo, buffer.getInfo<CL_MEM_HOST_PTR>(e));
    STORES(clGetImageInfo, image.getImageInfo<CL_IMAGE_FORMAT>(e));
    RETURNS(clGetImageInfo, image.getImageInfo(CL_IMAGE_FORMAT, &format));
    STORES(clGetSamplerInfo, sampler.getInfo<CL_SAMPLER_CONTEXT>(e));
    STORES(clGetProgramInfo, program.getInfo<CL_PROGRAM_BINARIES>(e));
    RETURNS(clGetProgramInfo, program.getInfo(CL_PROGRAM_DEVICES, &devices));
    STORES(clGetProgramBuildInfo, program.getBuildInfo<CL_PROGRAM_BUILD_LOG>(device, e));
    RETURNS(clGetProgramBuildInfo, program.getBuildInfo(device, CL_PROGRAM_BUILD_STATUS, &number));
    STORES(clGetKernelInfo, kernel.getInfo<CL_KERNEL_PROGRAM>(e));
    STORES(clGetKernelWorkGroupInfo,
           kernel.getWorkGroupInfo<CL_KERNEL_COMPILE_WORK_GROUP_SIZE>(device, e));
    RETURNS(clGetKernelWorkGroupInfo,
            kernel.getWorkGroupInfo(device, CL_KERNEL_COMPILE_WORK_GROUP_SIZE, &at));
    const cl::Platform platform = cl::Platform::getDefault();
    RETURNS(clGetPlatformInfo, platform.getInfo(0, &number));
    RETURNS(clGetPlatformIDs, cl::Platform::get(static_cast<cl::Platform*>(nullptr)));
    RETURNS(clGetDeviceIDs, platform.getDevices(CL_DEVICE_TYPE_ALL, nullptr));
    VECTOR_CLASS<cl::ImageFormat> formats;
    RETURNS(clGetSupportedImageFormats,
            context.getSupportedImageFormats(0, CL_MEM_OBJECT_IMAGE2D, &formats));
  }

  void create() {
    STORES(clCreateContext, cl::Context(devices, nullptr, nullptr, nullptr, e));
    STORES(clCreateContext, cl::Context(device, nullptr, nullptr, nullptr, e));
    STORES(clCreateCommandQueue, cl::CommandQueue(context, device, 0, e));
    STORES(clGetContextInfo, cl::CommandQueue(context, 0, e));
    STORES(clCreateBuffer, cl::Buffer(context, 0, 16, host, e));
    STORES(clCreateBuffer, cl::Buffer(0, 0, nullptr, e));
    STORES(clCreateBuffer, cl::Buffer(host, host, true, false, e));
    STORES(clCreateBuffer, cl::Buffer(context, host, host + 4, true, true, e));
    STORES(clGetCommandQueueInfo, cl::Buffer(queue, host, host + 4, true, false, e));
    STORES(clCreateSampler, cl::Sampler(context, CL_FALSE, CL_ADDRESS_NONE, CL_FILTER_NEAREST, e));
    STORES(clCreateProgramWithSource, cl::Program(context, "", true, e));
    STORES(clCreateProgramWithSource, cl::Program(context, cl::Program::Sources(), e));
    STORES(clCreateProgramWithBinary,
           cl::Program(context, devices, cl::Program::Binaries(), nullptr, e));
    RETURNS(clBuildProgram, program.build());
    RETURNS(clBuildProgram, program.build(devices, "-DX"));
    STORES(clCreateKernel, cl::Kernel(program, "f", e));
    STORES(clCreateKernel, cl::make_kernel<int>(program, "f", e));
    VECTOR_CLASS<cl::Kernel> kernels;
    RETURNS(clCreateKernelsInProgram, program.createKernels(&kernels));
    STORES(clCreateFromGLBuffer, cl::BufferGL(context, 0, 1, e));
    STORES(clCreateFromGLRenderbuffer, cl::BufferRenderGL(context, 0, 1, e));
    RETURNS(clGetGLObjectInfo, cl::BufferGL().getObjectInfo(&number, &number));
    RETURNS(clGetGLObjectInfo, cl::BufferRenderGL().getObjectInfo(&number, &number));
  }

  void launch() {
    RETURNS(clSetKernelArg, kernel.setArg(0, 1.0F));
    RETURNS(clSetKernelArg, kernel.setArg(0, buffer));
    RETURNS(clSetKernelArg, kernel.setArg(0, cl::Local(4)));
    RETURNS(clSetKernelArg, kernel.setArg(0, cl::__local(4)));
    RETURNS(clSetKernelArg, kernel.setArg(0, sizeof(host), host));
    RETURNS(clEnqueueNDRangeKernel, queue.enqueueNDRangeKernel(kernel, cl::NullRange, 1));
    RETURNS(clEnqueueTask, queue.enqueueTask(kernel, &events, &event));
    RETURNS(clEnqueueNativeKernel, queue.enqueueNativeKernel(do_nothing, {host, sizeof(host)}));
    cl::make_kernel<cl::Buffer&, int> typed(kernel);
    RETURNS(clSetKernelArg, (typed(cl::EnqueueArgs(1024, 64), buffer, 1), typed.getError()));
    cl::make_kernel<> bare(kernel);
    RETURNS(clEnqueueNDRangeKernel, (bare(cl::EnqueueArgs(queue, event, 1)), bare.getError()));
    cl::KernelFunctor bound = kernel.bind(queue, 1, 1);
    RETURNS(clSetKernelArg, (bound(buffer, 1, &events), bound.getError()));
    RETURNS(clEnqueueNDRangeKernel, (bound(), bound.getError()));
    RETURNS(clWaitForEvents, event.wait());
    RETURNS(clWaitForEvents, cl::WaitForEvents(events));
    RETURNS(clFlush, queue.flush());
    RETURNS(clFinish, queue.finish());
    RETURNS(clEnqueueAcquireGLObjects, queue.enqueueAcquireGLObjects(&objects));
    RETURNS(clEnqueueReleaseGLObjects, queue.enqueueReleaseGLObjects());
  }

// A member, and the free function that stands for it on the default queue.
#define BOTH(name, ...)                                       \
  RETURNS(clEnqueue##name, queue.enqueue##name(__VA_ARGS__)); \
  RETURNS(clEnqueue##name, cl::enqueue##name(__VA_ARGS__, nullptr, &event))

  void transfer() {
    BOTH(ReadBuffer, buffer, CL_TRUE, 0, 4, host);
    BOTH(WriteBuffer, buffer, CL_TRUE, 0, 4, host);
    BOTH(CopyBuffer, buffer, buffer, 0, 4, 4);
    BOTH(ReadImage, image, CL_TRUE, at, one, 0, 0, host);
    BOTH(WriteImage, image, CL_TRUE, at, one, 0, 0, host);
    BOTH(CopyImage, image, image, at, at, one);
    BOTH(CopyImageToBuffer, image, buffer, at, one, 0);
    BOTH(CopyBufferToImage, buffer, image, 0, at, one);
    BOTH(UnmapMemObject, buffer, host);
    STORES(clEnqueueMapBuffer,
           queue.enqueueMapBuffer(buffer, CL_TRUE, 1, 0, 4, nullptr, &event, e));
    STORES(clEnqueueMapBuffer, cl::enqueueMapBuffer(buffer, CL_TRUE, 1, 0, 4, nullptr, &event, e));
    STORES(clEnqueueMapImage,
           queue.enqueueMapImage(image, CL_TRUE, 1, at, one, &at[0], &at[1], nullptr, nullptr, e));
    RETURNS(clEnqueueMapBuffer, cl::copy(queue, host, host + 4, buffer));
    RETURNS(clEnqueueMapBuffer, cl::copy(queue, buffer, host, host + 4));
    RETURNS(clEnqueueMapBuffer, cl::copy(host, host + 4, buffer));
    RETURNS(clEnqueueMapBuffer, cl::copy(buffer, host, host + 4));
    RETURNS(cl::copy, cl::copy(buffer, host + 4, host));
  }

  void by_version() {
#ifdef CL_VERSION_1_1
    // PoCL crashes on a rectangle of a null buffer, so these are out of bounds instead.
    const cl::Buffer tiny(CL_MEM_READ_WRITE, 1);
    BOTH(ReadBufferRect, tiny, CL_TRUE, one, at, one, 0, 0, 0, 0, host);
    BOTH(WriteBufferRect, tiny, CL_TRUE, one, at, one, 0, 0, 0, 0, host);
    BOTH(CopyBufferRect, tiny, tiny, one, at, one, 0, 0, 0, 0);
    STORES(clCreateSubBuffer, buffer.createSubBuffer(0, CL_BUFFER_CREATE_TYPE_REGION, nullptr, e));
    STORES(clCreateUserEvent, cl::UserEvent(context, e));
    RETURNS(clSetUserEventStatus, cl::UserEvent().setStatus(CL_COMPLETE));
    RETURNS(clSetEventCallback, event.setCallback(CL_COMPLETE, nullptr));
    RETURNS(clSetMemObjectDestructorCallback, buffer.setDestructorCallback(nullptr));
#endif
#ifdef CL_VERSION_1_2
    STORES(clCreateImage, cl::Image1D(context, 0, format, 1, nullptr, e));
    STORES(clCreateImage, cl::Image1DBuffer(context, 0, format, 1, buffer, e));
    STORES(clCreateImage, cl::Image1DArray(context, 0, format, 1, 1, 0, nullptr, e));
    STORES(clCreateImage, cl::Image2D(context, 0, format, 1, 1, 0, nullptr, e));
    STORES(clCreateImage, cl::Image2DArray(context, 0, format, 1, 1, 1, 0, 0, nullptr, e));
    STORES(clCreateImage, cl::Image3D(context, 0, format, 1, 1, 2, 0, 0, nullptr, e));
    STORES(clCreateFromGLTexture, cl::ImageGL(context, 0, 0, 0, 1, e));
    STORES(clCreateProgramWithBuiltInKernels, cl::Program(context, devices, "f", e));
    RETURNS(clCompileProgram, program.compile());
    STORES(clLinkProgram, cl::linkProgram(program, program, nullptr, nullptr, nullptr, e));
    STORES(clLinkProgram, cl::linkProgram(VECTOR_CLASS<cl::Program>(), "", nullptr, nullptr, e));
    STORES(clGetKernelArgInfo, kernel.getArgInfo<CL_KERNEL_ARG_NAME>(0, e));
    RETURNS(clGetKernelArgInfo, kernel.getArgInfo(0, CL_KERNEL_ARG_ACCESS_QUALIFIER, &number));
    const cl_device_partition_property equally[] = {CL_DEVICE_PARTITION_EQUALLY, 1, 0};
    RETURNS(clCreateSubDevices, device.createSubDevices(equally, &devices));
    RETURNS(clEnqueueFillBuffer, queue.enqueueFillBuffer(buffer, 1, 0, 4));
    RETURNS(clEnqueueFillImage, queue.enqueueFillImage(image, cl_float4(), at, one));
    RETURNS(clEnqueueFillImage, queue.enqueueFillImage(image, cl_int4(), at, one));
    RETURNS(clEnqueueFillImage, queue.enqueueFillImage(image, cl_uint4(), at, one));
    RETURNS(clEnqueueMigrateMemObjects, queue.enqueueMigrateMemObjects(objects, 0));
    RETURNS(clEnqueueMarkerWithWaitList, queue.enqueueMarkerWithWaitList());
    RETURNS(clEnqueueBarrierWithWaitList, queue.enqueueBarrierWithWaitList());
#else
    STORES(clCreateImage2D, cl::Image2D(context, 0, format, 1, 1, 0, nullptr, e));
    STORES(clCreateImage3D, cl::Image3D(context, 0, format, 1, 1, 2, 0, 0, nullptr, e));
#endif
#if HAS_LEGACY_CALLS
    STORES(clCreateFromGLTexture2D, cl::Image2DGL(context, 0, 0, 0, 1, e));
    STORES(clCreateFromGLTexture3D, cl::Image3DGL(context, 0, 0, 0, 1, e));
    RETURNS(clEnqueueMarker, queue.enqueueMarker(&event));
    RETURNS(clEnqueueWaitForEvents, queue.enqueueWaitForEvents(events));
    RETURNS(clEnqueueBarrier, queue.enqueueBarrier());
#endif
  }

  void by_extension() {
#ifdef USE_CL_DEVICE_FISSION
    const cl_device_partition_property_ext equally[] = {CL_DEVICE_PARTITION_EQUALLY_EXT, 1, 0};
    RETURNS(clCreateSubDevicesEXT, device.createSubDevices(equally, &devices));
    STORES(clGetDeviceInfo, device.getInfo<CL_DEVICE_PARTITION_TYPES_EXT>(e));
#endif
#ifdef USE_DX_INTEROP
    STORES(clCreateFromD3D10BufferKHR, cl::BufferD3D10(context, 0, nullptr, e));
    RETURNS(clGetCommandQueueInfo, queue.enqueueAcquireD3D10Objects(&objects));
    RETURNS(clGetCommandQueueInfo, queue.enqueueReleaseD3D10Objects());
#endif
  }
};

}  // namespace

void check_every_call() {
  NullObjects objects;
  objects.query();
  objects.create();
  objects.launch();
  objects.transfer();
  objects.by_version();
  objects.by_extension();
  CHECK(objects.event() == nullptr);
}
