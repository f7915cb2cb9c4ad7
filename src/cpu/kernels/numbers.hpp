#pragma once

#include <cstddef>

#include "cpu/simd/simd.hpp"

// The number types that scales, dense weights, x and y come in. Each reads `kLanes` of them.

namespace subtile::cpu::SUBTILE_CPU_LEVEL {

inline constexpr std::uint32_t kQuietNan = 0x7FC00000;

struct F32 {
  static constexpr int kBytes = 4;
  SUBTILE_CPU_INLINE static Floats read(const void* source) { return load<Floats>(source); }
  SUBTILE_CPU_INLINE static void write(void* target, Floats values) { store(target, values); }
};

struct F16 {
  static constexpr int kBytes = 2;
  SUBTILE_CPU_INLINE static Floats read(const void* source) { return load_f16(source); }
  SUBTILE_CPU_INLINE static void write(void* target, Floats values) { store_f16(target, values); }
};

struct BF16 {
  static constexpr int kBytes = 2;
  SUBTILE_CPU_INLINE static Floats read(const void* source) {
    return as<Floats>(load_uint16(source) << 16);
  }
  /// Rounds to nearest even. The carry could turn a NaN into a number, so those go another way.
  SUBTILE_CPU_INLINE static void write(void* target, Floats values) {
    const auto bits = as<Words>(values);
    const Words rounded = bits + 0x7FFF + (bits >> 16 & 1);
    const Ints is_nan = as<Ints>(bits & 0x7FFFFFFF) > 0x7F800000;
    store_uint16(target, (is_nan ? bits | kQuietNan : rounded) >> 16);
  }
};

struct E5M2 {
  static constexpr int kBytes = 1;
  SUBTILE_CPU_INLINE static Floats read(const void* source) {
    return decode_f16(load_uint8(source) << 8);
  }
};

struct E4M3 {
  static constexpr int kBytes = 1;
  SUBTILE_CPU_INLINE static Floats read(const void* source) {
    const Words codes = load_uint8(source);
    const auto is_nan = as<Words>((codes & 0x7F) == 0x7F);
    return as<Floats>(as<Words>(decode_finite<4, 3>(codes)) | (is_nan & kQuietNan));
  }
};

struct E8M0 {
  static constexpr int kBytes = 1;
  /// The top mantissa bit makes 2^-127 of exponent 0, and a NaN of exponent 255.
  SUBTILE_CPU_INLINE static Floats read(const void* source) {
    const Words exponents = load_uint8(source);
    const auto is_extreme = as<Words>(((exponents + 1) & 0xFE) == 0);
    return as<Floats>(exponents << 23 | (is_extreme & (1U << 22)));
  }
};

struct Int8 {
  static constexpr int kBytes = 1;
  SUBTILE_CPU_INLINE static Floats read(const void* source) { return to_floats(load_int8(source)); }
};

/// An unsigned field of each byte.
template <int kShift, unsigned kMask>
struct Field {
  static constexpr int kBytes = 1;
  SUBTILE_CPU_INLINE static Floats read(const void* source) {
    return to_floats(load_uint8(source) >> kShift & kMask);
  }
};

template <class From, class To>
inline void convert(const void* source, int count, void* target) {
  const auto* from = static_cast<const std::byte*>(source);
  auto* to = static_cast<std::byte*>(target);
  for (; count >= kLanes; count -= kLanes) {
    To::write(to, From::read(from));
    from += kLanes * From::kBytes;
    to += kLanes * To::kBytes;
  }
  if (count == 0) return;
  Floats tail{};
  __builtin_memcpy(&tail, from, count * From::kBytes);
  To::write(&tail, From::read(&tail));
  __builtin_memcpy(to, &tail, count * To::kBytes);
}

/// Converts an array of `type` to floats.
inline void to_f32(Real type, const std::byte* source, int count, float* target) {
  switch (type) {
    case Real::kF16: return convert<F16, F32>(source, count, target);
    case Real::kBF16: return convert<BF16, F32>(source, count, target);
    case Real::kF32: return convert<F32, F32>(source, count, target);
  }
}

/// Rounds floats to an array of `type`.
inline void from_f32(Real type, const float* source, int count, std::byte* target) {
  switch (type) {
    case Real::kF16: return convert<F32, F16>(source, count, target);
    case Real::kBF16: return convert<F32, BF16>(source, count, target);
    case Real::kF32: return convert<F32, F32>(source, count, target);
  }
}

}  // namespace subtile::cpu::SUBTILE_CPU_LEVEL
