#pragma once

#include "cpu/simd/simd.hpp"

namespace subtile::cpu::SUBTILE_CPU_LEVEL {

/// Within 3e-7 of e^x, or of e^−80 for less. It overflows to infinity where e^x does.
SUBTILE_CPU_INLINE Floats exponential(Floats x) {
  constexpr float kLog2OfE = 1.442695041F;
  // ln 2 in two parts, the first so short that its product with any exponent here is exact.
  constexpr float kLn2High = 0.693145751953125F;
  constexpr float kLn2Low = 1.42860682e-6F;
  // Adding this leaves the nearest integer in the low bits of the mantissa.
  constexpr float kShifter = 0x1.8p23F;
  x = x > -80.0F ? x : broadcast(-80.0F);
  x = x < 89.0F ? x : broadcast(89.0F);
  const Floats shifted = x * kLog2OfE + kShifter;
  const Floats power = shifted - kShifter;
  const Floats rest = x - power * kLn2High - power * kLn2Low;
  // Taylor's series of e^rest, by Horner's rule.
  constexpr float kTerms[] = {1.0F / 120, 1.0F / 24, 1.0F / 6, 1.0F / 2, 1, 1};
  Floats series = broadcast(1.0F / 720);
  SUBTILE_CPU_UNROLL for (const float values : kTerms) {
    series = multiply_add(series, rest, broadcast(values));
  }
  // The power may be 128, which no float has as its exponent, so the last factor of 2 comes apart.
  return series * as<Floats>((as<Words>(shifted) + 126) << 23) * 2.0F;
}

/// `Kernel::gate`.
inline void gate(Sigmoid sigmoid, const float* gates, int count, float* values) {
  const auto gated = [&](Floats a, Floats value) {
    return a / (1.0F + exponential(-a * (sigmoid.linear + sigmoid.cubic * a * a))) * value;
  };
  for (; count >= kLanes; count -= kLanes, gates += kLanes, values += kLanes) {
    store(values, gated(load<Floats>(gates), load<Floats>(values)));
  }
  if (count == 0) return;
  Floats tails[2] = {};
  __builtin_memcpy(&tails[0], gates, count * sizeof(float));
  __builtin_memcpy(&tails[1], values, count * sizeof(float));
  tails[1] = gated(tails[0], tails[1]);
  __builtin_memcpy(values, &tails[1], count * sizeof(float));
}

}  // namespace subtile::cpu::SUBTILE_CPU_LEVEL
