#pragma once

// Four numbers at once, which SSE2 and NEON both have. A compiler may not reorder a sum of floats,
// so the quantisers spell theirs out in lanes. That also gives the same file on every machine.

#include <array>
#include <bit>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <span>

#ifdef __SSE2__
#include <emmintrin.h>
#endif

namespace subtile::lanes {

inline constexpr std::size_t kLanes = 4;
using Floats = float __attribute__((vector_size(4 * kLanes)));
using Integers = std::int32_t __attribute__((vector_size(4 * kLanes)));

inline Floats splat(float value) { return Floats{value, value, value, value}; }
inline Integers bits_of(Floats lanes) { return std::bit_cast<Integers>(lanes); }
inline Floats floats_of(Integers lanes) { return std::bit_cast<Floats>(lanes); }
inline Floats magnitude(Floats lanes) { return floats_of(bits_of(lanes) & 0x7FFFFFFF); }

// GCC turns the portable forms into three to five times as many SSE2 instructions.
#ifdef __SSE2__
inline Floats smaller(Floats a, Floats b) { return _mm_min_ps(a, b); }
inline Floats larger(Floats a, Floats b) { return _mm_max_ps(a, b); }

/// Stores the low byte of each of sixteen integers.
inline void store_low_bytes(const std::array<Integers, 4>& wide, std::uint8_t* bytes) {
  const auto low = [&](int i) { return std::bit_cast<__m128i>(wide[i] & 0xFF); };
  const __m128i narrow =
      _mm_packus_epi16(_mm_packs_epi32(low(0), low(1)), _mm_packs_epi32(low(2), low(3)));
  std::memcpy(bytes, &narrow, sizeof narrow);
}
#else
inline Floats smaller(Floats a, Floats b) { return a < b ? a : b; }
inline Floats larger(Floats a, Floats b) { return a > b ? a : b; }

inline void store_low_bytes(const std::array<Integers, 4>& wide, std::uint8_t* bytes) {
  for (std::size_t i = 0; i < wide.size() * kLanes; ++i) bytes[i] = wide[i / kLanes][i % kLanes];
}
#endif

/// Joins the four lanes with `join`, in two steps.
template <class Join>
float fold(Floats lanes, Join join) {
  lanes = join(lanes, Floats{lanes[2], lanes[3], lanes[0], lanes[1]});
  return join(lanes, Floats{lanes[1], lanes[0], lanes[3], lanes[2]})[0];
}

inline float sum(Floats lanes) {
  return fold(lanes, [](Floats a, Floats b) { return a + b; });
}

inline Floats load(std::span<const float> values, std::size_t first) {
  Floats lanes;
  std::memcpy(&lanes, &values[first], sizeof lanes);
  return lanes;
}

}  // namespace subtile::lanes
