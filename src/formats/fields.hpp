#pragma once

// Where the codes or zero points of a format lie in their array, and how any processor reads them.

#include <cstddef>
#include <cstdint>
#include <span>

#include <subtile/core/host_device.hpp>

#include "formats/bit_stream.hpp"

namespace subtile {

/// A matrix of fields of 1 to 8 bits, with a row for each row of the weights. It is stored as
/// lines: streams of bits that run through 32-bit words from their lowest bit.
struct Fields {
  static constexpr int kWordBits = 32;

  /// How each eight neighbours of a line are stored.
  enum class Order {
    kPlain,
    kSwappedPairs,  ///< 1, 0, 3, 2, 5, 4, 7, 6
    kEvenFirst,     ///< 0, 2, 4, 6, 1, 3, 5, 7
  };

  /// Of any alignment. All beyond their end reads as zero.
  std::span<const std::byte> bytes;
  int bits = 8;
  /// From the start of one line to that of the next.
  std::int64_t line_bits = 0;
  /// From one word of a line to its next. Lines that are a word apart interleave in this way.
  std::int64_t word_stride = 1;
  /// Whether a line holds a column, and not a row.
  bool is_transposed = false;
  /// Whether a field that would cross into the next word starts there instead.
  bool is_padded = false;
  Order order = Order::kPlain;
  /// Bits to invert. The top one turns two's complement into a code above the middle.
  std::uint32_t flip = 0;
  /// Whether one was subtracted from all the fields of a word at once, so that a field of 0 has
  /// borrowed from its neighbour. Fields that can cross words wrap each by itself.
  bool is_less_one = false;

  SUBTILE_HOST_DEVICE std::uint32_t mask() const { return (1U << bits) - 1; }

  /// Whether the fields of a row follow each other in memory.
  SUBTILE_HOST_DEVICE bool has_contiguous_rows() const {
    return !is_transposed && word_stride == 1;
  }

  /// The first bit of a field, counted along its line.
  SUBTILE_HOST_DEVICE std::int64_t bit_in_line(std::int64_t index) const {
    if (order == Order::kSwappedPairs) index ^= 1;
    if (order == Order::kEvenFirst) index = (index & ~7) | (index & 1) << 2 | (index & 7) >> 1;
    if (!is_padded) return index * bits;
    const int in_word = kWordBits / bits;
    return index / in_word * kWordBits + index % in_word * bits;
  }

  SUBTILE_HOST_DEVICE std::uint32_t at(std::int64_t row, std::int64_t column) const {
    const auto [index, shift] = is_transposed ? locate(column, row) : locate(row, column);
    std::uint32_t field = (word(index) + word_bias()) >> shift;
    if (shift + bits > kWordBits) field |= word(index + word_stride) << (kWordBits - shift);
    return ((field + field_bias()) & mask()) ^ flip;
  }

  /// The reverse, for bytes that may be written. On the host, no other thread may be writing the
  /// same words. On a device they may, and the words are aligned and whole.
  SUBTILE_HOST_DEVICE void set(std::int64_t row, std::int64_t column, std::uint32_t value) const {
    const auto [index, shift] = is_transposed ? locate(column, row) : locate(row, column);
    const std::uint32_t field = ((value ^ flip) - field_bias()) & mask();
    replace_bits(index, mask() << shift, field << shift);
    if (const int done = kWordBits - shift; done < bits)
      replace_bits(index + word_stride, mask() >> done, field >> done);
  }

  /// Whether each row is a plain stream of fields that starts on a byte, with pairs swapped or not.
  SUBTILE_HOST_DEVICE bool has_streams() const {
    return has_contiguous_rows() && line_bits % 8 == 0 && !is_padded && !is_less_one &&
           order != Order::kEvenFirst;
  }

  /// Where `has_streams`: sets the eight fields of a row from `first`, a multiple of 8.
  SUBTILE_HOST_DEVICE void set_vec8(std::int64_t row, std::int64_t first,
                                    const std::uint8_t* values) const {
    const int swap = order == Order::kSwappedPairs ? 1 : 0;
    std::uint64_t fields = 0;
    SUBTILE_UNROLL
    for (int i = 0; i < 8; ++i) fields |= std::uint64_t{values[i] ^ flip} << (i ^ swap) * bits;
    std::byte* const target = writable() + (row * line_bits + first * bits) / 8;
    for (int byte = 0; byte < bits; ++byte)
      target[byte] = static_cast<std::byte>(fields >> 8 * byte);
  }

  /// The eight fields of a row from `first`, one in each byte. Pairs that are swapped stay whole.
  SUBTILE_HOST_DEVICE std::uint64_t vec8(std::int64_t row, std::int64_t first) const {
    std::uint64_t fields = 0;
    if (is_transposed || is_padded || is_less_one || order == Order::kEvenFirst) {
      for (int i = 0; i < 8; ++i) fields |= std::uint64_t{at(row, first + i)} << 8 * i;
      return fields;
    }
    const auto [index, shift] = locate_bit(row, first * bits);
    const int end = shift + 8 * bits;
    const std::uint64_t low = word(index);
    const std::uint64_t middle = end > kWordBits ? word(index + word_stride) : 0;
    fields = (low | middle << kWordBits) >> shift;
    if (end > 64) fields |= std::uint64_t{word(index + 2 * word_stride)} << (64 - shift);
    fields = spread(fields);
    if (order == Order::kSwappedPairs) {
      constexpr std::uint64_t kEvenBytes = 0x00FF00FF00FF00FF;
      fields = (fields & kEvenBytes) << 8 | (fields >> 8 & kEvenBytes);
    }
    return fields ^ flip * kOneInEachByte;
  }

 private:
  struct Place {
    std::int64_t word;
    int shift;
  };

  SUBTILE_HOST_DEVICE Place locate(std::int64_t line, std::int64_t index) const {
    return locate_bit(line, bit_in_line(index));
  }

  SUBTILE_HOST_DEVICE Place locate_bit(std::int64_t line, std::uint64_t bit) const {
    const std::uint64_t start = line * line_bits;
    bit += start % kWordBits;
    return {static_cast<std::int64_t>(start / kWordBits + bit / kWordBits * word_stride),
            static_cast<int>(bit % kWordBits)};
  }

  SUBTILE_HOST_DEVICE std::uint32_t word(std::int64_t index) const {
    const std::int64_t left = static_cast<std::int64_t>(bytes.size()) - 4 * index;
#ifdef __CUDA_ARCH__
    // A GPU takes a copy of unknown alignment byte by byte.
    if (left >= 4 && reinterpret_cast<std::uintptr_t>(bytes.data()) % 4 == 0)
      return reinterpret_cast<const std::uint32_t*>(bytes.data())[index];
#else
    if (left >= 4) return load_at<std::uint32_t>(bytes, index);
#endif
    std::uint32_t value = 0;
    for (int byte = 0; byte < 4 && byte < left; ++byte)
      value |= std::uint32_t{load_at<std::uint8_t>(bytes, 4 * index + byte)} << 8 * byte;
    return value;
  }

  /// What undoes `is_less_one`: it is added to a word if fields borrow, and otherwise to a field.
  SUBTILE_HOST_DEVICE bool borrows() const { return is_less_one && (bits & (bits - 1)) == 0; }
  SUBTILE_HOST_DEVICE std::uint32_t word_bias() const { return borrows() ? ~0U / mask() : 0; }
  SUBTILE_HOST_DEVICE std::uint32_t field_bias() const { return is_less_one && !borrows() ? 1 : 0; }

  SUBTILE_HOST_DEVICE std::byte* writable() const { return const_cast<std::byte*>(bytes.data()); }

  SUBTILE_HOST_DEVICE void replace_bits(std::int64_t index, std::uint32_t which,
                                        std::uint32_t value) const {
#ifdef __CUDA_ARCH__
    auto* const target = reinterpret_cast<std::uint32_t*>(writable()) + index;
    atomicXor(target, (*target ^ value) & which);
#else
    const std::uint32_t changed = (((word(index) + word_bias()) & ~which) | value) - word_bias();
    const std::int64_t left = std::ssize(bytes) - 4 * index;
    for (int byte = 0; byte < 4 && byte < left; ++byte)
      writable()[4 * index + byte] = static_cast<std::byte>(changed >> 8 * byte);
#endif
  }

  SUBTILE_HOST_DEVICE std::uint64_t spread(std::uint64_t fields) const {
    switch (bits) {
      case 1: return spread_fields<1>(fields);
      case 2: return spread_fields<2>(fields);
      case 3: return spread_fields<3>(fields);
      case 4: return spread_fields<4>(fields);
      case 5: return spread_fields<5>(fields);
      case 6: return spread_fields<6>(fields);
      case 7: return spread_fields<7>(fields);
      default: return fields;
    }
  }
};

}  // namespace subtile
