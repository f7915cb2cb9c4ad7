#include "formats/bit_stream.hpp"

#include <algorithm>
#include <array>
#include <bit>

namespace subtile {
namespace {

static_assert(std::endian::native == std::endian::little, "every format is little-endian");

// Eight fields fill a whole number of bytes at any width.
constexpr int kOctet = 8;

template <int Bits>
void unpack_octets(const std::uint8_t* __restrict source, std::int64_t octets,
                   std::uint8_t* __restrict codes) {
  if constexpr (Bits == 2 || Bits == 4 || Bits == 8) {
    constexpr int kFields = 8 / Bits;
    for (std::int64_t byte = 0; byte < octets * Bits; ++byte) {
      for (int field = 0; field < kFields; ++field) {
        codes[byte * kFields + field] = source[byte] >> field * Bits & ((1 << Bits) - 1);
      }
    }
  } else {
    for (std::int64_t octet = 0; octet < octets; ++octet) {
      std::uint64_t fields;
      std::memcpy(&fields, source + octet * Bits, sizeof fields);
      fields = spread_fields<Bits>(fields);
      std::memcpy(codes + octet * kOctet, &fields, sizeof fields);
    }
  }
}

template <int Bits>
void pack_octets(const std::uint8_t* __restrict codes, std::int64_t octets,
                 std::byte* __restrict target) {
  for (std::int64_t octet = 0; octet < octets; ++octet) {
    std::uint64_t fields = 0;
    for (int field = 0; field < kOctet; ++field) {
      fields |= std::uint64_t{codes[octet * kOctet + field]} << field * Bits;
    }
    std::memcpy(target + octet * Bits, &fields, Bits);
  }
}

constexpr std::array kUnpackers{unpack_octets<1>, unpack_octets<2>, unpack_octets<3>,
                                unpack_octets<4>, unpack_octets<5>, unpack_octets<6>,
                                unpack_octets<7>, unpack_octets<8>};
constexpr std::array kPackers{pack_octets<1>, pack_octets<2>, pack_octets<3>, pack_octets<4>,
                              pack_octets<5>, pack_octets<6>, pack_octets<7>, pack_octets<8>};

}  // namespace

void unpack_fields(std::span<const std::byte> stream, std::int64_t first_bit, int bits,
                   std::span<std::uint8_t> codes) {
  const std::int64_t count = std::ssize(codes);
  std::int64_t done = 0;
  const auto unpack_one = [&] {
    codes[done] = read_field(stream, first_bit + done * bits, bits);
    ++done;
  };
  while (done < count && (first_bit + done * bits) % 8 != 0) unpack_one();

  // An octet is read as a whole word, which must lie inside the stream.
  const std::int64_t first_byte = (first_bit + done * bits) / 8;
  const std::int64_t readable = (std::ssize(stream) - first_byte - 8 + bits) / bits;
  const std::int64_t octets = std::clamp<std::int64_t>(readable, 0, (count - done) / kOctet);
  kUnpackers[bits - 1](reinterpret_cast<const std::uint8_t*>(stream.data()) + first_byte, octets,
                       codes.data() + done);
  done += octets * kOctet;

  while (done < count) unpack_one();
}

void pack_fields(std::span<const std::uint8_t> codes, int bits, std::span<std::byte> stream) {
  const std::int64_t count = std::ssize(codes);
  const std::int64_t octets = count / kOctet;
  kPackers[bits - 1](codes.data(), octets, stream.data());
  std::fill(stream.begin() + octets * bits, stream.begin() + (count * bits + 7) / 8, std::byte{});
  for (std::int64_t index = octets * kOctet; index < count; ++index) {
    write_field(stream, index * bits, bits, codes[index]);
  }
}

}  // namespace subtile
