#include "ops/copy/quantized.hpp"

#include "base/fail.hpp"
#include "copy/copier.hpp"
#include "copy/format_job.hpp"
#include "ops/copy/copy_elements.hpp"
#include "ops/copy/transfer.hpp"
#include "runtime/backend.hpp"
#include "runtime/tensor.hpp"

namespace subtile {
namespace {

std::vector<Region> memory_of(const Tensor& tensor) {
  if (tensor.format().is_quantized()) return tensor.state().parts;
  return {placement_of(tensor).storage};
}

/// Throws if the target could not be written while the source is read.
void check_apart(const Tensor& target, const Tensor& source) {
  if (target.device() != source.device()) return;
  for (const Region& to : memory_of(target)) {
    for (const Region& from : memory_of(source)) {
      if (share_memory(to, from, target.device())) {
        fail("the source and the target of a copy overlap; go through an `empty` tensor");
      }
    }
  }
}

std::optional<FormatJob> plan_job(const Tensor& target, const Tensor& source) {
  const bool quantizes = target.format().is_quantized();
  const Tensor& packed = quantizes ? target : source;
  const Tensor& values = quantizes ? source : target;
  const std::optional<Real> type = values.format().codec().traits().real;
  if (!type || !packed.format().is_quantized() || target.device() != source.device() ||
      target.size() == 0 || target.shape().empty() ||
      copier_of(target.device()).format_kernels() == nullptr) {
    return std::nullopt;
  }
  return plan_format_job(quantizes ? Direction::kQuantize : Direction::kDequantize,
                         packed.format().codec(), packed_matrix(packed), values.shape(),
                         side_of(values), *type);
}

/// False if there is no kernel for it, or if it met a value out of range, which the host can name.
bool try_to_quantize_on_device(const Tensor& target, const Tensor& source, Stream stream) {
  const std::optional<FormatJob> job =
      target.format().is_quantized() ? plan_job(target, source) : std::nullopt;
  if (!job) return false;
  Backend& backend = backend_of(target.device());
  float largest = 0;
  const Region word = backend.allocate(sizeof largest);
  clear(word, target.device(), stream);
  copier_of(target.device())
      .format_kernels()
      ->quantize(*job, reinterpret_cast<std::uint32_t*>(word.address()), stream);
  backend.download(&largest, word, stream);
  return largest <= job->limit;
}

}  // namespace

bool has_kernel(const Tensor& target, const Tensor& source) {
  return plan_job(target, source).has_value();
}

void quantize_into(const Tensor& target, const Tensor& source, const EncodeOptions& options,
                   Stream stream) {
  check_apart(target, source);
  if (!target.format().is_writable())
    fail("{} can be read but not written", target.format().name());
  if (options.importance == nullptr && try_to_quantize_on_device(target, source, stream)) return;
  encode_on_host(target, source, options, stream);
}

void dequantize_into(const Tensor& target, const Tensor& source, Stream stream) {
  check_apart(target, source);
  plan_elements(target, target);  // Refuses a target whose elements repeat.
  if (const std::optional<FormatJob> job = plan_job(target, source))
    return copier_of(target.device()).format_kernels()->dequantize(*job, stream);
  if (target.format().codec().traits().real && target.is_dense())
    return encode_on_host(target, source, {.checks_range = false}, stream);

  // Any other target takes a second copy, from a chunk of f32 on the source's device.
  if (source.device() != Device()) synchronize(source.device(), stream);
  copy_in_chunks(target, source, stream, [](const Tensor& chunk) {
    Tensor values = empty(chunk.shape(), "f32", chunk.device());
    dequantize_into(values, chunk, {});
    synchronize(chunk.device());
    return values;
  });
}

}  // namespace subtile
