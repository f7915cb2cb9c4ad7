#include "ops/copy/transfer.hpp"

#include <algorithm>
#include <cstdlib>

#include "base/arithmetic.hpp"
#include "copy/copier.hpp"
#include "ops/copy/copy.hpp"
#include "runtime/backend.hpp"
#include "runtime/tensor.hpp"

namespace subtile {
namespace {

constexpr std::int64_t kStagingBytes = std::int64_t{16} << 20;

/// A side on the host counts from its own first byte, which leaves a driver nothing to object to.
CopyPlan plan_transfer(const Tensor& target, const Tensor& source) {
  CopyPlan plan = plan_elements(target, source, Overflow::kSaturates);
  const auto rebase = [](void*& base, long& bit) {
    base = static_cast<std::byte*>(base) + bit / 8;
    bit %= 8;
  };
  if (source.device() == Device()) rebase(plan.source, plan.job.source_bit);
  if (target.device() == Device()) rebase(plan.target, plan.job.target_bit);
  return plan;
}

// Two accelerators share no queue, so the bytes pass through the host, a piece at a time. The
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

/// Carries views between two devices in pieces of bounded size. A piece is gathered on the source's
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
      gathered = piece_of(source_buffer_, source, source.device());
      copy_elements(gathered, source, Overflow::kSaturates, stream_);
    }
    if (target.format() == source.format() && owns_its_bytes(target)) {
      return copy_bytes(target, gathered, stream_);
    }
    const Tensor arrived = piece_of(target_buffer_, source, target.device());
    copy_bytes(arrived, gathered, stream_);
    copy_elements(target, arrived, Overflow::kSaturates, target_stream_);
    synchronize(target.device(), target_stream_);
  }

 private:
  // Cutting the source's slowest dimension, on a byte where it can be, keeps dense pieces dense.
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

  Tensor piece_of(Region& buffer, const Tensor& like, Device device) const {
    if (buffer.bytes == 0) buffer = empty({bytes_}, "u8", device).state().parts.front();
    return make_tensor({like.shape(), like.format(), device, {buffer.subregion(0, like.bytes())}});
  }

  std::int64_t bytes_;
  Stream stream_;
  Stream target_stream_;
  Region source_buffer_;
  Region target_buffer_;
};

}  // namespace

bool owns_its_bytes(const Tensor& tensor) {
  return tensor.is_dense() && tensor.size() * bits_of(tensor.format()) % 8 == 0;
}

Device accelerator_of(const Tensor& target, const Tensor& source) {
  return source.device() == Device() ? target.device() : source.device();
}

bool is_rectangle(const Tensor& target, const Tensor& source) {
  const CopyPlan plan = plan_transfer(target, source);
  const bool meets_host = target.device() == Device() || source.device() == Device();
  return meets_host && copier_of(accelerator_of(target, source)).can_transfer(plan);
}

bool try_rectangle(const Tensor& target, const Tensor& source, Stream stream) {
  const HostSide host = source.device() == Device() ? HostSide::kSource : HostSide::kTarget;
  return copier_of(accelerator_of(target, source))
      .transfer(plan_transfer(target, source), host, stream);
}

void copy_staged(const Tensor& target, const Tensor& source, Stream stream) {
  Staging(target, source, stream).carry(target, source);
}

void copy_bytes(const Tensor& target, const Tensor& source, Stream stream) {
  Backend& target_backend = backend_of(target.device());
  Backend& source_backend = backend_of(source.device());
  for (std::size_t part = 0; part < source.state().parts.size(); ++part) {
    const Region& to = target.state().parts[part];
    const Region& from = source.state().parts[part];
    if (from.bytes == 0) continue;
    if (target.device() == source.device()) {
      copy_elements(as_bytes(to, target.device()), as_bytes(from, source.device()),
                    Overflow::kSaturates, stream);
    } else if (source.device() == Device()) {
      target_backend.upload(to, from.address(), stream);
    } else if (target.device() == Device()) {
      source_backend.download(to.address(), from, stream);
    } else {
      copy_through_host(target_backend, to, source_backend, from, stream);
    }
  }
}

}  // namespace subtile
