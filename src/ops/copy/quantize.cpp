#include <subtile/quantize.hpp>

#include <subtile/copy.hpp>

#include "base/fail.hpp"
#include "ops/copy/block_plan.hpp"
#include "ops/copy/copy.hpp"
#include "ops/copy/row_chunks.hpp"
#include "ops/prepare/weights.hpp"
#include "runtime/mapped_file.hpp"
#include "runtime/out_of_memory.hpp"
#include "runtime/tensor.hpp"

namespace subtile {
namespace {

using Direction = BlockPlan::Direction;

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

/// False if the device has no kernel for it, or met a value out of range, which the host can name.
bool try_to_quantize_on_device(const Tensor& target, const Tensor& source, Stream stream) {
  auto plan = plan_blocks(target, source, Direction::kQuantize, Overflow::kSaturates);
  if (!plan) return false;
  const Device device = target.device();
  const Tensor findings = empty({portable::kFindings}, "u32", device);
  fill(findings, 0, stream);
  plan->findings = findings.state().parts.front();
  if (plan->job.has_zero_points) fill(as_bytes(target.state().parts[2], device), 0, stream);
  if (plan->job.tensor_scale != portable::kNoTensorScale) {
    BlockPlan first_pass = *plan;
    first_pass.kernel = BlockKernel::kQuantizeGroup;
    first_pass.job.finds_largest = true;
    copier_of(device).convert_blocks(first_pass, stream);
  }
  copier_of(device).convert_blocks(*plan, stream);
  const Tensor found = to(findings, Device(), stream);
  return static_cast<const std::uint32_t*>(found.data())[portable::kRefusal] == 0;
}

bool try_to_dequantize_on_device(const Tensor& target, const Tensor& source, Overflow overflow,
                                 Stream stream) {
  const auto plan = plan_blocks(source, target, Direction::kDequantize, overflow);
  if (!plan) return false;
  copier_of(target.device()).convert_blocks(*plan, stream);
  return true;
}

void check_is_writable(const Format& format) {
  if (!format.is_writable()) fail("{} can be read but not written", format.name());
}

}  // namespace

Tensor quantize(const Tensor& tensor, const Format& format) try {
  if (tensor.format() == format) return tensor;
  const FileGuard guard(tensor);
  check_is_writable(format);
  Tensor result = empty(tensor.shape(), format, tensor.device());
  if (!format.is_quantized() || tensor.size() == 0 ||
      !try_to_quantize_on_device(result, tensor, {})) {
    encode_in_pieces(result, tensor, Excess::kIsAnError, {});
  }
  return result;
} catch (...) {
  rethrow_as_error();
}

Tensor dequantize(const Tensor& tensor, const Format& format) try {
  const FileGuard guard(tensor);
  real_type(format, "the result of dequantize");
  Tensor result = empty(tensor.shape(), format, tensor.device());
  if (tensor.size() == 0) return result;
  if (!tensor.format().is_quantized()) {
    copy_elements(result, tensor, Overflow::kIsInfinite, {});
  } else if (!try_to_dequantize_on_device(result, tensor, Overflow::kIsInfinite, {})) {
    encode_in_pieces(result, tensor, Excess::kRounds, {});
  }
  synchronize(tensor.device());
  return result;
} catch (...) {
  rethrow_as_error();
}

void copy_quantized(const Tensor& target, const Tensor& source, Stream stream) {
  check_apart(target, source);
  if (target.format().is_quantized()) {
    check_is_writable(target.format());
    if (target.size() > 0 && try_to_quantize_on_device(target, source, stream)) return;
    return encode_in_pieces(target, source, Excess::kIsAnError, stream);
  }
  plan_elements(target, target, Overflow::kSaturates);  // Refuses one whose elements repeat.
  if (try_to_dequantize_on_device(target, source, Overflow::kSaturates, stream)) return;
  dequantize_in_pieces(target, source, stream);
}

bool is_quantized_copy_queued(const Tensor& target, const Tensor& source) {
  return !target.format().is_quantized() &&
         plan_blocks(source, target, Direction::kDequantize, Overflow::kSaturates);
}

std::string explain_quantized(const Tensor& target, const Tensor& source) {
  const bool quantizes = target.format().is_quantized();
  const bool has_kernel =
      quantizes
          ? plan_blocks(target, source, Direction::kQuantize, Overflow::kSaturates).has_value()
          : plan_blocks(source, target, Direction::kDequantize, Overflow::kSaturates).has_value();
  return fmt::format("{}{}", quantizes ? "quantize" : "dequantize",
                     has_kernel ? "" : ", in pieces");
}

Tensor random(Extents shape, const Format& format, std::uint64_t seed) try {
  Tensor tensor = empty(std::move(shape), format);
  format.codec().randomize(packed_matrix(tensor), seed);
  return tensor;
} catch (...) {
  rethrow_as_error();
}

}  // namespace subtile
