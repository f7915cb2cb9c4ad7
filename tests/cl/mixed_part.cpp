// Built twice into one program, with and without exceptions. PART names the namespace.
#include <CL/cl.hpp>

namespace PART {

/// Fails inside a standard template, whose instances the linker would merge if it could.
bool failure_throws() {
  std::vector<cl::Buffer> buffers;
  try {
    buffers.emplace_back(cl::Context::getDefault(), cl_mem_flags{CL_MEM_READ_WRITE}, 0U);
  } catch (const std::exception&) {
    return true;
  }
  return false;
}

cl_command_queue default_queue() { return cl::CommandQueue::getDefault()(); }

}  // namespace PART
