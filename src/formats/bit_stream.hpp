#pragma once

// Bytes of no alignment, and fields that follow each other from the lowest bit of the first byte.

#include <cstddef>
#include <cstdint>
#include <cstring>
#include <span>

#include <subtile/core/host_device.hpp>

namespace subtile {

/// Element `index` of an array of T.
template <class T>
SUBTILE_HOST_DEVICE T load_at(std::span<const std::byte> array, std::int64_t index) {
  T value;
  std::memcpy(&value, array.data() + index * sizeof value, sizeof value);
  return value;
}

template <class T>
SUBTILE_HOST_DEVICE void store_at(std::span<std::byte> array, std::int64_t index, const T& value) {
  std::memcpy(array.data() + index * sizeof value, &value, sizeof value);
}

/// The field of at most 8 bits that starts at `first_bit`.
inline int read_field(std::span<const std::byte> stream, std::int64_t first_bit, int bits) {
  const int shift = static_cast<int>(first_bit % 8);
  int window = load_at<std::uint8_t>(stream, first_bit / 8);
  if (shift + bits > 8) window |= load_at<std::uint8_t>(stream, first_bit / 8 + 1) << 8;
  return window >> shift & ((1 << bits) - 1);
}

inline void write_field(std::span<std::byte> stream, std::int64_t first_bit, int bits, int value) {
  const int shift = static_cast<int>(first_bit % 8);
  const int mask = ((1 << bits) - 1) << shift;
  for (int byte = 0; 8 * byte < shift + bits; ++byte) {
    std::byte& target = stream[first_bit / 8 + byte];
    target &= static_cast<std::byte>(~mask >> 8 * byte);
    target |= static_cast<std::byte>((value << shift & mask) >> 8 * byte);
  }
}

inline constexpr std::uint64_t kOneInEachByte = 0x0101010101010101;

/// The eight lowest fields of `fields`, one in each byte. Each step moves the upper half of every
/// run of fields to its place: runs of eight, of four, then of two.
template <int Bits>
SUBTILE_HOST_DEVICE constexpr std::uint64_t spread_fields(std::uint64_t fields) {
  constexpr std::uint64_t kFour = (std::uint64_t{1} << 4 * Bits) - 1;
  constexpr std::uint64_t kTwo = ((1U << 2 * Bits) - 1) * 0x0000000100000001;
  constexpr std::uint64_t kOne = ((1U << Bits) - 1) * 0x0001000100010001;
  if constexpr (Bits == 1) {
    // Shorter for one bit: copy the byte to every place, keep one bit of each, and carry it up.
    const std::uint64_t kept = (fields & 0xFF) * kOneInEachByte & 0x8040201008040201;
    return (kept + 0x7F * kOneInEachByte) >> 7 & kOneInEachByte;
  } else {
    fields = (fields & kFour) | (fields & kFour << 4 * Bits) << (32 - 4 * Bits);
    fields = (fields & kTwo) | (fields & kTwo << 2 * Bits) << (16 - 2 * Bits);
    return (fields & kOne) | (fields & kOne << Bits) << (8 - Bits);
  }
}

/// Gives each field from `first_bit` on a byte of `codes`.
void unpack_fields(std::span<const std::byte> stream, std::int64_t first_bit, int bits,
                   std::span<std::uint8_t> codes);

/// The reverse, from the start of `stream`. The rest of the last byte becomes zero.
void pack_fields(std::span<const std::uint8_t> codes, int bits, std::span<std::byte> stream);

}  // namespace subtile
