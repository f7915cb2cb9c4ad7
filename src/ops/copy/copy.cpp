// `copy`: its checks, and the choice of its route.

#include "ops/copy/copy.hpp"

#include <subtile/copy.hpp>

#include "base/fail.hpp"
#include "ops/copy/quantized.hpp"
#include "ops/copy/transfer.hpp"
#include "runtime/mapped_file.hpp"
#include "runtime/out_of_memory.hpp"
#include "runtime/tensor.hpp"

namespace subtile {
namespace {

enum class Route { kNone, kTransfer, kQuantize, kDequantize };

Route choose_route(const Tensor& target, const Tensor& source) {
  if (target.shape() != source.shape()) {
    fail("cannot copy {} {} into {} {}: the shapes differ", source.format().name(),
         describe(source.shape()), target.format().name(), describe(target.shape()));
  }
  if (!target.state().is_writable) fail("the target of a copy is read-only, as a loaded file is");
  if (target.bytes() == 0) return Route::kNone;
  if (target.format() == source.format()) return Route::kTransfer;
  if (target.format().is_quantized()) return Route::kQuantize;
  return source.format().is_quantized() ? Route::kDequantize : Route::kTransfer;
}

}  // namespace

bool is_copy_queued(const Tensor& target, const Tensor& source) {
  const Route route = choose_route(target, source);
  return route == Route::kDequantize ? has_kernel(target, source) : route != Route::kQuantize;
}

void copy(const Tensor& target, const Tensor& source, Stream stream) try {
  const FileGuard guard(source);
  switch (choose_route(target, source)) {
    case Route::kNone: return;
    case Route::kTransfer: return transfer(target, source, stream);
    case Route::kQuantize: return quantize_into(target, source, {.keeps_target = true}, stream);
    case Route::kDequantize: return dequantize_into(target, source, stream);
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
  const Route route = choose_route(target, source);
  if (route == Route::kNone) return "none";
  if (route == Route::kTransfer) return explain_transfer(target, source);
  return fmt::format("{}{}", route == Route::kQuantize ? "quantize" : "dequantize",
                     has_kernel(target, source) ? "" : ", on the host");
} catch (...) {
  rethrow_as_error();
}

}  // namespace subtile
