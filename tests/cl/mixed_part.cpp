// Built twice into one program, with and without exceptions. PART names the namespace.
#include <CL/cl.hpp>

#include <functional>

namespace PART {

/// Fails in a constructor, a member, a member template and free functions, whose copies the linker
/// would merge if it could.
int count_throws(const cl::Context& context, const std::vector<cl::Program>& programs) {
  int count = 0;
  const auto attempt = [&](const std::function<void()>& call) {
    try {
      call();
    } catch (const std::exception&) {
      ++count;
    }
  };
  attempt([&] { cl::Buffer(context, cl_mem_flags{CL_MEM_READ_WRITE}, 0U); });
  attempt([&] { programs.front().build(); });
  attempt([&] { programs.front().getInfo<CL_PROGRAM_BINARIES>(); });
  attempt([&] { cl::linkProgram(programs); });
  attempt([&] { cl::copy(&count, &count + 1, cl::Buffer()); });
  return count;
}

cl_command_queue default_queue() { return cl::CommandQueue::getDefault()(); }

}  // namespace PART
