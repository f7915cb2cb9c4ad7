#pragma once

#include <map>
#include <memory>
#include <mutex>
#include <string>
#include <vector>

#include "formats/encoding.hpp"
#include "opencl/binary_cache.hpp"
#include "opencl/kernel.hpp"
#include "opencl/properties.hpp"
#include "opencl/source.hpp"
#include "runtime/region.hpp"

namespace subtile::opencl {

Properties properties_of(const cl::Device& device);

enum class Access { kRead, kWrite, kReadAndWrite };

/// Throws, calling it `role`, unless a kernel may use the buffer in that way. Drivers do not check.
void check_access(const cl::Buffer& buffer, std::string_view role, Access access);

/// One device in one context, with its default queue, its memory and its kernels. Any thread may
/// call it, and it outlives all that it hands out.
class Session {
 public:
  Session(cl::Context context, cl::Device device, Properties properties, BinaryCache cache);

  const cl::Context& context() const { return context_; }
  const cl::Device& device() const { return device_; }
  const Properties& properties() const { return properties_; }

  /// Throws unless the stream is an in-order queue of this context and device.
  cl::CommandQueue queue(Stream stream = {}) const;
  /// Throws, calling it `role`, unless the region lies inside a buffer of this context.
  cl::Buffer buffer(const Region& region, std::string_view role) const;
  /// The same for a kernel's argument, with `check_access`.
  cl::Buffer buffer(const Region& region, std::string_view role, Access access) const;

  Region allocate(std::int64_t bytes) const;
  /// As `Backend::scratch`.
  Region scratch(std::int64_t bytes, Stream stream);

  /// `LevelCodebook::points`, uploaded on the first call. Kernels take one even with no codebook.
  cl::Buffer points(Codebook codebook);

  /// Built on the first call, or loaded from the cache. A failed build throws with its log.
  Kernel& kernel(const Source& source);

 private:
  /// A buffer that earlier work on the queue may still be using, and later work on it can reuse.
  struct Scratch {
    cl::CommandQueue queue;
    Region region;
  };

  cl::Program load_program(const std::string& key) const;
  cl::Program build_program(const Source& source, const std::string& key) const;

  cl::Context context_;
  cl::Device device_;
  Properties properties_;
  cl::CommandQueue queue_;
  std::int64_t most_buffer_bytes_;
  BinaryCache cache_;

  std::mutex scratch_mutex_;
  std::vector<Scratch> idle_scratch_;
  std::mutex points_mutex_;
  std::map<Codebook, cl::Buffer> points_;
  std::mutex kernels_mutex_;
  std::map<std::string, Kernel> kernels_;
};

}  // namespace subtile::opencl
