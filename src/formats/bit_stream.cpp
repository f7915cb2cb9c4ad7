#include "formats/bit_stream.hpp"

#include <algorithm>
#include <array>
#include <bit>

namespace subtile {
namespace {

static_assert(std::endian::native == std::endian::little, "every format is little-endian");

// Eight fields fill a whole number of bytes at any width.
constexpr int kVec8 = 8;

template <int Bits>
void unpack_vec8s(const std::uint8_t* __restrict source, std::int64_t vec8s,
                  std::uint8_t* __restrict codes) {
  if constexpr (Bits == 2 || Bits == 4 || Bits == 8) {
    constexpr int kFields = 8 / Bits;
    for (std::int64_t byte = 0; byte < vec8s * Bits; ++byte) {
      for (int field = 0; field < kFields; ++field) {
        codes[byte * kFields + field] = source[byte] >> field * Bits & ((1 << Bits) - 1);
      }
    }
  } else {
    for (std::int64_t vec8 = 0; vec8 < vec8s; ++vec8) {
      std::uint64_t fields;
      std::memcpy(&fields, source + vec8 * Bits, sizeof fields);
      fields = spread_fields<Bits>(fields);
      std::memcpy(codes + vec8 * kVec8, &fields, sizeof fields);
    }
  }
}

template <int Bits>
void pack_vec8s(const std::uint8_t* __restrict codes, std::int64_t vec8s,
                std::byte* __restrict target) {
  for (std::int64_t vec8 = 0; vec8 < vec8s; ++vec8) {
    std::uint64_t fields = 0;
    for (int field = 0; field < kVec8; ++field) {
      fields |= std::uint64_t{codes[vec8 * kVec8 + field]} << field * Bits;
    }
    std::memcpy(target + vec8 * Bits, &fields, Bits);
  }
}

constexpr std::array kUnpackers{unpack_vec8s<1>, unpack_vec8s<2>, unpack_vec8s<3>, unpack_vec8s<4>,
                                unpack_vec8s<5>, unpack_vec8s<6>, unpack_vec8s<7>, unpack_vec8s<8>};
constexpr std::array kPackers{pack_vec8s<1>, pack_vec8s<2>, pack_vec8s<3>, pack_vec8s<4>,
                              pack_vec8s<5>, pack_vec8s<6>, pack_vec8s<7>, pack_vec8s<8>};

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

  // A vec8 is read as a whole word, which must lie inside the stream.
  const std::int64_t first_byte = (first_bit + done * bits) / 8;
  const std::int64_t readable = (std::ssize(stream) - first_byte - 8 + bits) / bits;
  const std::int64_t vec8s = std::clamp<std::int64_t>(readable, 0, (count - done) / kVec8);
  kUnpackers[bits - 1](reinterpret_cast<const std::uint8_t*>(stream.data()) + first_byte, vec8s,
                       codes.data() + done);
  done += vec8s * kVec8;

  while (done < count) unpack_one();
}

void pack_fields(std::span<const std::uint8_t> codes, int bits, std::span<std::byte> stream) {
  const std::int64_t count = std::ssize(codes);
  const std::int64_t vec8s = count / kVec8;
  kPackers[bits - 1](codes.data(), vec8s, stream.data());
  std::fill(stream.begin() + vec8s * bits, stream.begin() + (count * bits + 7) / 8, std::byte{});
  for (std::int64_t index = vec8s * kVec8; index < count; ++index) {
    write_field(stream, index * bits, bits, codes[index]);
  }
}

}  // namespace subtile
