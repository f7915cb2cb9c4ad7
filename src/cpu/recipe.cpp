#include "cpu/recipe.hpp"

#include <algorithm>
#include <cmath>
#include <span>

namespace subtile::cpu {
namespace {

std::span<const float> table_of(const Encoding& encoding) {
  return {encoding.table.data(), std::size_t{1} << encoding.bits};
}

void choose_for_integers(const Kernel& kernel, Recipe& recipe) {
  const int zero = recipe.layout->encoding.zero;
  const int middle = 1 << (recipe.layout->encoding.bits - 1);
  const int largest = 2 * middle - 1;
  // Taking off the encoding's own zero leaves no rest, but taking off the middle keeps sums small.
  if (kernel.arithmetic == Arithmetic::kInt8) {
    recipe.is_signed = !kernel.limits.takes_integers(recipe.layout->encoding.bits, recipe.step);
    if (recipe.is_signed) {
      recipe.subtrahend = zero <= 128 && largest - zero <= 127 ? zero : middle;
    } else {
      recipe.bias = kernel.limits.takes(largest, zero, recipe.step) ? zero : middle;
    }
  }
  recipe.rest = zero - recipe.subtrahend - recipe.bias;
}

void choose_for_table(const Kernel& kernel, Recipe& recipe) {
  const std::span<const float> table = table_of(recipe.layout->encoding);
  const auto [least, most] = std::ranges::minmax(table);
  int lift = std::max(0, -static_cast<int>(least));  // Makes every entry unsigned.
  if (kernel.arithmetic != Arithmetic::kInt8) {
    recipe.rest = lift;
  } else if (kernel.limits.takes(static_cast<int>(most) + lift, lift, recipe.step)) {
    recipe.bias = lift;
  } else {
    recipe.is_signed = true;
    lift = 0;
  }
  for (std::size_t code = 0; code < table.size(); ++code) {
    recipe.table[code] = static_cast<std::uint8_t>(static_cast<int>(table[code]) + lift);
  }
}

/// It does if `scale · zero` is exact, and no minimum has to be added to it.
bool can_fold_zeros(const Encoding& encoding, int rest) {
  if (encoding.offsets != Offsets::kZeroPoints && rest == 0) return true;
  if (encoding.offsets == Offsets::kMinimums || encoding.has_factors) return false;
  if (encoding.scales == Scales::kF16 || encoding.scales == Scales::kE4M3) return true;
  // d · s can take 18 of a float's 24 bits.
  return encoding.has_two_levels() && encoding.offsets == Offsets::kNone && rest <= 64;
}

}  // namespace

bool has_byte_values(const Encoding& encoding) {
  if (encoding.values != Values::kTable) return encoding.values == Values::kInteger;
  return std::ranges::all_of(table_of(encoding), [](float value) {
    return std::abs(value) <= 127 && value == static_cast<float>(static_cast<int>(value));
  });
}

Recipe make_recipe(const Layout& layout, const Kernel& kernel) {
  const Encoding& encoding = layout.encoding;
  Recipe recipe{.layout = &layout,
                .has_bytes = has_byte_values(encoding),
                .step = std::min(kBlockColumns, 1 << layout.group_shift)};
  if (!recipe.has_bytes) {
    std::ranges::copy(encoding.table, recipe.real_table);
  } else if (encoding.values == Values::kTable) {
    recipe.has_table = true;
    choose_for_table(kernel, recipe);
  } else {
    choose_for_integers(kernel, recipe);
  }
  recipe.can_fold_zeros = can_fold_zeros(encoding, recipe.rest);
  return recipe;
}

}  // namespace subtile::cpu
