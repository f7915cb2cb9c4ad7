#include "ops/copy/copy_elements.hpp"

#include <algorithm>

#include "base/fail.hpp"
#include "copy/copier.hpp"
#include "copy/element.hpp"
#include "runtime/backend.hpp"
#include "runtime/location.hpp"
#include "runtime/tensor.hpp"

namespace subtile {
namespace {

constexpr std::uintptr_t kBaseAlignment = 16;
// So many elements of any width are a multiple of the largest alignment.
constexpr std::int64_t kAlignedElements = 8 * kBaseAlignment;
constexpr std::int64_t kLongRun = 1 << 14;

/// Bits from the source's base to the target's, unless they are in different memories.
std::optional<std::int64_t> distance_of(const CopyPlan& plan, Device device) {
  if (plan.job.is_fill) return std::nullopt;
  if (plan.target == plan.source) return 0;
  const Location target = locate(plan.target, device);
  const Location source = locate(plan.source, device);
  if (target.buffer != source.buffer) return std::nullopt;
  const auto bytes = static_cast<std::int64_t>(target.start - source.start);
  if (bytes >= source_end(plan.job) || -bytes >= target_end(plan.job)) return std::nullopt;
  return 8 * bytes;
}

bool is_onto_itself(const portable::CopyJob& job, std::int64_t distance) {
  return !job.converts && job.source_bit == distance + job.target_bit &&
         std::ranges::all_of(axes_of(job.walk), [](const portable::Axis& axis) {
           return axis.source_step == axis.target_step;
         });
}

/// One plan, or none for a copy of a view onto itself. A long run with a ragged end makes two, so
/// that the end does not spoil the alignment of the rest.
std::vector<CopyPlan> plans_of(const Tensor& target, const Tensor& source) {
  const CopyPlan plan = plan_elements(target, source);
  if (const auto distance = distance_of(plan, target.device())) {
    if (is_onto_itself(plan.job, *distance)) return {};
    if (may_overlap(plan.job, *distance)) {
      fail("the source and the target of a copy overlap; go through an `empty` tensor");
    }
  }
  const std::int64_t count = plan.job.walk.count;
  const std::int64_t end = count % kAlignedElements;
  if (plan.kernel != CopyKernel::kRows || plan.job.walk.rank > 1 || count < kLongRun || end == 0) {
    return {plan};
  }
  return {part_of(plan, 0, count - end), part_of(plan, count - end, end)};
}

/// The same bytes, from a base that is a `cl_mem` or a multiple of 16.
Region from_aligned_base(Region region, Device device) {
  if (!has_addresses(device)) return region;
  const auto address = reinterpret_cast<std::uintptr_t>(region.address());
  region.offset = address % kBaseAlignment;
  region.base = reinterpret_cast<void*>(address - region.offset);
  return region;
}

}  // namespace

Tensor as_bytes(const Region& region, Device device) {
  return make_tensor({{region.bytes}, "u8", device, {region}});
}

bool share_memory(const Region& a, const Region& b, Device device) {
  const Location a_base = locate(a.base, device);
  const Location b_base = locate(b.base, device);
  if (a_base.buffer != b_base.buffer) return false;
  const std::uintptr_t a_start = a_base.start + a.offset;
  const std::uintptr_t b_start = b_base.start + b.offset;
  return std::max(a_start, b_start) < std::min(a_start + a.bytes, b_start + b.bytes);
}

CopySide side_of(const Tensor& tensor) {
  Placement placement = placement_of(tensor);
  const Region storage = from_aligned_base(placement.storage, tensor.device());
  return {storage.base, 8 * storage.offset + placement.offset * bits_of(tensor.format()),
          std::move(placement.strides), element_of(tensor.format())};
}

bool is_fill(const Tensor& source) {
  if (source.device() != Device() || source.format().is_quantized()) return false;
  const Extents strides = source.strides();
  for (std::size_t i = 0; i < strides.size(); ++i) {
    if (strides[i] != 0 && source.shape()[i] > 1) return false;
  }
  return true;
}

CopyPlan plan_elements(const Tensor& target, const Tensor& source) {
  const CopySide to = side_of(target);
  const CopySide from = side_of(source);
  const bool converts = target.format() != source.format();
  if (converts &&
      (to.element.kind == portable::kComplex || from.element.kind == portable::kComplex)) {
    fail("c64 holds complex numbers, which have no real value");
  }
  if (!is_fill(source)) return plan_copy(target.shape(), to, from);
  const std::uint64_t code = portable::load_code(static_cast<const portable::uchar*>(from.base),
                                                 from.first_bit, from.element.bits, false);
  return plan_copy(target.shape(), to, from,
                   converts ? convert_element(from.element, to.element, code) : code);
}

void copy_elements(const Tensor& target, const Tensor& source, Stream stream) {
  for (const CopyPlan& plan : plans_of(target, source)) {
    if (plan.kernel != CopyKernel::kContiguous) {
      copier_of(target.device()).copy(plan, stream);
      continue;
    }
    const std::int64_t bytes = plan.job.walk.count * plan.job.to.bits / 8;
    backend_of(target.device())
        .copy({{}, plan.target, plan.job.target_bit / 8, bytes},
              {{}, plan.source, plan.job.source_bit / 8, bytes}, stream);
  }
}

void clear(const Region& region, Device device, Stream stream) {
  std::uint8_t zero = 0;
  copy_elements(as_bytes(region, device), view(&zero, {}, "u8").broadcast({region.bytes}), stream);
}

std::string explain_elements(const Tensor& target, const Tensor& source) {
  const std::vector<CopyPlan> plans = plans_of(target, source);
  if (plans.empty()) return "none";
  const CopyPlan& plan = plans.front();
  if (plan.kernel == CopyKernel::kContiguous) return "contiguous";
  const CopyKernel kernel = copier_of(target.device()).kernel_for(plan);
  if (kernel == CopyKernel::kRectangle) return "rectangle";
  if (kernel == CopyKernel::kTiled) return "tiled";
  if (kernel == CopyKernel::kGeneral) return "general";
  const int alignment = std::min(plan.source_alignment, plan.target_alignment);
  return alignment == 0 ? "rows" : fmt::format("rows, {}-byte aligned", alignment);
}

}  // namespace subtile
