// Ownership, queries, devices and programs, on a real driver.
#include <algorithm>
#include <string>
#include <type_traits>
#include <utility>

#include "cl/on_driver.hpp"

namespace subtile::cl_test {
namespace {

using Ownership = OnDriver;
using Queries = OnDriver;
using Devices = OnDriver;
using Programs = OnDriver;

template <cl_int kCountName, typename Object>
void expect_counted(const Object& object) {
  const auto count = [&] { return object.template getInfo<kCountName>(); };
  const cl_uint base = count();
  {
    Object copy = object;
    const Object& same = copy;
    copy = same;
    EXPECT_EQ(count(), base + 1);

    Object moved = std::move(copy);
    EXPECT_EQ(copy(), nullptr);  // NOLINT(bugprone-use-after-move): the promise under test
    EXPECT_EQ(count(), base + 1);

    copy = cl::retained<Object>(object());
    EXPECT_EQ(count(), base + 2);
    moved = std::exchange(copy(), nullptr);  // Releases its own reference and adopts the other.
    EXPECT_EQ(count(), base + 1);
    const Object adopter(std::exchange(moved(), nullptr));
    EXPECT_EQ(count(), base + 1);
  }
  EXPECT_EQ(count(), base);
}

TEST_F(Ownership, CopiesRetainMovesDoNotAndRawHandlesAreAdopted) {
  expect_counted<CL_CONTEXT_REFERENCE_COUNT>(cl::Context(device));
  expect_counted<CL_QUEUE_REFERENCE_COUNT>(queue);
  expect_counted<CL_MEM_REFERENCE_COUNT>(cl::Buffer(context, CL_MEM_READ_WRITE, 16));
  expect_counted<CL_EVENT_REFERENCE_COUNT>(cl::UserEvent(context));
  expect_counted<CL_PROGRAM_REFERENCE_COUNT>(program());
  expect_counted<CL_KERNEL_REFERENCE_COUNT>(cl::Kernel(program(), "foo"));
  expect_counted<CL_SAMPLER_REFERENCE_COUNT>(
      cl::Sampler(context, CL_FALSE, CL_ADDRESS_NONE, CL_FILTER_NEAREST));
}

TEST_F(Ownership, AQueryRetainsItsResultAndReleasesWhatItReplaces) {
  const cl::Context own(device);
  const cl::Buffer buffer(own, CL_MEM_READ_WRITE, 16);
  const cl_uint base = own.getInfo<CL_CONTEXT_REFERENCE_COUNT>();
  {
    cl::Context found = buffer.getInfo<CL_MEM_CONTEXT>();
    EXPECT_EQ(found(), own());
    EXPECT_EQ(buffer.getInfo(CL_MEM_CONTEXT, &found), CL_SUCCESS);
    EXPECT_EQ(own.getInfo<CL_CONTEXT_REFERENCE_COUNT>(), base + 1);
  }
  EXPECT_EQ(own.getInfo<CL_CONTEXT_REFERENCE_COUNT>(), base);
  EXPECT_EQ(buffer.getInfo<CL_MEM_ASSOCIATED_MEMOBJECT>()(), nullptr);
}

TEST_F(Ownership, AnOutputEventIsReplacedOnlyOnSuccess) {
  const cl::Buffer buffer(CL_MEM_READ_WRITE, 16);
  const cl::UserEvent held(context);
  held.setStatus(CL_COMPLETE);
  const cl_uint base = held.getInfo<CL_EVENT_REFERENCE_COUNT>();
  int value = 0;

  cl::Event event = held;
  EXPECT_EQ(
      STATUS_RETURNED(queue.enqueueReadBuffer(buffer, CL_TRUE, 64, 4, &value, nullptr, &event)),
      CL_INVALID_VALUE);
  EXPECT_EQ(event(), held());
  queue.enqueueReadBuffer(buffer, CL_TRUE, 0, 4, &value, nullptr, &event);
  EXPECT_EQ(event.getInfo<CL_EVENT_COMMAND_TYPE>(), cl_uint{CL_COMMAND_READ_BUFFER});

  event = held;
  void* mapped = cl::enqueueMapBuffer(buffer, CL_TRUE, CL_MAP_READ, 0, 4, nullptr, &event);
  EXPECT_EQ(held.getInfo<CL_EVENT_REFERENCE_COUNT>(), base);
  EXPECT_EQ(cl::enqueueUnmapMemObject(buffer, mapped), CL_SUCCESS);
  EXPECT_EQ(cl::finish(), CL_SUCCESS);
}

TEST_F(Queries, StringsHaveNoTrailingNul) {
  const cl::Kernel kernel(program(), "foo");
  const std::string name = kernel.getInfo<CL_KERNEL_FUNCTION_NAME>();
  EXPECT_EQ(name, "foo");
  EXPECT_EQ(name.size(), 3U);
  char array[8] = "xxxxxxx";
  kernel.getInfo(CL_KERNEL_FUNCTION_NAME, &array);
  EXPECT_STREQ(array, "foo");
}

TEST_F(Queries, ResultsLargerThanAStackFit) {
  const std::string source(32 << 20, ' ');
  EXPECT_EQ(cl::Program(source).getInfo<CL_PROGRAM_SOURCE>().size(), source.size());
}

template <typename T>
struct Element {
  static constexpr std::size_t kBytes = 0;
};
template <typename T>
struct Element<std::vector<T>> {
  static constexpr std::size_t kBytes = sizeof(typename cl::detail::Unwrap<T>::Raw);
};
template <>
struct Element<std::string> : Element<std::vector<char>> {};

struct TypeSize {
  cl_uint name;
  std::size_t whole;
  std::size_t element;  // Zero unless it is an array.
};

// Fails to compile if a name in the range has no type.
template <typename Family, cl_int kFirst, cl_int... kSteps>
std::vector<TypeSize> sizes_from(std::integer_sequence<cl_int, kSteps...> /*steps*/) {
  using cl::detail::Info;
  // NOLINTNEXTLINE(bugprone-sizeof-expression,bugprone-sizeof-container): results of every type
  return {{kFirst + kSteps, sizeof(typename cl::detail::Unwrap<Info<Family, kFirst + kSteps>>::Raw),
           Element<Info<Family, kFirst + kSteps>>::kBytes}...};
}

template <typename Family, cl_int kFirst, cl_int kLast, typename Function, typename... Subject>
void expect_sizes(Function function, Subject... subject) {
  int answers = 0;
  for (const TypeSize& type :
       sizes_from<Family, kFirst>(std::make_integer_sequence<cl_int, kLast - kFirst + 1>())) {
    std::size_t bytes = 0;
    // A driver may refuse a name, such as that of half precision.
    if (function(subject..., type.name, 0, nullptr, &bytes) != CL_SUCCESS) continue;
    ++answers;
    EXPECT_TRUE(type.element != 0 ? bytes % type.element == 0 : bytes == type.whole)
        << "query 0x" << std::hex << type.name << " has 0x" << bytes << " bytes";
  }
  EXPECT_GT(answers, 0);
}

TEST_F(Queries, EveryNameHasATypeOfTheSizeThatTheDriverGives) {
  namespace tags = cl::detail;
  const cl::Buffer buffer(CL_MEM_READ_WRITE, 16);
  const cl::Image2D image(context, CL_MEM_READ_ONLY, {CL_RGBA, CL_FLOAT}, 2, 2);
  const cl::Sampler sampler(context, CL_FALSE, CL_ADDRESS_NONE, CL_FILTER_NEAREST);
  const cl::Kernel kernel(program(), "foo");
  const cl::UserEvent event(context);
  event.setStatus(CL_COMPLETE);
  expect_sizes<tags::cl_platform_info, CL_PLATFORM_PROFILE, CL_PLATFORM_EXTENSIONS>(
      clGetPlatformInfo, cl::Platform::getDefault()());
  expect_sizes<tags::cl_device_info, CL_DEVICE_TYPE, CL_DEVICE_PRINTF_BUFFER_SIZE>(clGetDeviceInfo,
                                                                                   device());
  expect_sizes<tags::cl_context_info, CL_CONTEXT_REFERENCE_COUNT, CL_CONTEXT_NUM_DEVICES>(
      clGetContextInfo, context());
  expect_sizes<tags::cl_command_queue_info, CL_QUEUE_CONTEXT, CL_QUEUE_PROPERTIES>(
      clGetCommandQueueInfo, queue());
  expect_sizes<tags::cl_mem_info, CL_MEM_TYPE, CL_MEM_OFFSET>(clGetMemObjectInfo, buffer());
  expect_sizes<tags::cl_image_info, CL_IMAGE_FORMAT, CL_IMAGE_NUM_SAMPLES>(clGetImageInfo, image());
  expect_sizes<tags::cl_sampler_info, CL_SAMPLER_REFERENCE_COUNT, CL_SAMPLER_FILTER_MODE>(
      clGetSamplerInfo, sampler());
  expect_sizes<tags::cl_program_info, CL_PROGRAM_REFERENCE_COUNT, CL_PROGRAM_KERNEL_NAMES>(
      clGetProgramInfo, program()());
  expect_sizes<tags::cl_program_build_info, CL_PROGRAM_BUILD_STATUS, CL_PROGRAM_BINARY_TYPE>(
      clGetProgramBuildInfo, program()(), device());
  expect_sizes<tags::cl_kernel_info, CL_KERNEL_FUNCTION_NAME, CL_KERNEL_ATTRIBUTES>(clGetKernelInfo,
                                                                                    kernel());
  expect_sizes<tags::cl_kernel_work_group_info, CL_KERNEL_LOCAL_MEM_SIZE,
               CL_KERNEL_GLOBAL_WORK_SIZE>(clGetKernelWorkGroupInfo, kernel(), device());
  expect_sizes<tags::cl_event_info, CL_EVENT_COMMAND_QUEUE, CL_EVENT_CONTEXT>(clGetEventInfo,
                                                                              event());
}

TEST_F(Queries, KernelsDescribeThemselves) {
  const cl::Kernel kernel(program(), "mirror");
  const cl::size_t<3> group = kernel.getWorkGroupInfo<CL_KERNEL_COMPILE_WORK_GROUP_SIZE>(device);
  EXPECT_EQ((std::vector<std::size_t>{group[0], group[1], group[2]}),
            (std::vector<std::size_t>{4, 1, 1}));
  EXPECT_GE(kernel.getWorkGroupInfo<CL_KERNEL_WORK_GROUP_SIZE>(device), 4U);
  EXPECT_EQ(kernel.getInfo<CL_KERNEL_PROGRAM>()(), program()());

  const cl::Program described("kernel void f(global int* values, local float* staged) {}");
  described.build({device}, "-cl-kernel-arg-info");
  const cl::Kernel f(described, "f");
  EXPECT_EQ(f.getArgInfo<CL_KERNEL_ARG_NAME>(1), "staged");
  EXPECT_EQ(f.getArgInfo<CL_KERNEL_ARG_ADDRESS_QUALIFIER>(1), cl_uint{CL_KERNEL_ARG_ADDRESS_LOCAL});
}

TEST_F(Devices, PlatformsAndDefaultsAgree) {
  std::vector<cl::Platform> platforms;
  ASSERT_EQ(cl::Platform::get(&platforms), CL_SUCCESS);
  cl_int err = kUnset;
  EXPECT_EQ(cl::Platform::get(&err)(), platforms[0]());
  EXPECT_EQ(err, CL_SUCCESS);

  const cl::Platform platform = cl::Platform::getDefault();
  std::vector<cl::Device> devices;
  ASSERT_EQ(platform.getDevices(CL_DEVICE_TYPE_ALL, &devices), CL_SUCCESS);
  EXPECT_EQ(devices[0].getInfo<CL_DEVICE_PLATFORM>(), device.getInfo<CL_DEVICE_PLATFORM>());
  EXPECT_EQ(cl::Context(devices).getInfo<CL_CONTEXT_DEVICES>().size(), devices.size());
  EXPECT_EQ(cl::CommandQueue::getDefault().getInfo<CL_QUEUE_DEVICE>()(), device());
  EXPECT_EQ(cl::CommandQueue::getDefault().getInfo<CL_QUEUE_CONTEXT>()(), context());
  EXPECT_EQ(cl::CommandQueue(context).getInfo<CL_QUEUE_DEVICE>()(), device());
}

TEST_F(Devices, SubDevicesAreCounted) {
  const auto kinds = device.getInfo<CL_DEVICE_PARTITION_PROPERTIES>();
  if (std::count(kinds.begin(), kinds.end(), CL_DEVICE_PARTITION_EQUALLY) == 0 ||
      device.getInfo<CL_DEVICE_MAX_COMPUTE_UNITS>() < 2) {
    GTEST_SKIP() << "the device cannot be partitioned";
  }
  const cl_device_partition_property equally[] = {CL_DEVICE_PARTITION_EQUALLY, 1, 0};
  std::vector<cl::Device> parts;
  ASSERT_EQ(device.createSubDevices(equally, &parts), CL_SUCCESS);
  ASSERT_EQ(parts.size(), device.getInfo<CL_DEVICE_MAX_COMPUTE_UNITS>());
  EXPECT_EQ(parts[1].getInfo<CL_DEVICE_PARENT_DEVICE>(), device());
  EXPECT_EQ(parts[1].getInfo<CL_DEVICE_REFERENCE_COUNT>(), 1U);
  expect_counted<CL_DEVICE_REFERENCE_COUNT>(parts[1]);
}

TEST_F(Programs, CreateKernelsHoldsOneReferenceToEach) {
  std::vector<cl::Kernel> kernels;
  ASSERT_EQ(program().createKernels(&kernels), CL_SUCCESS);
  ASSERT_EQ(kernels.size(), 3U);
  for (const cl::Kernel& kernel : kernels)
    EXPECT_EQ(kernel.getInfo<CL_KERNEL_REFERENCE_COUNT>(), 1U);
}

TEST_F(Programs, AFailedBuildKeepsItsLog) {
  const std::string source = "kernel void f() { undeclared_name = 1; }";
#ifdef __CL_ENABLE_EXCEPTIONS
  try {
    const cl::Program broken(source, true);
    FAIL() << "nothing was thrown";
  } catch (const cl::Error& error) {
    EXPECT_STREQ(error.what(), "clBuildProgram");
    EXPECT_STREQ(error.name(), "CL_BUILD_PROGRAM_FAILURE");
    EXPECT_NE(std::string(error.buildLog()).find("undeclared_name"), std::string::npos);
    EXPECT_EQ(error.message(),
              std::string("clBuildProgram: CL_BUILD_PROGRAM_FAILURE (-11)\n") + error.buildLog());
  }
#else
  cl_int err = kUnset;
  const cl::Program broken(source, true, &err);
  EXPECT_EQ(err, CL_BUILD_PROGRAM_FAILURE);
  EXPECT_NE(broken.getBuildInfo<CL_PROGRAM_BUILD_LOG>(device).find("undeclared_name"),
            std::string::npos);
#endif
}

TEST_F(Programs, BinariesLoadAndRun) {
  const cl::Context own(device);
  const cl::Program built(own, "kernel void f(global int* values) { values[0] = 42; }", true);
  const std::size_t bytes = built.getInfo<CL_PROGRAM_BINARY_SIZES>().at(0);
  std::string binary(bytes, '\0');
  std::vector<char*> arrays = {binary.data()};
  ASSERT_EQ(built.getInfo(CL_PROGRAM_BINARIES, &arrays), CL_SUCCESS);
  char* const allocated = built.getInfo<CL_PROGRAM_BINARIES>().at(0);
  EXPECT_TRUE(std::string(allocated, bytes) == binary);
  delete[] allocated;
  std::vector<unsigned char> again(bytes);
  std::vector<unsigned char*> unsigned_arrays = {again.data()};
  built.getInfo(CL_PROGRAM_BINARIES, &unsigned_arrays);
  EXPECT_TRUE(std::string(again.begin(), again.end()) == binary);

  std::vector<cl_int> statuses(3, kUnset);
  const cl::Program::Binaries binaries(1, {binary.data(), bytes});
  const cl::Program loaded(context, {device}, binaries, &statuses);
  EXPECT_EQ(statuses, Ints{CL_SUCCESS});
  ASSERT_EQ(loaded.build({device}), CL_SUCCESS);
  const cl::Buffer buffer = upload({0});
  cl::make_kernel<cl::Buffer>(loaded, "f")(cl::EnqueueArgs(queue, 1), buffer);
  EXPECT_EQ(download(buffer), Ints{42});

  EXPECT_EQ(STATUS_STORED(cl::Program(context, {device, device}, binaries, nullptr, &err)),
            CL_INVALID_VALUE);
}

TEST_F(Programs, CompileAndLink) {
  const cl::Program callee("int times(int x) { return x * FACTOR; }");
  const cl::Program caller(
      "int times(int x); kernel void f(global int* v) { v[0] = times(v[0]); }");
  ASSERT_EQ(callee.compile("-DFACTOR=6"), CL_SUCCESS);
  ASSERT_EQ(caller.compile(), CL_SUCCESS);
  const cl::Buffer buffer = upload({7});
  for (const cl::Program& linked :
       {cl::linkProgram(callee, caller), cl::linkProgram({callee, caller})}) {
    cl::make_kernel<cl::Buffer>(linked, "f")(cl::EnqueueArgs(queue, 1), buffer).wait();
  }
  EXPECT_EQ(download(buffer), Ints{252});
}

TEST_F(Programs, AreMadeFromBuiltInKernels) {
  const std::string names = device.getInfo<CL_DEVICE_BUILT_IN_KERNELS>();
  if (names.empty()) GTEST_SKIP() << "the device has no built-in kernels";
  const std::string first = names.substr(0, names.find(';'));
  cl_int err = kUnset;
  const cl::Program built_in(context, {device}, first, &err);
  ASSERT_EQ(err, CL_SUCCESS);
  EXPECT_EQ(built_in.getInfo<CL_PROGRAM_CONTEXT>()(), context());
}

TEST(Errors, NameTheirCode) {
  EXPECT_STREQ(cl::errorName(CL_INVALID_KERNEL_ARGS), "CL_INVALID_KERNEL_ARGS");
  EXPECT_STREQ(cl::errorName(CL_PLATFORM_NOT_FOUND_KHR), "CL_PLATFORM_NOT_FOUND_KHR");
  EXPECT_STREQ(cl::errorName(kUnset), "unknown OpenCL error");
#ifdef __CL_ENABLE_EXCEPTIONS
  static_assert(std::is_nothrow_copy_constructible_v<cl::Error>);
  EXPECT_STREQ(cl::Error(CL_INVALID_VALUE).what(), "empty");
  EXPECT_EQ(cl::Error(CL_INVALID_VALUE, "mine").message(), "mine: CL_INVALID_VALUE (-30)");
#endif
}

}  // namespace
}  // namespace subtile::cl_test
