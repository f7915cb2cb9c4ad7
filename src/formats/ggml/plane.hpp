#pragma once

// The arrays of codes that ggml's blocks are made of. Each is read a field at a time by the
// reference decoder, and eight at a time, as a vec8 with a field in each byte, by everything else.

#include <cstdint>
#include <cstring>

#include "formats/bit_stream.hpp"
#include "formats/lowered_block.hpp"

namespace subtile::ggml {

/// Eight bytes on a multiple of `Alignment`.
template <int Alignment>
SUBTILE_HOST_DEVICE std::uint64_t load_eight(const void* bytes) {
#ifdef __CUDA_ARCH__
  // A GPU takes a copy of unknown alignment byte by byte.
  if constexpr (Alignment == 2) {
    const auto* halves = static_cast<const std::uint16_t*>(bytes);
    return (halves[0] | std::uint32_t{halves[1]} << 16) |
           std::uint64_t{halves[2] | std::uint32_t{halves[3]} << 16} << 32;
  }
#endif
  std::uint64_t word;
  memcpy(&word, bytes, sizeof word);
  return word;
}

/// `Count` fields of `Bits`, interleaved for vectors of `Run` bytes: the lowest fields of a run's
/// bytes come first, then the next ones up. With 4 bits and a run of 16, byte j has fields j and
/// j + 16. A run of 1 is a plain stream of bits.
template <int Count, int Bits, int Run, int Alignment = 2>
struct alignas(Alignment) Plane {
  static constexpr int kBits = Bits;
  static constexpr int kFieldsInByte = 8 / Bits;
  static constexpr int kFieldsInRun = Run * kFieldsInByte;
  static constexpr int kMask = (1 << Bits) - 1;
  static_assert(Count % kFieldsInRun == 0, "a plane is a whole number of runs");

  std::uint8_t bytes[Count / kFieldsInByte];

  SUBTILE_HOST_DEVICE int operator[](unsigned index) const {
    return bytes[byte_of(index)] >> bit_of(index) & kMask;
  }

  /// Sets a field that was zero to the low bits of `value`.
  SUBTILE_HOST_DEVICE void set(unsigned index, unsigned value) {
    bytes[byte_of(index)] |= (value & kMask) << bit_of(index);
  }

  /// The fields from `first`, a multiple of 8.
  SUBTILE_HOST_DEVICE std::uint64_t vec8(unsigned first) const {
    static_assert(Run == 1 || Run % 8 == 0);
    if constexpr (Run == 1) {
      std::uint64_t word = 0;
      memcpy(&word, &bytes[first / kFieldsInByte], Bits);
      return spread_fields<Bits>(word);
    } else {
      return load_eight<Alignment>(&bytes[byte_of(first)]) >> bit_of(first) &
             kMask * kOneInEachByte;
    }
  }

  /// Takes every field from bit `shift` of a code.
  SUBTILE_HOST_DEVICE void pack(const std::uint8_t* __restrict codes, int shift = 0) {
    const auto fields_at = [&](int first) {
      return load_eight<1>(codes + first) >> shift & kMask * kOneInEachByte;
    };
    if constexpr (Run % 8 == 0) {
      SUBTILE_ROLLED
      for (int byte = 0; byte < Count / kFieldsInByte; byte += 8) {
        std::uint64_t word = 0;
        for (int field = 0; field < kFieldsInByte; ++field) {
          word |= fields_at(byte / Run * kFieldsInRun + field * Run + byte % Run) << field * Bits;
        }
        memcpy(&bytes[byte], &word, sizeof word);
      }
    } else if constexpr (Bits == 1 && Run == 1) {
      // The product moves the bit of byte j to bit 56 + j.
      SUBTILE_ROLLED
      for (int i = 0; i < Count / 8; ++i) bytes[i] = fields_at(8 * i) * 0x0102040810204080 >> 56;
    } else {
      *this = {};
      for (int i = 0; i < Count; ++i) set(i, codes[i] >> shift);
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

/// Signed bytes, whose codes are 128 more.
template <int Count>
struct alignas(2) SignedPlane {
  std::int8_t values[Count];

  SUBTILE_HOST_DEVICE std::uint64_t vec8(unsigned first) const {
    return load_eight<2>(&values[first]) ^ 0x80 * kOneInEachByte;
  }

  SUBTILE_HOST_DEVICE void pack(const std::uint8_t* __restrict codes) {
    for (int i = 0; i < Count; ++i) values[i] = static_cast<std::int8_t>(codes[i] - 128);
  }
};

/// Stores `vec8_at(first)` for every eighth code. Unrolled, every shift is a constant and the
/// compiler joins neighbouring words into vectors.
template <int Count, class Vec8At>
SUBTILE_HOST_DEVICE void store_vec8s(std::uint8_t* codes, Vec8At vec8_at) {
#ifndef __CUDACC__
#pragma GCC unroll 32
#endif
  for (int first = 0; first < Count; first += 8) {
    const std::uint64_t vec8 = vec8_at(first);
    memcpy(codes + first, &vec8, sizeof vec8);
  }
}

}  // namespace subtile::ggml
