#pragma once

#include <cstddef>
#include <type_traits>

#include "cpu/kernels/loops.hpp"
#include "cpu/kernels/numbers.hpp"

namespace subtile::cpu::SUBTILE_CPU_LEVEL {

/// A chunk's header as floats. With it no main loop depends on the type of the scales.
struct QuantParams {
  /// `factor · d · s`.
  Floats scales[kMostChunkGroups][kPanelVectors];
  /// `z`, or `−factor · dmin · m`.
  Floats offsets[kMostChunkGroups][kPanelVectors];
};

/// Odd numbers from 1 to 31. The first half of a panel has the low nibbles.
struct OddNibbles {};

/// One vector of the rows of a header's array, times `multiplier`.
template <class Number>
SUBTILE_CPU_INLINE Floats read_rows(const std::byte* array, int vector, Floats multiplier) {
  if constexpr (std::is_same_v<Number, OddNibbles>) {
    constexpr int kHalf = kPanelRows / 2;
    const Words both = load_uint8(array + vector * kLanes % kHalf);
    return (to_floats(vector * kLanes < kHalf ? both & 0xF : both >> 4) + 0.5F) * (2 * multiplier);
  } else {
    return Number::read(array + vector * kLanes * Number::kBytes) * multiplier;
  }
}

/// Reads one array of the header, such as the scales, for every group, times a multiplier for each
/// row.
template <class Number>
SUBTILE_CPU_INLINE void read_array(const std::byte* source, int groups, int group_bytes,
                                   const Floats (&multipliers)[kPanelVectors],
                                   Floats (*values)[kPanelVectors]) {
  for (int group = 0; group < groups; ++group, source += group_bytes) {
    SUBTILE_CPU_UNROLL for (int vector = 0; vector < kPanelVectors; ++vector) {
      values[group][vector] = read_rows<Number>(source, vector, multipliers[vector]);
    }
  }
}

/// The scale of an encoding that has none.
struct One {
  static constexpr int kBytes = 0;
  SUBTILE_CPU_INLINE static Floats read(const void* /*source*/) { return broadcast(1.0F); }
};

/// `Super` is the type of d and dmin.
template <class Scale, class Minimum = Scale, class Super = One>
void read_header_as(const Layout& layout, const Chunk& chunk, int groups, QuantParams& quant) {
  // The factor goes in here and not onto the finished sum, which could overflow without it.
  Floats multipliers[kPanelVectors];
  const auto set_multipliers = [&](const std::byte* supers, float sign) {
    SUBTILE_CPU_UNROLL for (int vector = 0; vector < kPanelVectors; ++vector) {
      multipliers[vector] = Super::read(supers + vector * kLanes * Super::kBytes) * sign;
      if (chunk.factors != nullptr) {
        multipliers[vector] *= F32::read(chunk.factors + vector * kLanes);
      }
    }
  };
  const std::byte* scales = chunk.header + layout.super_bytes;
  set_multipliers(chunk.header, 1);
  read_array<Scale>(scales, groups, layout.group_bytes, multipliers, quant.scales);

  // Without an array of its own, an offset shares the scale's byte.
  const std::byte* offsets =
      layout.group_bytes > layout.scale_bytes ? scales + layout.scale_bytes : scales;
  if (layout.encoding.offsets == Offsets::kMinimums) {
    set_multipliers(chunk.header + kPanelRows * Super::kBytes, -1);
    read_array<Minimum>(offsets, groups, layout.group_bytes, multipliers, quant.offsets);
  } else if (layout.encoding.offsets == Offsets::kZeroPoints) {
    SUBTILE_CPU_UNROLL for (Floats& multiplier : multipliers) multiplier = broadcast(1.0F);
    read_array<Field<0, 0xFF>>(offsets, groups, layout.group_bytes, multipliers, quant.offsets);
  }
}

/// Converts a chunk's header to floats, and returns the number of its groups.
inline int read_header(const Layout& layout, const Chunk& chunk, QuantParams& quant) {
  const int groups = ((chunk.columns - 1) >> layout.group_shift) + 1;
  switch (layout.encoding.scales) {
    case Scales::kNone: read_header_as<One>(layout, chunk, groups, quant); break;
    case Scales::kF16: read_header_as<F16>(layout, chunk, groups, quant); break;
    case Scales::kBF16: read_header_as<BF16>(layout, chunk, groups, quant); break;
    case Scales::kF32: read_header_as<F32>(layout, chunk, groups, quant); break;
    case Scales::kE8M0: read_header_as<E8M0>(layout, chunk, groups, quant); break;
    case Scales::kE4M3: read_header_as<E4M3>(layout, chunk, groups, quant); break;
    case Scales::kInt8UnderF16:
      read_header_as<Int8, Int8, F16>(layout, chunk, groups, quant);
      break;
    case Scales::kUint4UnderF16:
      read_header_as<Field<0, 0xF>, Field<4, 0xF>, F16>(layout, chunk, groups, quant);
      break;
    case Scales::kOddUnderF16:
      read_header_as<OddNibbles, OddNibbles, F16>(layout, chunk, groups, quant);
      break;
  }
  return groups;
}

}  // namespace subtile::cpu::SUBTILE_CPU_LEVEL
