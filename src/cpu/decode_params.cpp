#include "cpu/decode_params.hpp"

#include <algorithm>
#include <cmath>
#include <span>

#include "formats/packed_codewords.hpp"

namespace subtile::cpu {
namespace {

std::span<const float> table_of(const Encoding& encoding) {
  if (encoding.values == Values::kCodebook) return level_codebook(encoding.codebook).levels;
  return {encoding.table.data(), std::size_t{1} << encoding.bits};
}

void choose_for_integers(const Kernel& kernel, DecodeParams& params) {
  const int zero = params.layout->encoding.zero;
  const int middle = 1 << (params.layout->encoding.bits - 1);
  const int largest = 2 * middle - 1;
  // Taking off the encoding's own zero leaves no rest, but taking off the middle keeps sums small.
  if (kernel.arithmetic == Arithmetic::kInt8) {
    params.is_signed = !kernel.limits.takes_integers(params.layout->encoding.bits, params.step);
    if (params.is_signed) {
      params.subtrahend = zero <= 128 && largest - zero <= 127 ? zero : middle;
    } else {
      params.bias = kernel.limits.takes(largest, zero, params.step) ? zero : middle;
    }
  }
  params.rest = zero - params.subtrahend - params.bias;
}

void choose_for_table(const Kernel& kernel, DecodeParams& params) {
  const std::span<const float> table = table_of(params.layout->encoding);
  const auto [least, most] = std::ranges::minmax(table);
  int lift = std::max(0, -static_cast<int>(least));  // Makes every entry unsigned.
  if (kernel.arithmetic != Arithmetic::kInt8) {
    params.rest = lift;
  } else if (kernel.limits.takes(static_cast<int>(most) + lift, lift, params.step)) {
    params.bias = lift;
  } else {
    params.is_signed = true;
    lift = 0;
  }
  for (std::size_t code = 0; code < table.size(); ++code) {
    params.table[code] = static_cast<std::uint8_t>(static_cast<int>(table[code]) + lift);
  }
}

/// Folding is exact if `scale · zero` is, and no minimum has to be added to it.
bool can_fold_zeros(const Encoding& encoding, int rest) {
  if (encoding.offsets != Offsets::kZeroPoints && rest == 0) return true;
  if (encoding.offsets == Offsets::kMinimums || encoding.has_factors) return false;
  if (encoding.scales == Scales::kF16 || encoding.scales == Scales::kE4M3) return true;
  // d · s can take 18 of a float's 24 bits.
  return encoding.has_two_levels() && encoding.offsets == Offsets::kNone && rest <= 64;
}

}  // namespace

bool has_byte_values(const Encoding& encoding) {
  if (encoding.values != Values::kTable)
    return encoding.values == Values::kInteger || encoding.values == Values::kCodebook;
  return std::ranges::all_of(table_of(encoding), [](float value) {
    return std::abs(value) <= 127 && value == static_cast<float>(static_cast<int>(value));
  });
}

DecodeParams make_decode_params(const Layout& layout, const Kernel& kernel) {
  const Encoding& encoding = layout.encoding;
  DecodeParams params{.layout = &layout,
                      .has_bytes = has_byte_values(encoding),
                      .step = std::min(kBlockColumns, 1 << layout.group_shift)};
  if (encoding.values == Values::kCodebook)
    params.points = level_codebook(encoding.codebook).points.data();
  if (!params.has_bytes) {
    std::ranges::copy(encoding.table, params.real_table);
  } else if (encoding.values != Values::kInteger) {
    params.has_table = true;
    choose_for_table(kernel, params);
  } else {
    choose_for_integers(kernel, params);
  }
  params.can_fold_zeros = can_fold_zeros(encoding, params.rest);
  return params;
}

}  // namespace subtile::cpu
