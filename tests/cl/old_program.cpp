// A program in the style of its day, built under several sets of configuration macros.
#include "user_types.hpp"

#include <CL/cl.hpp>

#include "plain_check.hpp"

#ifndef CL_HPP_
#error "programs test for this guard"
#endif

void check_every_call();

// Programs add helpers of their own to the namespace.
namespace cl {
inline bool isNamed(const Kernel& kernel, const char* name) {
  return std::strcmp(kernel.getInfo<CL_KERNEL_FUNCTION_NAME>().c_str(), name) == 0;
}
}  // namespace cl

// And they open it beside names that are new to it.
inline const char* errorName(cl_int /*code*/) { return "own"; }
inline bool own_name_wins() {
  using namespace cl;
  return std::strcmp(errorName(CL_SUCCESS), "own") == 0;
}

namespace {

const char kHead[] = "__kernel void foo(__global int* values, int step) ";
const char kBody[] = "{ values[get_global_id(0)] += step; } text beyond the given length";

void add_and_read_a_rectangle(const cl::Platform& platform) {
  cl_context_properties properties[] = {CL_CONTEXT_PLATFORM, (cl_context_properties)platform(), 0};
  cl::Context context(CL_DEVICE_TYPE_ALL, properties);
  VECTOR_CLASS<cl::Device> devices = context.getInfo<CL_CONTEXT_DEVICES>();
  cl::Platform owner = devices[0].getInfo<CL_DEVICE_PLATFORM>();
  CHECK(owner() == platform());
  CHECK(cl::Context({devices[0]})() != nullptr);

  cl::Program::Sources sources;
  sources.push_back(std::make_pair(kHead, std::strlen(kHead)));
  sources.push_back(std::make_pair(kBody, (::size_t)(std::strchr(kBody, '}') + 1 - kBody)));
  cl::Program program(context, sources);
  CHECK(program.build(devices) == CL_SUCCESS);
  cl::Kernel kernel(program, "foo");
  CHECK(cl::isNamed(kernel, "foo"));

  int values[8] = {0, 1, 2, 3, 4, 5, 6, 7};
  cl::Buffer buffer(context, CL_MEM_READ_WRITE | CL_MEM_COPY_HOST_PTR, 32, values);
  cl::CommandQueue queue(context, devices[0]);
  cl::KernelFunctor add = kernel.bind(queue, cl::NDRange(8), cl::NDRange(4));
  VECTOR_CLASS<cl::Event> events;
  events.push_back(add(buffer, 10));
  add(buffer, 20, &events).wait();
  cl::make_kernel<cl::Buffer, int> typed(program, "foo");
  typed(cl::EnqueueArgs(queue, events, cl::NDRange(8), cl::NDRange(4)), buffer, 70).wait();

#ifdef CL_VERSION_1_1
  cl::size_t<3> origin, zero, region;
  origin[0] = sizeof(int);
  region.push_back(2 * sizeof(int));
  region.push_back(2);
  region.push_back(1);
  int corner[4] = {0, 0, 0, 0};
  queue.enqueueReadBufferRect(buffer, CL_TRUE, origin, zero, region, 4 * sizeof(int), 0, 0, 0,
                              corner);
  CHECK(corner[0] == 101 && corner[1] == 102 && corner[2] == 105 && corner[3] == 106);
#endif

  VECTOR_CLASS<char*> binaries = program.getInfo<CL_PROGRAM_BINARIES>();
  CHECK(binaries.size() == devices.size() && binaries[0] != nullptr);
  for (unsigned i = 0; i < binaries.size(); ++i) delete[] binaries[i];

#if defined(CL_USE_DEPRECATED_OPENCL_1_1_APIS) || !defined(CL_VERSION_1_2)
  cl::Event marker;
  CHECK(queue.enqueueBarrier() == CL_SUCCESS);
  CHECK(queue.enqueueMarker() == CL_SUCCESS);
  CHECK(queue.enqueueMarker(&marker) == CL_SUCCESS && marker.wait() == CL_SUCCESS);
#endif
}

#ifdef __NO_STD_VECTOR
template <typename Attempt>
bool overflows(Attempt attempt) {
#ifdef __CL_ENABLE_EXCEPTIONS
  try {
    attempt();
  } catch (const cl::Error& error) {
    return error.err() == CL_MEM_OBJECT_ALLOCATION_FAILURE;
  }
  return false;
#else
  return attempt() == CL_MEM_OBJECT_ALLOCATION_FAILURE;
#endif
}

void check_fixed_vector() {
  const cl::Buffer buffer(CL_MEM_READ_WRITE, 4);
  {
    cl::vector<cl::Buffer, 3> buffers(2, buffer);
    cl::vector<cl::Buffer, 3> others = buffers;
    others.push_back(buffer);
    CHECK(overflows([&] { return others.push_back(buffer); }));
    CHECK(overflows([&] { return buffers.resize(4); }));
    CHECK(buffer.getInfo<CL_MEM_REFERENCE_COUNT>() == 6);
    others.pop_back();
    buffers.clear();
    CHECK(overflows([&] { return buffers.pop_back(); }));
    buffers = others;
    CHECK(buffer.getInfo<CL_MEM_REFERENCE_COUNT>() == 5);
  }
  CHECK(buffer.getInfo<CL_MEM_REFERENCE_COUNT>() == 1);

  cl::vector<int> numbers = {4, 5, 6};
  const int* const start = numbers;
  CHECK(numbers.capacity() == 10 && numbers.front() == 4 && numbers.back() == 6 && start[1] == 5);
  CHECK(numbers == cl::vector<int>(start, start + 3) && numbers != cl::vector<int>(3, 4));

  // OpenCL 1.2 requires more image formats than ten.
  cl::vector<cl::ImageFormat> formats;
  if (cl::Device::getDefault().getInfo<CL_DEVICE_IMAGE_SUPPORT>()) {
    CHECK(overflows([&] {
      return cl::Context::getDefault().getSupportedImageFormats(CL_MEM_READ_ONLY,
                                                                CL_MEM_OBJECT_IMAGE2D, &formats);
    }));
  }
}
#endif

#ifdef __NO_STD_STRING
void check_plain_string() {
  cl::STRING_CLASS text("abcdef", 4);
  const cl::string copy = text;
  text[0] = 'x';
  text.resize(2);
  CHECK(std::strcmp(text.c_str(), "xb") == 0 && text.size() == 2);
  CHECK(std::strcmp(copy.c_str(), "abcd") == 0 && copy.length() == 4 && copy[3] == 'd');
  text = cl::string();
  CHECK(text.size() == 0 && text.c_str()[0] == '\0');
}
#endif

}  // namespace

int main() try {
  cl_uint platforms = 0;
  if (clGetPlatformIDs(0, nullptr, &platforms) != CL_SUCCESS || platforms == 0) {
    std::puts("skipped: no OpenCL driver is installed");
    return kSkipped;
  }
  add_and_read_a_rectangle(cl::Platform::getDefault());
#ifdef __NO_STD_VECTOR
  check_fixed_vector();
#endif
#ifdef __NO_STD_STRING
  check_plain_string();
#endif
  CHECK(own_name_wins());
  check_every_call();
  return failure_count() == 0 ? EXIT_SUCCESS : EXIT_FAILURE;
} catch (const std::exception& error) {
  std::printf("failed: %s threw\n", error.what());
  return EXIT_FAILURE;
}
