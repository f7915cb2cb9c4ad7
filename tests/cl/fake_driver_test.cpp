// What needs the fake driver: other platforms, graphics sharing, injected failures, call counts.
#include "cl/fake_driver.hpp"

#include <gtest/gtest.h>

#include <algorithm>
#include <cstdlib>
#include <string_view>
#include <vector>

#include "cl/status_of.hpp"

namespace subtile::cl_test {
namespace {

using fake::driver;
using Calls = std::vector<std::string_view>;
using Numbers = std::vector<std::uint64_t>;

long times_called(std::string_view call) {
  return std::count(driver.calls.begin(), driver.calls.end(), call);
}

// Death tests run first and in a child, so the defaults are yet to be made.
TEST(DefaultsDeathTest, AreRetriedAfterAFailureAndNeverReleased) {
  const auto child = [] {
    // Registered first, so that it runs after the destructors of any later static objects.
    std::atexit([] { std::_Exit(driver.references == 2 ? 0 : 1); });
    for (const char* call : {"clGetPlatformIDs", "clCreateContextFromType", "clGetContextInfo",
                             "clCreateCommandQueue"}) {
      driver.failing = call;
      if (STATUS_STORED(cl::CommandQueue::getDefault(&err)) != CL_OUT_OF_RESOURCES) std::_Exit(2);
    }
    driver.failing = "";
    if (!cl::CommandQueue::getDefault()()) std::_Exit(3);
    std::exit(4);
  };
  EXPECT_EXIT(child(), testing::ExitedWithCode(0), "");
}

/// Also fails any test that leaks a reference or releases one too many.
class OnFake : public testing::Test {
 protected:
  void SetUp() override {
    cl::Platform::get(&platforms);
    queue = cl::CommandQueue::getDefault();
    context = cl::Context::getDefault();
    driver.calls.clear();
    driver.calls.reserve(1000);
    references_ = driver.references;
  }

  void TearDown() override {
    driver.failing = "";
    EXPECT_EQ(driver.references, references_);
  }

  static void expect_latest(std::string_view call, const Numbers& numbers) {
    EXPECT_EQ(driver.calls.back(), call);
    EXPECT_EQ(driver.numbers, numbers);
  }

  std::vector<cl::Platform> platforms;
  cl::Context context;
  cl::CommandQueue queue;

 private:
  int references_ = 0;
};

TEST_F(OnFake, DefaultsPassOverAnEmptyPlatform) {
  EXPECT_EQ(cl::Platform::get()(), platforms[0]());
  EXPECT_EQ(cl::Platform::getDefault()(), platforms[1]());
  EXPECT_EQ(cl::Device::getDefault().getInfo<CL_DEVICE_PLATFORM>(), platforms[1]());
  std::vector<cl::Device> devices;
  EXPECT_EQ(STATUS_RETURNED(platforms[0].getDevices(CL_DEVICE_TYPE_ALL, &devices)),
            CL_DEVICE_NOT_FOUND);
}

TEST_F(OnFake, AContextByTypeTakesTheFirstPlatformThatHasOne) {
  const cl::Device gpu = cl::Context(CL_DEVICE_TYPE_GPU).getInfo<CL_CONTEXT_DEVICES>().at(0);
  EXPECT_EQ(gpu.getInfo<CL_DEVICE_PLATFORM>(), platforms[2]());
  EXPECT_EQ(STATUS_STORED(cl::Context(CL_DEVICE_TYPE_ACCELERATOR, nullptr, nullptr, nullptr, &err)),
            CL_DEVICE_NOT_FOUND);
}

TEST_F(OnFake, AStringWithoutANulIsWhole) {
  EXPECT_EQ(platforms[2].getInfo<CL_PLATFORM_VERSION>(), "OpenCL 1.1 old");
}

TEST_F(OnFake, DevicesAreCountedFromOpenCl12OnAndCopiedWithoutQueries) {
  const cl::Device recent = cl::Device::getDefault();
  const cl::Device old = cl::Context(CL_DEVICE_TYPE_GPU).getInfo<CL_CONTEXT_DEVICES>().at(0);
  EXPECT_EQ(times_called("clRetainDevice"), times_called("clReleaseDevice") + 1);
  driver.calls.clear();
  static_cast<void>(cl::Device(old));
  static_cast<void>(cl::Device(recent));
  EXPECT_EQ(driver.calls, (Calls{"clRetainDevice", "clReleaseDevice"}));

  cl::Device overwritten = recent;
  clReleaseDevice(overwritten());
  overwritten() = old();  // Releasing this one would unbalance the count.
}

TEST_F(OnFake, ImagesUseTheOldCallsOnAnOldPlatform) {
  const cl::Context old(CL_DEVICE_TYPE_GPU);
  const cl::Image2D plane(old, 0, {}, 2, 3, 64);
  expect_latest("clCreateImage2D", {2, 3, 64});
  const cl::Image3D volume(old, 0, {}, 2, 3, 4, 64, 256);
  expect_latest("clCreateImage3D", {2, 3, 4, 64, 256});
  const cl::Image2D recent(context, 0, {}, 2, 3);
  expect_latest("clCreateImage", {});
}

TEST_F(OnFake, FissionUsesTheExtensionWhereThereIsOne) {
  const cl_device_partition_property_ext equally[] = {CL_DEVICE_PARTITION_EQUALLY_EXT, 4, 0};
  const cl::Device old = cl::Context(CL_DEVICE_TYPE_GPU).getInfo<CL_CONTEXT_DEVICES>().at(0);
  std::vector<cl::Device> parts;
  EXPECT_EQ(old.createSubDevices(equally, &parts), CL_SUCCESS);
  EXPECT_EQ(parts.size(), 2U);
  EXPECT_EQ(driver.numbers, (Numbers{CL_DEVICE_PARTITION_EQUALLY_EXT, 4}));
  EXPECT_EQ(times_called("clGetExtensionFunctionAddressForPlatform"), 0);
  EXPECT_EQ(STATUS_RETURNED(cl::Device::getDefault().createSubDevices(equally, &parts)),
            CL_INVALID_OPERATION);
}

TEST_F(OnFake, GlObjectsAreShared) {
  const cl::ImageGL texture(context, 1, 2, 3, 4);
  expect_latest("clCreateFromGLTexture", {1, 2, 3, 4});
  const cl::Image2DGL plane(context, 1, 2, 3, 5);
  expect_latest("clCreateFromGLTexture2D", {1, 2, 3, 5});
  const cl::Image3DGL volume(context, 1, 2, 3, 6);
  expect_latest("clCreateFromGLTexture3D", {1, 2, 3, 6});
  const cl::BufferRenderGL target(context, 1, 7);
  expect_latest("clCreateFromGLRenderbuffer", {1, 7});
  const cl::BufferGL buffer(context, 1, 8);
  expect_latest("clCreateFromGLBuffer", {1, 8});

  cl_gl_object_type type = 0;
  cl_GLuint name = 0;
  buffer.getObjectInfo(&type, &name);
  EXPECT_EQ((Numbers{type, name}), (Numbers{CL_GL_OBJECT_BUFFER, 8}));

  const std::vector<cl::Memory> objects = {texture, target, buffer};
  std::vector<cl::Event> events(1);
  queue.enqueueAcquireGLObjects(&objects, nullptr, &events[0]);
  expect_latest("clEnqueueAcquireGLObjects", {3, 0});
  queue.enqueueReleaseGLObjects(&objects, &events);
  expect_latest("clEnqueueReleaseGLObjects", {3, 1});
  queue.enqueueWaitForEvents(events);
  expect_latest("clEnqueueWaitForEvents", {1});
}

TEST_F(OnFake, Direct3dBuffersAreSharedWhereTheExtensionIs) {
  ID3D10Buffer resource;
  std::vector<cl::Device> devices;
  platforms[1].getDevices(CL_D3D10_DEVICE_KHR, &resource, CL_ALL_DEVICES_FOR_D3D10_KHR, &devices);
  EXPECT_EQ(driver.numbers, (Numbers{CL_D3D10_DEVICE_KHR, CL_ALL_DEVICES_FOR_D3D10_KHR}));
  clRetainDevice(devices.at(0)());  // The fake counts root devices, whose release is a no-op.

  const cl::BufferD3D10 buffer(context, 1, &resource);
  expect_latest("clCreateFromD3D10BufferKHR", {1, reinterpret_cast<std::uintptr_t>(&resource)});
  const std::vector<cl::Memory> objects = {buffer};
  queue.enqueueAcquireD3D10Objects(&objects);
  expect_latest("clEnqueueAcquireD3D10ObjectsKHR", {1, 0});
  queue.enqueueReleaseD3D10Objects(&objects);
  expect_latest("clEnqueueReleaseD3D10ObjectsKHR", {1, 0});

  const cl::Context old(CL_DEVICE_TYPE_GPU);
  EXPECT_EQ(STATUS_STORED(cl::BufferD3D10(old, 1, &resource, &err)), CL_INVALID_OPERATION);
  EXPECT_EQ(STATUS_RETURNED(cl::CommandQueue(old).enqueueAcquireD3D10Objects()),
            CL_INVALID_OPERATION);
  EXPECT_EQ(STATUS_RETURNED(platforms[2].getDevices(0, nullptr, 0, &devices)),
            CL_INVALID_OPERATION);
}

TEST_F(OnFake, ABufferFromARangeStopsAtItsFirstFailure) {
  const int values[] = {1, 2, 3};
  for (const char* call :
       {"clCreateCommandQueue", "clGetCommandQueueInfo", "clRetainContext", "clCreateBuffer",
        "clEnqueueMapBuffer", "clEnqueueUnmapMemObject", "clWaitForEvents"}) {
    driver.failing = call;
    cl::Buffer buffer;
    EXPECT_EQ(STATUS_STORED(buffer = cl::Buffer(context, values, values + 3, true, false, &err)),
              CL_OUT_OF_RESOURCES)
        << call;
    EXPECT_EQ(buffer(), nullptr) << call;
  }
}

TEST_F(OnFake, InjectedFailuresComeOut) {
  driver.failing = "clUnloadPlatformCompiler";
  EXPECT_EQ(STATUS_RETURNED(platforms[1].unloadCompiler()), CL_OUT_OF_RESOURCES);
  driver.failing = "clUnloadCompiler";
  EXPECT_EQ(STATUS_RETURNED(cl::UnloadCompiler()), CL_OUT_OF_RESOURCES);

  driver.failing = "clEnqueueNDRangeKernel";
  cl::make_kernel<> launch(cl::Program(""), "f");
  cl::Event event;
  EXPECT_EQ(STATUS_RETURNED((event = launch(cl::EnqueueArgs(1)), launch.getError())),
            CL_OUT_OF_RESOURCES);
  EXPECT_EQ(event(), nullptr);

  const cl::Device device = cl::Device::getDefault();
  driver.failing = "clGetDeviceInfo";
  cl_ulong value = 0;
  EXPECT_EQ(STATUS_STORED(value = device.getInfo<CL_DEVICE_GLOBAL_MEM_SIZE>(&err)),
            CL_OUT_OF_RESOURCES);
  EXPECT_EQ(value, 0U);
}

TEST_F(OnFake, DestructorsAndMovesNeverThrow) {
  driver.failing = "clReleaseMemObject";
  {
    cl::Buffer buffer(context, 0, 4);
    buffer = cl::Buffer(context, 0, 4);
  }
  EXPECT_EQ(times_called("clReleaseMemObject"), 2);
  driver.references -= 2;
}

TEST_F(OnFake, AFailedLinkKeepsItsLog) {
  const cl::Program part("");
  driver.failing = "clLinkProgram";
#ifdef __CL_ENABLE_EXCEPTIONS
  try {
    cl::linkProgram(part, part);
    FAIL() << "nothing was thrown";
  } catch (const cl::Error& error) {
    EXPECT_EQ(error.message(), "clLinkProgram: CL_OUT_OF_RESOURCES (-5)\nthe log");
  }
#else
  const cl::Program linked = cl::linkProgram(part, part);
  ASSERT_NE(linked(), nullptr);
  EXPECT_EQ(linked.getBuildInfo<CL_PROGRAM_BUILD_LOG>(cl::Device::getDefault()), "the log");
#endif
}

TEST_F(OnFake, ALaunchAllocatesNothingAndMakesNoSpareCalls) {
  const cl::Buffer buffer(context, 0, 4);
  cl::Kernel kernel(cl::Program(""), "f");
  cl::make_kernel<cl::Buffer, int> typed(kernel);
  cl::KernelFunctor bound = kernel.bind(queue, 8, 4);
  const cl::EnqueueArgs fixed(queue, 8);
  std::vector<cl::Event> events = {typed(fixed, buffer, 1), typed(fixed, buffer, 1)};
  typed(cl::EnqueueArgs(events, 8), buffer, 1);  // A thread's first wait list allocates.

  const std::size_t before = driver.allocations;
  kernel.setArg(0, buffer);
  queue.enqueueNDRangeKernel(kernel, cl::NullRange, 8, 4, &events, &events[0]);
  bound(buffer, 1, &events);
  typed(cl::EnqueueArgs(8), buffer, 1);
  typed(cl::EnqueueArgs(queue, events[0], 8), buffer, 1);
  typed(cl::EnqueueArgs(queue, events, 8), buffer, 1);
  driver.calls.clear();
  typed(fixed, buffer, 1);
  EXPECT_EQ(driver.allocations - before, 0U);
  EXPECT_EQ(driver.calls, (Calls{"clSetKernelArg", "clSetKernelArg", "clEnqueueNDRangeKernel",
                                 "clReleaseEvent"}));
}

}  // namespace
}  // namespace subtile::cl_test
