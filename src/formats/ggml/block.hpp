#pragma once

// The parts that ggml's block types are made of. A block type is a struct with the layout of the
// bytes in the file, and with:
//
//     kSize, kEncoding       its weights, and what they are lowered to
//     kReach                 the largest weight under a `scale` of 1
//     kLargest               the largest that can be written, unless it is `kReach` · 65504
//     kFactor                if the encoding has a factor
//     value(i)               the reference decoder
//     lower(target)          the same for a whole block, quickly, on the host or a device
//     set_scale(s)           unless the scale is just a half called `scale`
//     encode(values)         if it can be written
//     choose_scale(values)   optionally, a first step of `encode`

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
    return bytes[byte_of(index)] >> bit_of(index) & kMask;
  }

  /// Eight fields from `first`, a multiple of 8, one in each byte.
  SUBTILE_HOST_DEVICE std::uint64_t octet(unsigned first) const {
    static_assert(Run == 1 || Run % 8 == 0);
    std::uint64_t word = 0;
    if constexpr (Run == 1) {
      memcpy(&word, &bytes[first / kFieldsInByte], Bits);
      return spread_fields<Bits>(word);
    } else {
      memcpy(&word, &bytes[byte_of(first)], sizeof word);
      return word >> bit_of(first) & kMask * kOneInEachByte;
    }
  }

  /// Takes each field from bit `shift` of a code.
  void pack(const std::uint8_t* __restrict codes, int shift = 0) {
    const auto fields_at = [&](int first) {
      std::uint64_t octet;
      memcpy(&octet, codes + first, sizeof octet);
      return octet >> shift & kMask * kOneInEachByte;
    };
    if constexpr (Run % 8 == 0) {
      for (int byte = 0; byte < Count / kFieldsInByte; byte += 8) {
        std::uint64_t word = 0;
        for (int field = 0; field < kFieldsInByte; ++field) {
          word |= fields_at(byte / Run * kFieldsInRun + field * Run + byte % Run) << field * Bits;
        }
        memcpy(&bytes[byte], &word, sizeof word);
      }
    } else if constexpr (Bits == 1 && Run == 1) {
      // The product moves the bit of byte j to bit 56 + j.
      for (int i = 0; i < Count / 8; ++i) bytes[i] = fields_at(8 * i) * 0x0102040810204080 >> 56;
    } else {
      *this = {};
      for (int i = 0; i < Count; ++i) bytes[byte_of(i)] |= (codes[i] >> shift & kMask) << bit_of(i);
    }
  }

 private:
  SUBTILE_HOST_DEVICE static unsigned byte_of(unsigned index) {
    return index / kFieldsInRun * Run + index % Run;
  }
  SUBTILE_HOST_DEVICE static unsigned bit_of(unsigned index) {
    return index % kFieldsInRun / Run * Bits;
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
