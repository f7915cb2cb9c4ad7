// `copy`: its checks, and the choice of its route.

#include "ops/copy/copy.hpp"

#include <subtile/copy.hpp>

#include "base/fail.hpp"
#include "ops/copy/transfer.hpp"
#include "runtime/mapped_file.hpp"
#include "runtime/out_of_memory.hpp"
#include "runtime/tensor.hpp"

namespace subtile {
namespace {

enum class Route {
  kNone,
  kQuantized,  ///< Quantises or dequantises.
  kBytes,      ///< Whole arrays as they are.
  kElements,   ///< One device's kernel.
  kRectangle,  ///< The driver moves rows between a device and the host.
  kStaged,
};

Route choose_route(const Tensor& target, const Tensor& source) {
  if (target.shape() != source.shape()) {
    fail("cannot copy {} {} into {} {}: the shapes differ", source.format().name(),
         describe(source.shape()), target.format().name(), describe(target.shape()));
  }
  if (!target.state().is_writable) fail("the target of a copy is read-only, as a loaded file is");
  if (target.bytes() == 0) return Route::kNone;
  const bool is_alike = target.format() == source.format();
  if (target.format().is_quantized() || source.format().is_quantized()) {
    return is_alike ? Route::kBytes : Route::kQuantized;
  }
  if (target.device() == source.device() || is_fill(source)) return Route::kElements;
  if (is_alike && owns_its_bytes(target) && source.is_dense()) return Route::kBytes;
  return is_rectangle(target, source) ? Route::kRectangle : Route::kStaged;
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
    const Region last = result.state().parts.front().subregion(result.bytes() - 1, 1);
    const bool is_own_stream = accelerator_of(result, tensor) == device;
    fill(as_bytes(last, device), 0, is_own_stream ? stream : Stream());
  }
  copy(result, tensor, stream);
  return result;
}

}  // namespace

Tensor as_bytes(const Region& region, Device device) {
  return make_tensor({{region.bytes}, "u8", device, {region}});
}

bool is_copy_queued(const Tensor& target, const Tensor& source) {
  return choose_route(target, source) != Route::kQuantized ||
         is_quantized_copy_queued(target, source);
}

void copy(const Tensor& target, const Tensor& source, Stream stream) try {
  const FileGuard guard(source);
  switch (choose_route(target, source)) {
    case Route::kNone: return;
    case Route::kQuantized: return copy_quantized(target, source, stream);
    case Route::kBytes: return copy_bytes(target, source, stream);
    case Route::kElements: return copy_elements(target, source, Overflow::kSaturates, stream);
    case Route::kRectangle:
      if (try_rectangle(target, source, stream)) return;
      [[fallthrough]];
    case Route::kStaged: return copy_staged(target, source, stream);
  }
} catch (...) {
  rethrow_as_error();
}

void detail::fill(const Tensor& target, const void* value, const char* format, Stream stream) try {
  subtile::copy(target, view(const_cast<void*>(value), {}, format).broadcast(target.shape()),
                stream);
} catch (...) {
  rethrow_as_error();
}

std::string explain(const Tensor& target, const Tensor& source) try {
  switch (choose_route(target, source)) {
    case Route::kNone: return "none";
    case Route::kQuantized: return explain_quantized(target, source);
    case Route::kBytes: return "contiguous";
    case Route::kElements: return explain_elements(target, source);
    case Route::kRectangle: return "rectangle";
    case Route::kStaged: break;
  }
  return "staged";
} catch (...) {
  rethrow_as_error();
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
