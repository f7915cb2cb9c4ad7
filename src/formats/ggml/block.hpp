#pragma once

// The parts that ggml's block types are made of. A block type is a struct with the layout of the
// bytes in the file, and with:
//
//     kSize, kEncoding    its weights, and what they are lowered to
//     kReach              the largest weight under a `scale` of 1
//     kFactor             if the encoding has a factor
//     value(i)            the reference decoder
//     lower(target)       the same for a whole block, quickly, on the host or a device
//     set_scale(s)        unless the scale is just a half called `scale`
//     encode(values)      if it can be written

#include <cstdint>
#include <cstring>

#include <subtile/core/host_device.hpp>
#include <subtile/core/narrow_float.hpp>

#include "formats/bit_stream.hpp"
#include "formats/encoding.hpp"

namespace subtile::ggml {

/// Where one block's terms go in a `LoweredRow`.
struct LoweredBlock {
  std::uint8_t* codes;
  float* scales;
  float* offsets;
  float* super_scale;
  float* super_minimum;
};

/// `Count` fields of `Bits`, interleaved for vectors of `Run` bytes: the lowest fields of a run's
/// bytes come first, then the next ones up. With 4 bits and a run of 16, byte j has fields j and
/// j + 16. A run of 1 is a plain stream of bits.
template <int Count, int Bits, int Run>
struct Plane {
  static constexpr int kFieldsInByte = 8 / Bits;
  static constexpr int kFieldsInRun = Run * kFieldsInByte;
  static constexpr int kMask = (1 << Bits) - 1;
  static_assert(Count % kFieldsInRun == 0, "a plane is a whole number of runs");

  std::uint8_t bytes[Count / kFieldsInByte];

  SUBTILE_HOST_DEVICE int operator[](unsigned index) const {
    const unsigned in_run = index % kFieldsInRun;
    return bytes[index / kFieldsInRun * Run + in_run % Run] >> in_run / Run * Bits & kMask;
  }

  /// Eight fields from `first`, a multiple of 8, one in each byte.
  SUBTILE_HOST_DEVICE std::uint64_t octet(unsigned first) const {
    static_assert(Run == 1 || Run % 8 == 0);
    std::uint64_t word = 0;
    if constexpr (Run == 1) {
      memcpy(&word, &bytes[first / kFieldsInByte], Bits);
      return spread_fields<Bits>(word);
    } else {
      const unsigned in_run = first % kFieldsInRun;
      memcpy(&word, &bytes[first / kFieldsInRun * Run + in_run % Run], sizeof word);
      return word >> in_run / Run * Bits & kMask * kOneInEachByte;
    }
  }

  /// Takes each field from bit `shift` of a code.
  void pack(const std::uint8_t* __restrict codes, int shift = 0) {
    for (int run = 0; run < Count / kFieldsInRun; ++run) {
      for (int byte = 0; byte < Run; ++byte) {
        std::uint8_t fields = 0;
        for (int field = 0; field < kFieldsInByte; ++field) {
          const std::uint8_t code = codes[run * kFieldsInRun + field * Run + byte];
          fields |= (code >> shift & kMask) << field * Bits;
        }
        bytes[run * Run + byte] = fields;
      }
    }
  }
};

/// Stores `octet_at(first)` for every eighth code. Unrolled, every shift is a constant and the
/// compiler joins neighbouring words into vectors.
template <int Count, class OctetAt>
SUBTILE_HOST_DEVICE void store_octets(std::uint8_t* codes, OctetAt octet_at) {
#ifndef __CUDACC__
#pragma GCC unroll 32
#endif
  for (int first = 0; first < Count; first += 8) {
    const std::uint64_t octet = octet_at(first);
    memcpy(codes + first, &octet, sizeof octet);
  }
}

template <int Count, int Bits, int Run>
SUBTILE_HOST_DEVICE void unpack(const Plane<Count, Bits, Run>& plane, std::uint8_t* codes) {
  store_octets<Count>(codes, [&](int first) { return plane.octet(first); });
}

/// For codes whose low and high bits lie in two planes.
template <int Count, int LowBits, int Run, class HighPlane>
SUBTILE_HOST_DEVICE void unpack(const Plane<Count, LowBits, Run>& low, const HighPlane& high,
                                std::uint8_t* codes) {
  store_octets<Count>(codes,
                      [&](int first) { return low.octet(first) | high.octet(first) << LowBits; });
}

}  // namespace subtile::ggml
