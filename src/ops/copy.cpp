#include <algorithm>

#include "base/fail.hpp"
#include "runtime/backend.hpp"
#include "runtime/tensor.hpp"

namespace subtile {
namespace {

constexpr std::int64_t kStagingBytes = std::int64_t{16} << 20;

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

}  // namespace

void copy(const Tensor& target, const Tensor& source, Stream stream) {
  if (target.shape() != source.shape() || target.format() != source.format() ||
      target.bytes() != source.bytes()) {
    fail("cannot copy {} {} into {} {}", source.format().name(), describe(source.shape()),
         target.format().name(), describe(target.shape()));
  }
  if (!target.state().is_writable)
    fail("the target of a copy is a loaded file, which is read-only");

  Backend& target_backend = backend_of(target.device());
  Backend& source_backend = backend_of(source.device());
  for (std::size_t part = 0; part < source.state().parts.size(); ++part) {
    const Region& to = target.state().parts[part];
    const Region& from = source.state().parts[part];
    if (from.bytes == 0) continue;
    if (target.device() == source.device()) {
      target_backend.copy(to, from, stream);
    } else if (source.device() == Device()) {
      target_backend.upload(to, from.address(), stream);
    } else if (target.device() == Device()) {
      source_backend.download(to.address(), from, stream);
    } else {
      copy_through_host(target_backend, to, source_backend, from, stream);
    }
  }
}

Tensor to(const Tensor& tensor, Device device, Stream stream) {
  if (tensor.device() == device) return tensor;
  Tensor result = empty(tensor.shape(), tensor.format(), device);
  copy(result, tensor, stream);
  return result;
}

}  // namespace subtile
