// One program with the library, Khronos's opencl.hpp, and our bindings in both error modes.
#define CL_HPP_TARGET_OPENCL_VERSION 120
#define CL_HPP_MINIMUM_OPENCL_VERSION 120
#include <CL/opencl.hpp>

#include "plain_check.hpp"
#include "subtile/cl.hpp"
#include "subtile/device.hpp"

namespace throwing {
int count_throws(const subtile::cl::Context&, const std::vector<subtile::cl::Program>&);
cl_command_queue default_queue();
}  // namespace throwing

namespace returning {
int count_throws(const subtile::cl::Context&, const std::vector<subtile::cl::Program>&);
cl_command_queue default_queue();
}  // namespace returning

int main() try {
  cl_uint platforms = 0;
  if (clGetPlatformIDs(0, nullptr, &platforms) != CL_SUCCESS || platforms == 0) {
    std::puts("skipped: no OpenCL driver is installed");
    return kSkipped;
  }
  CHECK(!subtile::devices().empty());
  const auto context = subtile::cl::Context::getDefault();
  const std::vector<subtile::cl::Program> null_programs(1);
  CHECK(throwing::count_throws(context, null_programs) == 5);
  CHECK(returning::count_throws(context, null_programs) == 0);

  const auto ours = subtile::cl::CommandQueue::getDefault();
  CHECK(ours() == throwing::default_queue() && ours() == returning::default_queue());
  const cl::CommandQueue theirs = cl::CommandQueue::getDefault();
  CHECK(theirs() != nullptr && theirs() != ours());
  CHECK(cl::CommandQueue(ours(), true).finish() == CL_SUCCESS);
  return failure_count() == 0 ? 0 : 1;
} catch (const std::exception& error) {
  std::printf("failed: %s threw\n", error.what());
  return 1;
}
