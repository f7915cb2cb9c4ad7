#include "ops/copy/transfer.hpp"

#include <algorithm>
#include <cstdlib>

#include "base/arithmetic.hpp"
#include "copy/copier.hpp"
#include "ops/copy/copy_elements.hpp"
#include "runtime/backend.hpp"
#include "runtime/mapped_file.hpp"
#include "runtime/out_of_memory.hpp"
#include "runtime/tensor.hpp"

namespace subtile {
namespace {

constexpr std::int64_t kStagingBytes = std::int64_t{16} << 20;

/// Whether the bytes of a tensor can be overwritten whole.
bool owns_its_bytes(const Tensor& tensor) {
  return tensor.is_dense() && tensor.size() * bits_of(tensor.format()) % 8 == 0;
}

/// The device whose stream a copy takes: the source's, unless that is the CPU.
Device accelerator_of(const Tensor& target, const Tensor& source) {
  return source.device() == Device() ? target.device() : source.device();
}

/// A side on the host counts from its own first byte, which leaves a driver nothing to object to.
CopyPlan plan_transfer(const Tensor& target, const Tensor& source) {
  CopyPlan plan = plan_elements(target, source);
  const auto rebase = [](void*& base, long& bit) {
    base = static_cast<std::byte*>(base) + bit / 8;
    bit %= 8;
  };
  if (source.device() == Device()) rebase(plan.source, plan.job.source_bit);
  if (target.device() == Device()) rebase(plan.target, plan.job.target_bit);
  return plan;
}

// Two accelerators share no queue, so the bytes pass through the host, a chunk at a time. The
// stream is taken to be the source's.
void copy_through_host(Backend& target_backend, const Region& target, Backend& source_backend,
                       const Region& source, Stream stream) {
  std::vector<std::byte> staging(std::min(kStagingBytes, source.bytes));
  for (std::int64_t start = 0; start < source.bytes; start += kStagingBytes) {
    const std::int64_t count = std::min(kStagingBytes, source.bytes - start);
    source_backend.download(staging.data(), source.subregion(start, count), stream);
    target_backend.upload(target.subregion(start, count), staging.data(), {});
  }
}

/// Carries views between two devices in chunks of bounded size. A chunk is gathered on the source's
/// device, crosses as plain bytes, and is converted and spread out on the target's.
class Staging {
 public:
  Staging(const Tensor& target, const Tensor& source, Stream stream)
      : bytes_(std::min(kStagingBytes, source.bytes())),
        stream_(stream),
        target_stream_(accelerator_of(target, source) == target.device() ? stream : Stream()) {}

  void carry(const Tensor& target, const Tensor& source) {
    if (source.bytes() > bytes_) return carry_halves(target, source);
    Tensor gathered = source;
    if (!source.is_dense()) {
      gathered = chunk_of(source_buffer_, source, source.device());
      copy_elements(gathered, source, stream_);
    }
    if (target.format() == source.format() && owns_its_bytes(target)) {
      return copy_bytes(target, gathered, stream_);
    }
    const Tensor arrived = chunk_of(target_buffer_, source, target.device());
    copy_bytes(arrived, gathered, stream_);
    copy_elements(target, arrived, target_stream_);
    synchronize(target.device(), target_stream_);
  }

 private:
  // Cutting the source's slowest dimension, on a byte where it can be, keeps dense chunks dense.
  void carry_halves(const Tensor& target, const Tensor& source) {
    const Extents& shape = source.shape();
    const Extents strides = source.strides();
    int slowest = -1;
    for (int i = 0; i < std::ssize(shape); ++i) {
      if (shape[i] > 1 && (slowest < 0 || std::abs(strides[i]) > std::abs(strides[slowest])))
        slowest = i;
    }
    const std::int64_t extent = shape[slowest];
    const std::int64_t middle = extent > 16 ? round_up(extent / 2, 8) : extent / 2;
    carry(target.slice(slowest, 0, middle), source.slice(slowest, 0, middle));
    carry(target.slice(slowest, middle, extent), source.slice(slowest, middle, extent));
  }

  Tensor chunk_of(Region& buffer, const Tensor& like, Device device) const {
    if (buffer.bytes == 0) buffer = empty({bytes_}, "u8", device).state().parts.front();
    return make_tensor({like.shape(), like.format(), device, {buffer.subregion(0, like.bytes())}});
  }

  std::int64_t bytes_;
  Stream stream_;
  Stream target_stream_;
  Region source_buffer_;
  Region target_buffer_;
};

enum class Route {
  kBytes,      ///< Whole arrays as they are.
  kElements,   ///< One device's kernel.
  kRectangle,  ///< The driver moves rows between a device and the host.
  kStaged,
};

/// Throws for a bad target, before any of it is written.
Route choose_route(const Tensor& target, const Tensor& source) {
  if (target.format().is_quantized()) return Route::kBytes;
  if (target.device() == source.device() || is_fill(source)) return Route::kElements;
  if (target.format() == source.format() && owns_its_bytes(target) && source.is_dense())
    return Route::kBytes;
  const CopyPlan plan = plan_transfer(target, source);
  const bool meets_host = target.device() == Device() || source.device() == Device();
  return meets_host && copier_of(accelerator_of(target, source)).can_transfer(plan)
             ? Route::kRectangle
             : Route::kStaged;
}

/// False if the driver refuses.
bool try_rectangle(const Tensor& target, const Tensor& source, Stream stream) {
  const HostSide host = source.device() == Device() ? HostSide::kSource : HostSide::kTarget;
  return copier_of(accelerator_of(target, source))
      .transfer(plan_transfer(target, source), host, stream);
}

/// A dense copy. The bits that pad its last byte are zero, so that it always saves the same.
Tensor gather(const Tensor& tensor, Device device, Stream stream) {
  const FileGuard guard(tensor);
  Tensor result = empty(tensor.shape(), tensor.format(), device);
  if (tensor.is_dense()) {
    copy_bytes(result, tensor, stream);
    return result;
  }
  if (!owns_its_bytes(result)) {
    const bool is_own_stream = accelerator_of(result, tensor) == device;
    clear(result.state().parts.front().subregion(result.bytes() - 1, 1), device,
          is_own_stream ? stream : Stream());
  }
  if (result.bytes() > 0) transfer(result, tensor, stream);
  return result;
}

}  // namespace

void transfer(const Tensor& target, const Tensor& source, Stream stream) {
  switch (choose_route(target, source)) {
    case Route::kBytes: return copy_bytes(target, source, stream);
    case Route::kElements: return copy_elements(target, source, stream);
    case Route::kRectangle:
      if (try_rectangle(target, source, stream)) return;
      [[fallthrough]];
    case Route::kStaged: return Staging(target, source, stream).carry(target, source);
  }
}

std::string explain_transfer(const Tensor& target, const Tensor& source) {
  switch (choose_route(target, source)) {
    case Route::kBytes: return "contiguous";
    case Route::kElements: return explain_elements(target, source);
    case Route::kRectangle: return "rectangle";
    case Route::kStaged: break;
  }
  return "staged";
}

void copy_bytes(const Tensor& target, const Tensor& source, Stream stream) {
  Backend& target_backend = backend_of(target.device());
  Backend& source_backend = backend_of(source.device());
  for (std::size_t part = 0; part < source.state().parts.size(); ++part) {
    const Region& to = target.state().parts[part];
    const Region& from = source.state().parts[part];
    if (from.bytes == 0) continue;
    if (target.device() == source.device()) {
      copy_elements(as_bytes(to, target.device()), as_bytes(from, source.device()), stream);
    } else if (source.device() == Device()) {
      target_backend.upload(to, from.address(), stream);
    } else if (target.device() == Device()) {
      source_backend.download(to.address(), from, stream);
    } else {
      copy_through_host(target_backend, to, source_backend, from, stream);
    }
  }
}

Tensor to(const Tensor& tensor, Device device, Stream stream) try {
  return tensor.device() == device ? tensor : gather(tensor, device, stream);
} catch (...) {
  rethrow_as_error();
}

Tensor dense(const Tensor& tensor, Stream stream) try {
  return tensor.is_dense() ? tensor : gather(tensor, tensor.device(), stream);
} catch (...) {
  rethrow_as_error();
}

}  // namespace subtile
