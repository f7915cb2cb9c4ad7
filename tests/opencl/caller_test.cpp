// A program that has a context, queues and buffers of its own.

#define CL_TARGET_OPENCL_VERSION 120
#include <CL/cl.h>
#include <dlfcn.h>

#include <algorithm>
#include <atomic>
#include <memory>
#include <thread>
#include <vector>

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <subtile/check.hpp>
#include <subtile/subtile.hpp>

// The library finds this program's functions before the loader's. These count its builds, and list
// a platform without devices before the real ones.
namespace {

std::atomic<int> builds = 0;
std::atomic<int> searches_of_empty_platform = 0;
auto* const kEmptyPlatform = reinterpret_cast<cl_platform_id>(&searches_of_empty_platform);

template <class Function>
Function* real(Function& /*own*/, const char* name) {
  static void* const loader = dlopen("libOpenCL.so.1", RTLD_NOW);
  return reinterpret_cast<Function*>(dlsym(loader, name));
}

}  // namespace

cl_int clGetPlatformIDs(cl_uint num_entries, cl_platform_id* platforms, cl_uint* num_platforms) {
  if (platforms != nullptr) *platforms++ = kEmptyPlatform;
  const cl_int status = real(clGetPlatformIDs, __func__)(platforms != nullptr ? num_entries - 1 : 0,
                                                         platforms, num_platforms);
  if (num_platforms != nullptr) ++*num_platforms;
  return status;
}

cl_int clGetDeviceIDs(cl_platform_id platform, cl_device_type device_type, cl_uint num_entries,
                      cl_device_id* devices, cl_uint* num_devices) {
  if (platform != kEmptyPlatform) {
    return real(clGetDeviceIDs, __func__)(platform, device_type, num_entries, devices, num_devices);
  }
  ++searches_of_empty_platform;
  return CL_DEVICE_NOT_FOUND;
}

cl_int clBuildProgram(cl_program program, cl_uint num_devices, const cl_device_id* device_list,
                      const char* options, void(CL_CALLBACK* pfn_notify)(cl_program, void*),
                      void* user_data) {
  ++builds;
  return real(clBuildProgram, __func__)(program, num_devices, device_list, options, pfn_notify,
                                        user_data);
}

namespace subtile {
namespace {

using ::testing::HasSubstr;
using ::testing::ThrowsMessage;

// K is ragged, so that each product also stages x in scratch memory.
constexpr std::int64_t kM = 3;
constexpr std::int64_t kN = 40;
constexpr std::int64_t kK = 200;

class Caller : public ::testing::Test {
 protected:
  void SetUp() override {
    const std::vector<Device> all = devices();
    const auto found = std::ranges::find(all, DeviceKind::kOpenCl, &Device::kind);
    if (found == all.end()) GTEST_SKIP() << "there is no OpenCL device";
    listed_ = *found;
    id_ = opencl_handles(listed_).device;
    // One for all tests, since each context builds its own kernels.
    static auto* const shared = clCreateContext(nullptr, 1, &id_, nullptr, nullptr, nullptr);
    context_ = shared;
    device_ = opencl_device(context_, id_);
  }

  std::shared_ptr<_cl_command_queue> make_queue(cl_context context,
                                                cl_command_queue_properties properties = 0) const {
    return {clCreateCommandQueue(context, id_, properties, nullptr), clReleaseCommandQueue};
  }

  /// A view of a new buffer of `floats`, which it owns.
  Tensor wrap(cl_context context, std::size_t floats, const Extents& shape) const {
    cl_mem buffer = clCreateBuffer(context, 0, floats * sizeof(float), nullptr, nullptr);
    return view(buffer, shape, "f32", device_,
                std::shared_ptr<_cl_mem>(buffer, clReleaseMemObject));
  }

  Device listed_;
  Device device_;
  cl_device_id id_ = nullptr;
  cl_context context_ = nullptr;
  Tensor packed_ = random({kN, kK}, "f16");
};

TEST(Platforms, OneWithoutDevicesHidesNoOther) {
  cl_platform_id platform = nullptr;
  cl_uint count = 0;
  if (real(clGetPlatformIDs, "clGetPlatformIDs")(1, &platform, nullptr) != CL_SUCCESS ||
      clGetDeviceIDs(platform, CL_DEVICE_TYPE_ALL, 0, nullptr, &count) != CL_SUCCESS) {
    GTEST_SKIP() << "there is no OpenCL device";
  }
  EXPECT_GT(std::ranges::count(devices(), DeviceKind::kOpenCl, &Device::kind), 0);
  EXPECT_GT(searches_of_empty_platform, 0);
}

TEST_F(Caller, OnlyTheFirstPrepareOfAFormatBuilds) {
  const Weights weights = prepare(packed_, device_);
  const int before = builds;
  EXPECT_GT(before, 0);
  for (const Weights& each : {weights, prepare(random({7, 512}, "f16"), device_)}) {
    for (const char* format : {"f16", "bf16", "f32"}) {
      for (const std::int64_t m : {1, 2, 5, 17, 64, 300}) {
        matmul(to(random({m, each.shape()[1]}, format), device_), each);
      }
    }
  }
  synchronize(device_);
  EXPECT_EQ(builds, before);
}

TEST_F(Caller, AContextIsOneDevice) {
  EXPECT_NE(device_, listed_);
  EXPECT_EQ(opencl_device(context_, id_), device_);
  EXPECT_EQ(opencl_handles(device_).context, context_);
  EXPECT_EQ(opencl_device(opencl_handles(listed_).context, id_), listed_);
  EXPECT_THAT(devices(), ::testing::Contains(device_));
}

TEST_F(Caller, AProductTakesItsPlaceInTheQueueWithoutWaiting) {
  const auto queue = make_queue(context_);
  const Weights weights = prepare(packed_, device_);
  const Tensor host_x = random({kM, kK}, "f32");
  const Tensor host_y = empty({kM, kN}, "f32");
  const Tensor x = wrap(context_, kM * kK, host_x.shape());
  const Tensor y = wrap(context_, kM * kN, host_y.shape());
  const Tensor workspace = empty({workspace_bytes(x, weights)}, "u8", device_);

  // x arrives only after matmul has returned.
  cl_event gate = clCreateUserEvent(context_, nullptr);
  ASSERT_EQ(clEnqueueWriteBuffer(queue.get(), static_cast<cl_mem>(x.data()), CL_FALSE, 0, x.bytes(),
                                 host_x.data(), 1, &gate, nullptr),
            CL_SUCCESS);
  matmul(x, weights, y, {.stream = {queue.get()}, .workspace = workspace});
  clSetUserEventStatus(gate, CL_COMPLETE);
  ASSERT_EQ(clEnqueueReadBuffer(queue.get(), static_cast<cl_mem>(y.data()), CL_TRUE, 0, y.bytes(),
                                host_y.data(), 0, nullptr, nullptr),
            CL_SUCCESS);
  clReleaseEvent(gate);

  EXPECT_LT(Reference(host_x, packed_).check(host_y).error, 2e-5);
}

TEST_F(Caller, ThreadsShareKernelsOnSharedAndSeparateQueues) {
  constexpr int kThreads = 4;
  constexpr int kRuns = 50;
  const std::vector queues = {make_queue(context_), make_queue(context_)};
  const Weights weights = prepare(packed_, device_);
  std::vector<double> worst(kThreads);
  std::vector<std::jthread> callers;
  callers.reserve(kThreads);
  for (int index = 0; index < kThreads; ++index) {
    callers.emplace_back([&, index] {
      const Stream stream{queues[index % 2].get()};
      const Tensor x = to(random({kM, kK}, "f32", index), device_);
      const Reference reference(x, packed_);
      std::vector<Tensor> results;
      results.reserve(kRuns);
      for (int run = 0; run < kRuns; ++run)
        results.push_back(matmul(x, weights, {.stream = stream}));
      synchronize(device_, stream);
      for (const Tensor& y : results)
        worst[index] = std::max(worst[index], reference.check(y).error);
    });
  }
  callers.clear();
  EXPECT_THAT(worst, ::testing::Each(::testing::Lt(2e-5)));
}

TEST_F(Caller, WrongHandlesAreNamed) {
  const Weights weights = prepare(packed_, device_);
  const Tensor x = wrap(context_, kM * kK, {kM, kK});
  cl_context other = opencl_handles(listed_).context;
  const auto error_of = [](auto call) -> std::string {
    try {
      call();
    } catch (const Error& error) {
      return error.what();
    }
    return "no error";
  };

  EXPECT_EQ(error_of([&] { matmul(x, weights, wrap(context_, 100, {kM, kN})); }),
            "y needs 480 bytes, but its OpenCL buffer has 400");
  EXPECT_THAT(error_of([&] { matmul(wrap(other, kM * kK, {kM, kK}), weights); }),
              HasSubstr("x is a buffer of another OpenCL context"));
  EXPECT_THAT(error_of([&] { matmul(x, weights, {.stream = {make_queue(other).get()}}); }),
              HasSubstr("a queue of another OpenCL context"));
  const auto unordered = make_queue(context_, CL_QUEUE_OUT_OF_ORDER_EXEC_MODE_ENABLE);
  EXPECT_THAT(error_of([&] { matmul(x, weights, {.stream = {unordered.get()}}); }),
              HasSubstr("out-of-order"));
  EXPECT_THAT(error_of([&] { opencl_device(nullptr, id_); }), HasSubstr("CL_INVALID_CONTEXT"));
  EXPECT_THAT(error_of([&] { opencl_device(context_, nullptr); }), HasSubstr("not one of the"));
  EXPECT_EQ(error_of([&] { opencl_handles(Device()); }), "cpu is not an OpenCL device");
}

TEST_F(Caller, SubBuffersThatOverlapAreRefused) {
  // A multiple of any device's alignment for sub-buffers, and shorter than x.
  constexpr std::size_t kStepBytes = 2048;
  const Tensor whole = wrap(context_, 4096, {4096});
  const auto part = [&](std::size_t step, const Extents& shape) {
    const cl_buffer_region region{step * kStepBytes, shape[0] * shape[1] * sizeof(float)};
    cl_mem buffer = clCreateSubBuffer(static_cast<cl_mem>(whole.data()), 0,
                                      CL_BUFFER_CREATE_TYPE_REGION, &region, nullptr);
    return view(buffer, shape, "f32", device_,
                std::shared_ptr<_cl_mem>(buffer, clReleaseMemObject));
  };
  const auto says = [](const char* cause) { return ThrowsMessage<Error>(HasSubstr(cause)); };
  const Weights weights = prepare(packed_, device_);
  const Tensor values = random({kM, kK}, "f32");
  const Tensor x = part(0, {kM, kK});
  const Tensor y = part(2, {kM, kN});
  copy(x, values);
  matmul(x, weights, y);
  EXPECT_LT(Reference(values, packed_).check(y).error, 2e-5);

  EXPECT_THAT([&] { matmul(x, weights, part(1, {kM, kN})); }, says("y shares memory with x"));
  EXPECT_THAT([&] { matmul(x, weights, whole.slice(0, 0, kM * kN).reshape({kM, kN})); },
              says("y shares memory with x"));
  EXPECT_THAT([&] { copy(part(1, {kM, kK}), x); }, says("overlap"));
}

TEST_F(Caller, KernelsKeepToTheFlagsOfBuffers) {
  const auto flagged = [&](cl_mem_flags flags, const Extents& shape, void* host = nullptr) {
    cl_mem buffer =
        clCreateBuffer(context_, flags, shape[0] * shape[1] * sizeof(float), host, nullptr);
    return view(buffer, shape, "f32", device_,
                std::shared_ptr<_cl_mem>(buffer, clReleaseMemObject));
  };
  const auto says = [](const char* cause) { return ThrowsMessage<Error>(HasSubstr(cause)); };
  const Weights weights = prepare(packed_, device_);
  const Tensor values = random({kM, kK}, "f32");
  const Tensor x = flagged(CL_MEM_READ_ONLY, {kM, kK});
  const Tensor y = flagged(CL_MEM_WRITE_ONLY, {kM, kN});
  copy(x, values);
  matmul(x, weights, y);
  EXPECT_LT(Reference(values, packed_).check(y).error, 2e-5);

  EXPECT_THAT([&] { matmul(x, weights, y, {.accumulate = true}); }, says("y is read"));
  EXPECT_THAT([&] { matmul(x, weights, flagged(CL_MEM_READ_ONLY, {kM, kN})); },
              says("y is written"));
  EXPECT_THAT([&] { matmul(flagged(CL_MEM_WRITE_ONLY, {kM, kK}), weights); }, says("x is read"));
  EXPECT_THAT([&] { fill(x, 1); }, says("the target is written"));
  EXPECT_THAT([&] { copy(empty({kM, kN}, "f16", device_), y); }, says("the source is read"));

  void* const odd = static_cast<float*>(values.data()) + 1;
  EXPECT_THAT([&] { matmul(flagged(CL_MEM_USE_HOST_PTR, {1, kK}, odd), weights); },
              says("multiple of 16 bytes"));
}

TEST_F(Caller, ABufferAboveTheLimitGivesBothSizes) {
  cl_ulong limit = 0;
  clGetDeviceInfo(id_, CL_DEVICE_MAX_MEM_ALLOC_SIZE, sizeof limit, &limit, nullptr);
  const auto bytes = static_cast<std::int64_t>(limit / 4 + 1) * 4;  // Buffers are whole words.
  EXPECT_THAT([&] { empty({bytes}, "u8", device_); },
              ThrowsMessage<Error>(::testing::AllOf(HasSubstr(std::to_string(bytes)),
                                                    HasSubstr(std::to_string(limit)))));
}

}  // namespace
}  // namespace subtile
