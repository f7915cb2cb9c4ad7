#include <subtile/dlpack.hpp>

#include <algorithm>
#include <cstdlib>
#include <numeric>
#include <string_view>

#include "base/arithmetic.hpp"
#include "base/fail.hpp"
#include "ops/dlpack_abi.hpp"
#include "runtime/mapped_file.hpp"
#include "runtime/out_of_memory.hpp"
#include "runtime/tensor.hpp"

namespace subtile {
namespace {

using namespace dlpack;

struct NamedType {
  std::string_view name;
  TypeCode code;
  int bits;
};

// All but the integers.
constexpr NamedType kTypes[] = {{"f16", kFloat, 16},           {"f32", kFloat, 32},
                                {"f64", kFloat, 64},           {"bf16", kBfloat, 16},
                                {"c64", kComplex, 64},         {"bool", kBool, 8},
                                {"f8_e4m3", kE4m3, 8},         {"f8_e4m3fnuz", kE4m3Fnuz, 8},
                                {"f8_e8m0", kE8m0, 8},         {"f8_e5m2", kE5m2, 8},
                                {"f8_e5m2fnuz", kE5m2Fnuz, 8}, {"f6_e2m3", kE2m3, 6},
                                {"f6_e3m2", kE3m2, 6},         {"f4", kE2m1, 4}};

Format format_of(const Managed& managed) {
  const int bits = managed.bits;
  if (bits < 8 && (managed.flags & kPadded) != 0) {
    fail("this DLPack tensor pads each {}-bit element to a byte; only packed ones can be viewed",
         bits);
  }
  for (const NamedType& type : kTypes) {
    if (type.code == managed.code && type.bits == bits) return type.name;
  }
  const bool is_known_width = (bits >= 1 && bits <= 8) || bits == 16 || bits == 32 || bits == 64;
  if ((managed.code != kInt && managed.code != kUint) || !is_known_width) {
    fail("no format matches DLPack's type code {} with {} bits", int{managed.code}, bits);
  }
  return fmt::format("{}{}", managed.code == kInt ? 'i' : 'u', bits);
}

TypeCode code_of(const Format& format) {
  const auto* type = std::ranges::find(kTypes, format.name(), &NamedType::name);
  if (type != std::end(kTypes)) return type->code;
  return format.name().starts_with('i') ? kInt : kUint;
}

Device device_of(const Managed& managed) {
  const auto kind = static_cast<DeviceKind>(managed.device_type);
  if (kind == DeviceKind::kCpu || managed.device_type == kCudaHost) return {};
  return {managed.device_type == kCudaManaged ? DeviceKind::kCuda : kind, managed.device_index};
}

struct Geometry {
  Extents shape;
  Extents strides;
  /// The elements that it reaches before its first, and in all.
  std::int64_t before = 0;
  std::int64_t span = 0;
};

Geometry geometry_of(const Managed& managed) {
  constexpr int kMostRank = 8;
  constexpr std::int64_t kLongestReach = std::int64_t{1} << 54;
  if (managed.rank < 0 || managed.rank > kMostRank) {
    fail("a DLPack tensor has {} dimensions, but the limit is {}", managed.rank, kMostRank);
  }
  if (managed.lanes == 0 || (managed.rank > 0 && managed.shape == nullptr)) {
    fail("a DLPack tensor has no shape or no lanes");
  }
  Geometry geometry{.shape = {managed.shape, managed.shape + managed.rank}};
  auto& [shape, strides, before, span] = geometry;
  check_shape(shape);
  const bool has_strides = managed.strides != nullptr && size_of(shape) > 0;
  strides =
      has_strides ? Extents(managed.strides, managed.strides + managed.rank) : dense_strides(shape);
  for (std::size_t i = 0; i < shape.size(); ++i) {
    if (shape[i] <= 1 || size_of(shape) == 0) strides[i] = 0;
    const std::int64_t longest =
        kLongestReach / managed.lanes / std::max<std::int64_t>(shape[i], 1);
    if (strides[i] > longest || strides[i] < -longest) {
      fail("a DLPack tensor's stride of {} reaches beyond any memory", strides[i]);
    }
    strides[i] *= managed.lanes;
  }
  // Lanes lengthen the last dimension if they continue it, as in PyTorch's pairs of FP4.
  if (managed.lanes > 1) {
    if (!shape.empty() &&
        (strides.back() == managed.lanes || shape.back() <= 1 || size_of(shape) == 0)) {
      if (shape.back() > kLongestReach / managed.lanes)
        fail("a DLPack tensor has too many elements");
      shape.back() *= managed.lanes;
      strides.back() = 1;
    } else if (shape.empty()) {
      shape = {managed.lanes};
      strides = {1};
    } else {
      fail("a DLPack tensor with {} lanes must be contiguous in its last dimension", managed.lanes);
    }
  }
  check_shape(shape);
  if (size_of(shape) == 0) return geometry;
  span = 1;
  for (std::size_t i = 0; i < shape.size(); ++i) {
    span += (shape[i] - 1) * std::abs(strides[i]);
    before -= (shape[i] - 1) * std::min<std::int64_t>(strides[i], 0);
  }
  return geometry;
}

/// Calls the deleter, once the tensor has been accepted.
struct Import {
  Managed* managed = nullptr;

  ~Import() {
    if (managed != nullptr && managed->deleter != nullptr) managed->deleter(managed);
  }
};

struct Export {
  Tensor tensor;
  Extents shape;
  Extents strides;
  Managed managed;
};

}  // namespace

Tensor from_dlpack(DLManagedTensorVersioned* managed) try {
  if (managed == nullptr) fail("from_dlpack got a null address");
  Managed& foreign = *reinterpret_cast<Managed*>(managed);
  if (foreign.major != kMajor) {
    fail("this tensor is of DLPack {}.{}, but only {}.x is known", foreign.major, foreign.minor,
         kMajor);
  }
  const Format format = format_of(foreign);
  const Device device = device_of(foreign);
  const Geometry geometry = geometry_of(foreign);
  if (foreign.data == nullptr && geometry.span > 0) fail("a DLPack tensor has a null address");

  // The storage starts on a byte, a whole number of elements before the first.
  const int bits = bits_of(format);
  const std::int64_t before = round_up(geometry.before, 8 / std::gcd(bits, 8));
  const std::int64_t size = before + geometry.span - geometry.before;
  const auto owner = std::make_shared<Import>();
  const Region storage{owner, foreign.data,
                       static_cast<std::int64_t>(foreign.byte_offset) - before * bits / 8,
                       divide_up(size * bits, 8)};
  if (!has_addresses(device) && storage.offset + (before - geometry.before) * bits / 8 < 0) {
    fail("a DLPack tensor reaches before the start of its OpenCL buffer");
  }
  const bool is_writable = (foreign.flags & kReadOnly) == 0;
  Tensor tensor = make_tensor({{size}, format, device, {storage}, is_writable})
                      .strided(geometry.shape, geometry.strides, before);
  owner->managed = &foreign;
  return tensor;
} catch (...) {
  rethrow_as_error();
}

DLManagedTensorVersioned* to_dlpack(const Tensor& tensor) try {
  if (tensor.format().is_quantized()) {
    fail("DLPack has no type for {}; dequantize it first", tensor.format().name());
  }
  const Placement placement = placement_of(tensor);
  const int bits = bits_of(tensor.format());
  if (placement.offset * bits % 8 != 0) {
    fail(
        "DLPack cannot start inside a byte, as this view does; `dense` makes a copy that does not");
  }
  const std::int64_t first_byte = placement.storage.offset + placement.offset * bits / 8;
  FileGuard::check({&placement.storage, 1});
  tolerate_writes(placement.storage);  // PyTorch, for one, ignores the read-only flag.
  const bool is_handle = !has_addresses(tensor.device());

  // Some libraries ignore the offset, so only a handle leaves anything to it.
  void* const data = static_cast<std::byte*>(placement.storage.base) + (is_handle ? 0 : first_byte);
  const bool is_empty = tensor.size() == 0;

  auto* const exported = new Export{tensor, tensor.shape(), placement.strides};
  exported->managed = {
      .major = kMajor,
      .minor = kMinor,
      .context = exported,
      .deleter = [](Managed* self) { delete static_cast<Export*>(self->context); },
      .flags = tensor.state().is_writable ? 0 : kReadOnly,
      .data = is_empty ? nullptr : data,
      .device_type = static_cast<std::int32_t>(tensor.device().kind()),
      .device_index = tensor.device().index(),
      .rank = static_cast<std::int32_t>(exported->shape.size()),
      .code = code_of(tensor.format()),
      .bits = static_cast<std::uint8_t>(bits),
      .lanes = 1,
      .shape = exported->shape.data(),
      .strides = exported->strides.data(),
      .byte_offset = static_cast<std::uint64_t>(is_handle && !is_empty ? first_byte : 0)};
  return reinterpret_cast<DLManagedTensorVersioned*>(&exported->managed);
} catch (...) {
  rethrow_as_error();
}

}  // namespace subtile
