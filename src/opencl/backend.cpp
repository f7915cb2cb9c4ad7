#include "opencl/backend.hpp"

#include <algorithm>

#include "opencl/finish.hpp"
#include "opencl/loader.hpp"
#include "opencl/prepared.hpp"
#include "opencl/session.hpp"
#include "opencl/timing.hpp"

namespace subtile::opencl {
namespace {

/// Whether the kernels can be built for the device, and can read what the host packs.
bool is_usable(const cl::Device& device) {
  const std::string language = device.getInfo<CL_DEVICE_OPENCL_C_VERSION>();
  const bool has_64_bit_integers =
      device.getInfo<CL_DEVICE_PROFILE>() == "FULL_PROFILE" ||
      device.getInfo<CL_DEVICE_EXTENSIONS>().find("cles_khr_int64") != std::string::npos;
  return language >= "OpenCL C 1.2" && has_64_bit_integers &&
         device.getInfo<CL_DEVICE_MAX_PARAMETER_SIZE>() >= kArgumentBytes &&
         device.getInfo<CL_DEVICE_AVAILABLE>() != CL_FALSE &&
         device.getInfo<CL_DEVICE_COMPILER_AVAILABLE>() != CL_FALSE &&
         device.getInfo<CL_DEVICE_ENDIAN_LITTLE>() != CL_FALSE;
}

class OpenClBackend final : public Backend {
 public:
  /// Without a context, one is made on first use: listing devices should not start them.
  OpenClBackend(cl::Device device, const Properties& properties, cl::Context context = {})
      : device_(std::move(device)), context_(std::move(context)), properties_(properties) {}

  Session& session() {
    check_process();
    const std::scoped_lock lock(mutex_);
    if (session_) return *session_;
    if (context_() == nullptr) {
      cl_int status = CL_SUCCESS;
      context_ = cl::Context(device_, nullptr, nullptr, nullptr, &status);
      check(status, "create a context");
    }
    return session_.emplace(context_, device_, properties_, BinaryCache::from_environment());
  }

  bool works_in(cl_context context, cl_device_id device) {
    const std::scoped_lock lock(mutex_);
    return context_() == context && device_() == device;
  }

  std::string description() const override {
    const cl::Platform platform(device_.getInfo<CL_DEVICE_PLATFORM>());
    return fmt::format("{} ({}), {} compute units", device_.getInfo<CL_DEVICE_NAME>(),
                       platform.getInfo<CL_PLATFORM_NAME>(), properties_.compute_units);
  }

  bool is_accelerator() const override { return !properties_.is_cpu; }

  std::int64_t cache_bytes() const override {
    const std::int64_t reported = device_.getInfo<CL_DEVICE_GLOBAL_MEM_CACHE_SIZE>();
    // A GPU's driver may report its first-level caches and not its last, so assume a large one.
    return properties_.is_cpu ? reported : std::max<std::int64_t>(reported, 64 << 20);
  }

  Region allocate(std::int64_t bytes) override { return session().allocate(bytes); }

  Region scratch(std::int64_t bytes, Stream stream) override {
    return session().scratch(bytes, stream);
  }

  void upload(const Region& target, const void* source, Stream stream) override {
    const cl::CommandQueue queue = session().queue(stream);
    check(queue.enqueueWriteBuffer(session().buffer(target, "the target"), CL_TRUE, target.offset,
                                   target.bytes, source),
          "write a buffer");
    // A blocking write promises only that the source has been read.
    check(queue.finish(), "finish writing a buffer");
  }

  void download(void* target, const Region& source, Stream stream) override {
    check(session().queue(stream).enqueueReadBuffer(session().buffer(source, "the source"), CL_TRUE,
                                                    source.offset, source.bytes, target),
          "read a buffer");
  }

  void copy(const Region& target, const Region& source, Stream stream) override {
    if (target.base == source.base && target.offset == source.offset) return;
    check(session().queue(stream).enqueueCopyBuffer(session().buffer(source, "the source"),
                                                    session().buffer(target, "the target"),
                                                    source.offset, target.offset, source.bytes),
          "copy a buffer");
  }

  void synchronize(Stream stream) override {
    check(session().queue(stream).finish(), "finish the queued work");
  }

  void finish(const Finishing& finishing) override { finish_kernel().run(finishing); }

  std::int64_t prepared_bytes(const LoweredMatrix& matrix) const override {
    return Layout(matrix, properties_).bytes();
  }

  std::unique_ptr<Prepared> prepare(const Lowering& lowering, Region storage) override {
    finish_kernel();
    return opencl::prepare(session(), lowering, std::move(storage));
  }

  std::vector<double> time(FunctionRef<void(Stream)> enqueue, int repeats) override {
    return time_work(session(), enqueue, repeats);
  }

  // Every product multiplies in f32.
  Peak measure_peak(Real /*input*/, Activations /*activations*/) override {
    return measure_limits(session(), cache_bytes());
  }

 private:
  const FinishKernel& finish_kernel() {
    const std::scoped_lock lock(finish_mutex_);
    return finish_ ? *finish_ : finish_.emplace(session());
  }

  cl::Device device_;
  cl::Context context_;
  Properties properties_;
  std::mutex mutex_;
  std::optional<Session> session_;
  std::mutex finish_mutex_;
  std::optional<FinishKernel> finish_;
};

/// The drivers' devices, accelerators first, and then those in callers' contexts.
class Registry {
 public:
  static Registry& instance() {
    // Never destroyed: by then the driver may be gone, or a static tensor may still need it.
    static auto* const registry = new Registry;
    return *registry;
  }

  OpenClBackend* find(int index) {
    const std::scoped_lock lock(mutex_);
    return index < std::ssize(backends_) ? backends_[index].get() : nullptr;
  }

  int adopt(const cl::Context& context, const cl::Device& device, const Properties& properties) {
    const std::scoped_lock lock(mutex_);
    for (int index = 0; index < std::ssize(backends_); ++index) {
      if (backends_[index]->works_in(context(), device())) return index;
    }
    backends_.push_back(std::make_unique<OpenClBackend>(device, properties, context));
    return std::ssize(backends_) - 1;
  }

 private:
  Registry() {
    check_process();  // Listing the devices already starts a driver's threads.
    std::vector<cl::Platform> platforms;
    if (!has_loader() || cl::Platform::get(&platforms) != CL_SUCCESS) return;
    for (const cl::Platform& platform : platforms) {
      std::vector<cl::Device> devices;
      if (platform.getDevices(CL_DEVICE_TYPE_ALL, &devices) != CL_SUCCESS) continue;
      for (const cl::Device& device : devices) {
        if (!is_usable(device)) continue;
        backends_.push_back(std::make_unique<OpenClBackend>(device, properties_of(device)));
      }
    }
    std::ranges::stable_partition(backends_, &OpenClBackend::is_accelerator);
  }

  std::mutex mutex_;
  std::vector<std::unique_ptr<OpenClBackend>> backends_;
};

}  // namespace

Backend* find_backend(int index) { return Registry::instance().find(index); }

Location locate_buffer(void* handle) {
  auto* const buffer = static_cast<cl_mem>(handle);
  void* parent = nullptr;
  clGetMemObjectInfo(buffer, CL_MEM_ASSOCIATED_MEMOBJECT, sizeof(cl_mem),
                     static_cast<void*>(&parent), nullptr);
  if (parent == nullptr) return {.buffer = handle};
  std::size_t origin = 0;
  check(clGetMemObjectInfo(buffer, CL_MEM_OFFSET, sizeof origin, &origin, nullptr),
        "find a sub-buffer's origin");
  return {.buffer = parent, .start = origin};
}

int adopt_context(cl_context context, cl_device_id device,
                  const std::optional<Properties>& properties) {
  if (!has_loader()) fail("this machine has no OpenCL loader");
  check(clRetainContext(context), "use the caller's context");
  const cl::Context retained(context);
  for (const cl::Device& member : retained.getInfo<CL_CONTEXT_DEVICES>()) {
    if (member() != device) continue;
    if (!is_usable(member)) {
      fail(
          "{} lacks OpenCL C 1.2, a compiler, 64-bit integers, little-endian memory or 1 KiB "
          "for a kernel's arguments",
          member.getInfo<CL_DEVICE_NAME>());
    }
    return Registry::instance().adopt(retained, member, properties.value_or(properties_of(member)));
  }
  fail("the OpenCL device is not one of the context's");
}

Session& session_of(int index) { return Registry::instance().find(index)->session(); }

OpenClHandles handles_of(int index) {
  const Session& session = session_of(index);
  return {session.context()(), session.device()(), session.queue()()};
}

}  // namespace subtile::opencl
