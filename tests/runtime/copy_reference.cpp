#include "runtime/copy_reference.hpp"

#include <algorithm>
#include <bit>
#include <cmath>
#include <limits>

#include "formats/codec.hpp"

namespace subtile::testing {
namespace {

template <class Float, class Code>
Code wide_float_code(long double value) {
  if (std::isnan(value)) return std::numeric_limits<Code>::max() / 2;
  return std::bit_cast<Code>(static_cast<Float>(value));
}

}  // namespace

ReferenceType::ReferenceType(const Format& format)
    : format_(format), bits_(format.codec().traits().element_bits) {
  if (bits_ > 16 || !(format.name().starts_with('f') || format.name() == "bf16")) return;
  values_.resize(1 << bits_);
  std::vector<std::uint8_t> codes(2 << bits_);
  for (int code = 0; code < 1 << bits_; ++code) write(codes, code * bits_, code);
  format.codec().decode_row({1, 1 << bits_, {std::as_writable_bytes(std::span(codes))}}, 0,
                            values_);
  while (std::isfinite(values_[finite_]) && !std::signbit(values_[finite_])) ++finite_;
}

long double ReferenceType::value_of(std::uint64_t code) const {
  if (!values_.empty()) return values_[code];
  const char kind = format_.name().front();
  if (kind == 'b') return code != 0;
  if (kind == 'u') return code;
  if (kind == 'i') return static_cast<std::int64_t>(code << (64 - bits_)) >> (64 - bits_);
  return bits_ == 32 ? std::bit_cast<float, std::uint32_t>(code) : std::bit_cast<double>(code);
}

std::uint64_t ReferenceType::nearest_narrow(long double value) const {
  const int sign = 1 << (bits_ - 1);
  const bool is_power = format_.name() == "f8_e8m0";
  const bool has_one_zero = format_.name().ends_with("fnuz");
  if (is_power && (std::isnan(value) || value < 0)) return 255;
  if (std::isnan(value)) return has_one_zero ? sign : sign - 1;

  const long double size = std::abs(value);
  const int above =
      std::lower_bound(values_.begin(), values_.begin() + finite_, size) - values_.begin();
  int code = std::min(above, finite_ - 1);
  if (above > 0 && above < finite_) {
    const long double middle = (static_cast<long double>(values_[above - 1]) + values_[above]) / 2;
    if (size < middle || (size == middle && above % 2 == 1 && !is_power)) --code;
  }
  // Infinity takes the place of the value after the largest, whose code is even.
  const long double half_step = (values_[finite_ - 1] - values_[finite_ - 2]) / 2;
  if (std::isinf(values_[finite_]) && size >= values_[finite_ - 1] + half_step) code = finite_;
  const bool has_sign = std::signbit(value) && !is_power && (code != 0 || !has_one_zero);
  return has_sign ? code + sign : code;
}

std::uint64_t ReferenceType::code_of(long double value) const {
  if (!values_.empty()) return nearest_narrow(value);
  const char kind = format_.name().front();
  if (kind == 'b') return value != 0;
  if (kind == 'f') {
    return bits_ == 32 ? wide_float_code<float, std::uint32_t>(value)
                       : wide_float_code<double, std::uint64_t>(value);
  }
  if (std::isnan(value)) return 0;
  const long double count = std::ldexp(1.0L, bits_);
  const long double lowest = kind == 'i' ? -count / 2 : 0;
  const long double whole = std::clamp(std::rint(value), lowest, lowest + count - 1);
  return static_cast<std::uint64_t>(whole < 0 ? whole + count : whole);
}

std::uint64_t ReferenceType::read(std::span<const std::uint8_t> bytes,
                                  std::int64_t first_bit) const {
  std::uint64_t code = 0;
  for (std::int64_t bit = first_bit + bits_; bit-- > first_bit;)
    code = 2 * code + (bytes[bit / 8] >> bit % 8 & 1);
  return code;
}

void ReferenceType::write(std::span<std::uint8_t> bytes, std::int64_t first_bit,
                          std::uint64_t code) const {
  for (std::int64_t bit = first_bit; bit < first_bit + bits_; ++bit, code /= 2) {
    bytes[bit / 8] = (bytes[bit / 8] & ~(1 << bit % 8)) | (code & 1) << bit % 8;
  }
}

const std::vector<ReferenceType>& reference_types() {
  static const std::vector<ReferenceType> types = [] {
    std::vector<ReferenceType> all;
    for (const Format& format : formats()) {
      if (!format.is_quantized() && format.name() != "c64") all.emplace_back(format);
    }
    return all;
  }();
  return types;
}

const ReferenceType& reference_type(const Format& format) {
  return *std::ranges::find(reference_types(), format, &ReferenceType::format);
}

}  // namespace subtile::testing
