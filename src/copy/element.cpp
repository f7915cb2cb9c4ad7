#include "copy/element.hpp"

#include <string_view>

#include "formats/codec.hpp"

namespace subtile {
namespace {

using namespace portable;

struct NamedKind {
  std::string_view name;
  ElementKind kind;
  int mantissa_bits = 0;
  int bias = 0;
};

// All but the integers.
constexpr NamedKind kKinds[] = {{"f32", kIeee, 23, 127},
                                {"f16", kIeee, 10, 15},
                                {"bf16", kIeee, 7, 127},
                                {"f64", kIeee, 52, 1023},
                                {"f8_e5m2", kIeee, 2, 15},
                                {"f8_e4m3", kNanOnly, 3, 7},
                                {"f8_e4m3fnuz", kUnsignedZero, 3, 8},
                                {"f8_e5m2fnuz", kUnsignedZero, 2, 16},
                                {"f8_e8m0", kPowerOfTwo, 0, 127},
                                {"f6_e2m3", kFinite, 3, 1},
                                {"f6_e3m2", kFinite, 2, 3},
                                {"f4", kFinite, 1, 1},
                                {"bool", kBool},
                                {"c64", kComplex}};

}  // namespace

Element element_of(const Format& format) {
  NamedKind found{.kind = format.name().starts_with('i') ? kSigned : kUnsigned};
  for (const NamedKind& named : kKinds) {
    if (named.name == format.name()) found = named;
  }
  const int bits = format.codec().traits().element_bits;
  const bool has_sign = found.kind != kUnsigned && found.kind != kPowerOfTwo;
  std::uint64_t largest = low_bits(bits) >> (has_sign ? 1 : 0);
  if (found.kind == kIeee) largest -= std::uint64_t{1} << found.mantissa_bits;
  if (found.kind == kNanOnly || found.kind == kPowerOfTwo) largest -= 1;
  return {found.kind, bits, found.mantissa_bits, found.bias, largest};
}

}  // namespace subtile
