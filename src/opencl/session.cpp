#include "opencl/session.hpp"

#include <algorithm>

#include "formats/packed_codewords.hpp"
#include "opencl/loader.hpp"
#include "runtime/backend.hpp"

namespace subtile::opencl {
namespace {

constexpr std::size_t kMostIdleScratch = 4;
// Some drivers print a count of warnings to the program's own standard error.
constexpr const char* kBuildOptions = "-w";

/// All that a binary depends on, beside its source.
std::string compiler_of(const cl::Device& device) {
  const cl::Platform platform(device.getInfo<CL_DEVICE_PLATFORM>());
  return fmt::format("{}\n{}\n{}\n{}\n{}\n", platform.getInfo<CL_PLATFORM_VERSION>(),
                     device.getInfo<CL_DEVICE_NAME>(), device.getInfo<CL_DEVICE_VERSION>(),
                     device.getInfo<CL_DRIVER_VERSION>(), kBuildOptions);
}

/// Empty if the driver gives none. The program is built for `device` alone, but lists all the
/// devices of its context.
std::string binary_of(const cl::Program& program, const cl::Device& device) {
  const std::vector<cl::Device> devices = program.getInfo<CL_PROGRAM_DEVICES>();
  const std::vector<std::size_t> sizes = program.getInfo<CL_PROGRAM_BINARY_SIZES>();
  const std::vector<char*> binaries = program.getInfo<CL_PROGRAM_BINARIES>();
  std::string found;
  for (std::size_t index = 0; index < binaries.size(); ++index) {
    const std::unique_ptr<char[]> binary(binaries[index]);
    if (binary && devices.at(index)() == device()) found.assign(binary.get(), sizes.at(index));
  }
  return found;
}

std::string on_one_line(std::string text) {
  std::ranges::replace_if(text, [](char letter) { return letter == '\n' || letter == '\r'; }, ' ');
  return text;
}

}  // namespace

Properties properties_of(const cl::Device& device) {
  const cl_device_type type = device.getInfo<CL_DEVICE_TYPE>();
  const std::size_t most_items = std::min(device.getInfo<CL_DEVICE_MAX_WORK_GROUP_SIZE>(),
                                          device.getInfo<CL_DEVICE_MAX_WORK_ITEM_SIZES>().at(0));
  return {.is_cpu = (type & CL_DEVICE_TYPE_CPU) != 0 && (type & CL_DEVICE_TYPE_GPU) == 0,
          .has_local_memory = device.getInfo<CL_DEVICE_LOCAL_MEM_TYPE>() == CL_LOCAL,
          .local_bytes = static_cast<std::int64_t>(device.getInfo<CL_DEVICE_LOCAL_MEM_SIZE>()),
          .compute_units = static_cast<int>(device.getInfo<CL_DEVICE_MAX_COMPUTE_UNITS>()),
          .most_items = static_cast<int>(most_items),
          .vector_floats = static_cast<int>(device.getInfo<CL_DEVICE_NATIVE_VECTOR_WIDTH_FLOAT>())};
}

void check_access(const cl::Buffer& buffer, std::string_view role, Access access) {
  const cl_mem_flags flags = buffer.getInfo<CL_MEM_FLAGS>();
  if (access != Access::kRead && (flags & CL_MEM_READ_ONLY) != 0) {
    fail("{} is written by a kernel, but its OpenCL buffer is CL_MEM_READ_ONLY", role);
  }
  if (access != Access::kWrite && (flags & CL_MEM_WRITE_ONLY) != 0) {
    fail("{} is read by a kernel, but its OpenCL buffer is CL_MEM_WRITE_ONLY", role);
  }
  // The driver aligns its own memory. The caller's must suit the kernels' widest access.
  if ((flags & CL_MEM_USE_HOST_PTR) != 0 &&
      reinterpret_cast<std::uintptr_t>(buffer.getInfo<CL_MEM_HOST_PTR>()) % sizeof(cl_uint4) != 0) {
    fail("{} is a CL_MEM_USE_HOST_PTR buffer that does not start on a multiple of 16 bytes", role);
  }
}

Session::Session(cl::Context context, cl::Device device, Properties properties, BinaryCache cache)
    : context_(std::move(context)),
      device_(std::move(device)),
      properties_(properties),
      most_buffer_bytes_(device_.getInfo<CL_DEVICE_MAX_MEM_ALLOC_SIZE>()),
      cache_(std::move(cache)) {
  idle_scratch_.reserve(kMostIdleScratch);  // A deleter fills it, and must not throw.
  cl_int status = CL_SUCCESS;
  queue_ = cl::CommandQueue(context_, device_, 0, &status);
  check(status, "create a queue");
}

cl::CommandQueue Session::queue(Stream stream) const {
  check_process();
  if (stream.handle == nullptr) return queue_;
  auto* const handle = static_cast<cl_command_queue>(stream.handle);
  check(clRetainCommandQueue(handle), "use the stream as a queue");
  cl::CommandQueue queue(handle);
  if (queue.getInfo<CL_QUEUE_CONTEXT>()() != context_() ||
      queue.getInfo<CL_QUEUE_DEVICE>()() != device_()) {
    fail("the stream is a queue of another OpenCL context or device; see `opencl_device`");
  }
  if ((queue.getInfo<CL_QUEUE_PROPERTIES>() & CL_QUEUE_OUT_OF_ORDER_EXEC_MODE_ENABLE) != 0) {
    fail("the stream is an out-of-order queue, but must be an in-order one");
  }
  return queue;
}

cl::Buffer Session::buffer(const Region& region, std::string_view role) const {
  auto* const handle = static_cast<cl_mem>(region.base);
  if (clRetainMemObject(handle) != CL_SUCCESS) fail("{} is not an OpenCL buffer", role);
  cl::Buffer buffer(handle);
  if (buffer.getInfo<CL_MEM_CONTEXT>()() != context_()) {
    fail("{} is a buffer of another OpenCL context; see `opencl_device`", role);
  }
  const auto size = static_cast<std::int64_t>(buffer.getInfo<CL_MEM_SIZE>());
  if (size < region.offset + region.bytes) {
    fail("{} needs {} bytes, but its OpenCL buffer has {}", role, region.offset + region.bytes,
         size);
  }
  return buffer;
}

cl::Buffer Session::buffer(const Region& region, std::string_view role, Access access) const {
  cl::Buffer found = buffer(region, role);
  check_access(found, role, access);
  return found;
}

Region Session::allocate(std::int64_t bytes) const {
  if (bytes == 0) return {};
  if (bytes > most_buffer_bytes_) {
    fail("a buffer of {} bytes is above this OpenCL device's limit of {} bytes", bytes,
         most_buffer_bytes_);
  }
  cl_int status = CL_SUCCESS;
  auto owner = std::make_shared<cl::Buffer>(context_, CL_MEM_READ_WRITE, bytes, nullptr, &status);
  if (status != CL_SUCCESS) check(status, fmt::format("allocate {} bytes", bytes));
  return {.owner = owner, .base = (*owner)(), .bytes = bytes};
}

// Creating and releasing a buffer can take a GPU driver longer than a product, so a few are kept.
Region Session::scratch(std::int64_t bytes, Stream stream) {
  if (bytes > kMostCachedScratchBytes) return allocate(bytes);
  Scratch found{queue(stream)};
  {
    const std::scoped_lock lock(scratch_mutex_);
    const auto idle = std::ranges::find_if(
        idle_scratch_, [&](const Scratch& other) { return other.queue() == found.queue(); });
    if (idle != idle_scratch_.end()) {
      found.region = idle->region;
      idle_scratch_.erase(idle);
    }
  }
  if (found.region.bytes < bytes) found.region = allocate(bytes);

  const auto give_back = [this, found](void*) {
    const std::scoped_lock lock(scratch_mutex_);
    if (idle_scratch_.size() == kMostIdleScratch) idle_scratch_.erase(idle_scratch_.begin());
    idle_scratch_.push_back(found);
  };
  void* const base = found.region.base;
  return {.owner = std::shared_ptr<void>(base, give_back), .base = base, .bytes = bytes};
}

cl::Program Session::load_program(const std::string& key) const {
  const std::optional<std::string> binary = cache_.load(key);
  if (!binary) return {};
  cl_int status = CL_SUCCESS;
  cl::Program program(context_, {device_}, {{binary->data(), binary->size()}}, nullptr, &status);
  if (status != CL_SUCCESS || program.build({device_}, kBuildOptions) != CL_SUCCESS) return {};
  return program;
}

cl::Program Session::build_program(const Source& source, const std::string& key) const {
  cl_int status = CL_SUCCESS;
  cl::Program program(context_, source.text, false, &status);
  check(status, "create a program");
  status = program.build({device_}, kBuildOptions);
  if (status != CL_SUCCESS) {
    fail("OpenCL could not build kernel '{}' ({}): {}", source.name, cl::errorName(status),
         on_one_line(program.getBuildInfo<CL_PROGRAM_BUILD_LOG>(device_)));
  }
  // Asking for the binary makes some drivers compile once more.
  if (cache_.is_on()) {
    if (const std::string binary = binary_of(program, device_); !binary.empty()) {
      cache_.store(key, binary);
    }
  }
  return program;
}

cl::Buffer Session::points(Codebook codebook) {
  const std::scoped_lock lock(points_mutex_);
  cl::Buffer& buffer = points_[codebook];
  if (buffer() != nullptr) return buffer;
  cl_int status = CL_SUCCESS;
  buffer = cl::Buffer(context_, CL_MEM_READ_ONLY | CL_MEM_COPY_HOST_PTR,
                      sizeof(std::uint32_t) << shape_of(codebook).point_bits,
                      const_cast<std::uint32_t*>(level_codebook(codebook).points.data()), &status);
  check(status, "upload a codebook");
  return buffer;
}

Kernel& Session::kernel(const Source& source) {
  const std::scoped_lock lock(kernels_mutex_);
  const std::string name_and_text = fmt::format("{}\n{}", source.name, source.text);
  if (const auto known = kernels_.find(name_and_text); known != kernels_.end()) {
    return known->second;
  }

  const std::string key = compiler_of(device_) + name_and_text;
  cl_int status = CL_INVALID_PROGRAM;
  cl::Kernel kernel;
  if (const cl::Program cached = load_program(key); cached() != nullptr) {
    kernel = cl::Kernel(cached, source.name, &status);
  }
  if (status != CL_SUCCESS) kernel = cl::Kernel(build_program(source, key), source.name, &status);
  check(status, "create a kernel");
  const std::size_t most_items =
      kernel.getWorkGroupInfo<CL_KERNEL_WORK_GROUP_SIZE>(device_, &status);
  check(status, "tell a kernel's largest work-group");
  return kernels_.try_emplace(name_and_text, kernel, most_items).first->second;
}

}  // namespace subtile::opencl
