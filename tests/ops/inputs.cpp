#include "ops/inputs.hpp"

#include <subtile/quantize.hpp>

#include "ops/dice.hpp"

namespace subtile::testing {
namespace {

template <class Function>
Input generate(std::int64_t m, std::int64_t k, Function value) {
  Dice dice(m * 104729 + k);
  Input input{m, k, std::vector<float>(m * k)};
  for (std::int64_t index = 0; index < m * k; ++index) {
    input.values[index] = value(dice, index / k, index % k);
  }
  return input;
}

}  // namespace

Tensor Input::as(const Format& format) const {
  const Tensor dense = empty({m, k}, "f32");
  std::copy(values.begin(), values.end(), static_cast<float*>(dense.data()));
  return dequantize(dense, format);
}

Input Input::times(float factor) const {
  Input result = *this;
  for (float& value : result.values) value *= factor;
  return result;
}

Input Input::with_zeros(const std::vector<bool>& columns) const {
  Input result = *this;
  for (std::int64_t index = 0; index < m * k; ++index) {
    if (columns[index % k]) result.values[index] = 0;
  }
  return result;
}

Input bell_input(std::int64_t m, std::int64_t k) {
  return generate(m, k, [](Dice& dice, std::int64_t row, std::int64_t column) {
    const std::int64_t block = column / 128;
    return dice.bell() * (0.5F + 0.25F * static_cast<float>((row + block) % 5));
  });
}

Input whole_input(std::int64_t m, std::int64_t k) {
  return generate(m, k, [](Dice& dice, std::int64_t, std::int64_t) {
    const float sign = dice.sign();
    return sign * dice.between(1, 4);
  });
}

Input lossless_int8_input(std::int64_t m, std::int64_t k) {
  return generate(m, k, [](Dice& dice, std::int64_t row, std::int64_t) {
    return dice.sign() * (row % 2 == 0 ? 127 : 254);
  });
}

Input lossless_fp8_input(std::int64_t m, std::int64_t k) {
  return generate(m, k, [](Dice& dice, std::int64_t row, std::int64_t column) {
    const float sign = dice.sign();
    return sign * ((column % 32 == 0 ? 448 : 64 * dice.between(1, 2)) << (row + column / 128) % 3);
  });
}

std::vector<float> values_of(const Tensor& tensor) {
  const Tensor dense = dequantize(to(tensor, Device()), "f32");
  const auto* first = static_cast<const float*>(dense.data());
  return {first, first + dense.size()};
}

}  // namespace subtile::testing
