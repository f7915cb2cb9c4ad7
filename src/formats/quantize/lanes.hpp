#pragma once

// Four floats at once: a register of SSE2 or NEON, or four registers of a CUDA thread. A compiler
// may not reorder a sum of floats, so the quantisers spell theirs out in lanes. That also gives the
// same bytes on every machine and device.

#include <array>
#include <bit>
#include <cstdint>
#include <cstring>

#include <subtile/core/host_device.hpp>

#if defined(__SSE2__) && !defined(__CUDACC__)
#include <emmintrin.h>
#define SUBTILE_LANES_SSE2
#endif

namespace subtile::lanes {

inline constexpr int kLanes = 4;

#ifdef __CUDACC__
// Device code has no vector types, so this struct has the operators that they would have.
struct Floats {
  float lanes[kLanes] = {};

  Floats() = default;
  SUBTILE_HOST_DEVICE Floats(float all) : lanes{all, all, all, all} {}
  SUBTILE_HOST_DEVICE Floats(float a, float b, float c, float d) : lanes{a, b, c, d} {}
  SUBTILE_HOST_DEVICE float operator[](int lane) const { return lanes[lane]; }
};

template <class Function, class... Operands>
SUBTILE_HOST_DEVICE Floats each_lane(Function function, const Operands&... operands) {
  return {function(operands[0]...), function(operands[1]...), function(operands[2]...),
          function(operands[3]...)};
}

SUBTILE_HOST_DEVICE inline Floats operator+(Floats a, Floats b) {
  return each_lane([](float x, float y) { return x + y; }, a, b);
}
SUBTILE_HOST_DEVICE inline Floats operator-(Floats a, Floats b) {
  return each_lane([](float x, float y) { return x - y; }, a, b);
}
SUBTILE_HOST_DEVICE inline Floats operator*(Floats a, Floats b) {
  return each_lane([](float x, float y) { return x * y; }, a, b);
}
SUBTILE_HOST_DEVICE inline Floats& operator+=(Floats& a, Floats b) { return a = a + b; }

SUBTILE_HOST_DEVICE inline Floats smaller(Floats a, Floats b) {
  return each_lane([](float x, float y) { return x < y ? x : y; }, a, b);
}
SUBTILE_HOST_DEVICE inline Floats larger(Floats a, Floats b) {
  return each_lane([](float x, float y) { return x > y ? x : y; }, a, b);
}
SUBTILE_HOST_DEVICE inline Floats masked(Floats a, std::int32_t mask) {
  return each_lane(
      [=](float x) { return std::bit_cast<float>(std::bit_cast<std::int32_t>(x) & mask); }, a);
}
SUBTILE_HOST_DEVICE inline Floats if_at_least(Floats a, float least, float value) {
  return each_lane([=](float x) { return x >= least ? value : 0; }, a);
}
#else
using Floats = float __attribute__((vector_size(4 * kLanes)));
using Integers = std::int32_t __attribute__((vector_size(4 * kLanes)));

// GCC turns the portable forms into three to five times as many SSE2 instructions.
#ifdef SUBTILE_LANES_SSE2
inline Floats smaller(Floats a, Floats b) { return _mm_min_ps(a, b); }
inline Floats larger(Floats a, Floats b) { return _mm_max_ps(a, b); }
#else
inline Floats smaller(Floats a, Floats b) { return a < b ? a : b; }
inline Floats larger(Floats a, Floats b) { return a > b ? a : b; }
#endif

/// The bits of each lane that `mask` has.
inline Floats masked(Floats a, std::int32_t mask) {
  return std::bit_cast<Floats>(std::bit_cast<Integers>(a) & mask);
}

/// `value` in the lanes where `a` is at least `least`, and zero in the others.
inline Floats if_at_least(Floats a, float least, float value) {
  return std::bit_cast<Floats>((a >= least) & std::bit_cast<std::int32_t>(value));
}
#endif

SUBTILE_HOST_DEVICE inline Floats splat(float value) { return Floats{value, value, value, value}; }
SUBTILE_HOST_DEVICE inline Floats magnitude(Floats a) { return masked(a, 0x7FFFFFFF); }

/// Joins the four lanes with `join`, in two steps.
template <class Join>
SUBTILE_HOST_DEVICE float fold(Floats a, Join join) {
  a = join(a, Floats{a[2], a[3], a[0], a[1]});
  return join(a, Floats{a[1], a[0], a[3], a[2]})[0];
}

SUBTILE_HOST_DEVICE inline float sum(Floats a) {
  return fold(a, [](Floats x, Floats y) { return x + y; });
}

/// Stores the lowest byte of the bits of each of sixteen floats.
SUBTILE_HOST_DEVICE inline void store_low_bytes(const std::array<Floats, 4>& wide,
                                                std::uint8_t* bytes) {
#ifdef SUBTILE_LANES_SSE2
  const auto low = [&](int i) { return std::bit_cast<__m128i>(masked(wide[i], 0xFF)); };
  const __m128i narrow =
      _mm_packus_epi16(_mm_packs_epi32(low(0), low(1)), _mm_packs_epi32(low(2), low(3)));
  std::memcpy(bytes, &narrow, sizeof narrow);
#else
  SUBTILE_UNROLL
  for (int i = 0; i < 4 * kLanes; ++i)
    bytes[i] = std::bit_cast<std::uint32_t>(float{wide[i / kLanes][i % kLanes]});
#endif
}

}  // namespace subtile::lanes
