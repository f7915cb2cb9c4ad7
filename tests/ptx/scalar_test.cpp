// The host meanings, against each instruction's definition worked out one bit at a time.

#include <gtest/gtest.h>

#include <algorithm>
#include <cstdint>
#include <type_traits>
#include <utility>

#include "core/samples.hpp"
#include "subtile/core/narrow_float.hpp"
#include "subtile/ptx.hpp"

namespace subtile::ptx {
namespace {

using testing::mix;

static_assert(shr(-8, 1) == -4 && shr(-8LL, 64) == -1 && shr(-8L, 0xFFFFFFFF) == -1);
static_assert(shr(0x80000000U, 31) == 1 && shr(0x80000000U, 32) == 0);
static_assert(bit_cast<std::uint32_t>(shr(-1.0F, 4)) == 0x0BF80000);
static_assert(shl(half_t::from_bits(0x0F00), 2) == 1);
static_assert(std::is_same_v<decltype(shr(short{}, 1)), short>);

constexpr std::uint32_t kLow = 0x33221100;
constexpr std::uint32_t kHigh = 0x77665544;
static_assert(prmt(kLow, kHigh, 0xABCD0527) == 0x00552277);
static_assert(prmt(0x00007F80, 0, 0x9180) == 0x007FFF80);
static_assert(prmt(1.0F, 0, 0x0032) % 0x10000 == 0x3F80);
// libcu++'s signatures, which a program may take the address of.
template <typename T>
using Permute = std::uint32_t (*)(T, T, std::uint32_t);
static_assert(Permute<std::int32_t>{prmt}(-2, 5, 0x0410) == 0xFE05FFFE);
static_assert(Permute<float>{prmt_rc16}(1.0F, 0.0F, 1) == 0x3F803F80);
static_assert(prmt_f4e<std::uint32_t>(kLow, kHigh, 0) == kLow);

static_assert(dp4a(0xFF020304U, 0xFF010101U, 10U) == 255 * 255 + 19);
static_assert(dp4a(-1, -1, 0) == 4 && dp4a(-1, ~0U, 0) == -1020 && dp4a(0x0200U, -1, 1) == -1);
static_assert(dp4a(1, 1, INT32_MAX) == INT32_MIN && dp4a(1U, 2U, UINT32_MAX) == 1);

template <typename Bit>
std::uint64_t assemble(int width, Bit bit) {
  std::uint64_t result = 0;
  for (int i = 0; i < width; ++i) result |= std::uint64_t{bit(i)} << i;
  return result;
}

bool bit_of(std::uint64_t bits, std::int64_t i) { return 0 <= i && i < 64 && (bits >> i & 1) != 0; }

// Zero to 70, and counts that look small in their low 8 or 16 bits, or negative.
template <typename Check>
void for_each_count(Check check) {
  for (std::uint32_t count = 0; count <= 70; ++count) check(count);
  for (const std::uint32_t count : {255U, 256U, 259U, 0x10001U, 0x80000000U, ~0U}) check(count);
}

template <typename T>
void expect_shifts() {
  using Bits = subtile::detail::UnsignedOfSize<sizeof(T)>;
  constexpr int kWidth = 8 * sizeof(T);
  for (int seed = 0; seed < 16; ++seed) {
    const auto bits = static_cast<Bits>(mix(seed));
    const bool fill = std::is_integral_v<T> && std::is_signed_v<T> && bit_of(bits, kWidth - 1);
    for_each_count([&](std::int64_t count) {
      EXPECT_EQ(bit_cast<Bits>(shr(bit_cast<T>(bits), count)), assemble(kWidth, [&](int i) {
                  return i + count < kWidth ? bit_of(bits, i + count) : fill;
                }));
      EXPECT_EQ(bit_cast<Bits>(shl(bit_cast<T>(bits), count)),
                assemble(kWidth, [&](int i) { return bit_of(bits, i - count); }));
    });
  }
}

TEST(Ptx, ShiftsClampTheirCount) {
  expect_shifts<std::int16_t>();
  expect_shifts<std::uint16_t>();
  expect_shifts<half_t>();
  expect_shifts<std::int32_t>();
  expect_shifts<std::uint32_t>();
  expect_shifts<float>();
  expect_shifts<long>();
  expect_shifts<long long>();
  expect_shifts<std::uint64_t>();
  expect_shifts<double>();
}

TEST(Ptx, FunnelShiftsClampOrWrap) {
  for_each_count([](std::uint32_t count) {
    const std::uint64_t both = mix(count);
    const auto low = static_cast<std::uint32_t>(both);
    const auto high = static_cast<std::uint32_t>(both >> 32);
    const auto from = [&](std::uint32_t first) {
      return assemble(32, [&](int i) { return bit_of(both, first + i); });
    };
    EXPECT_EQ(shf_r_clamp(low, high, count), from(std::min(count, 32U)));
    EXPECT_EQ(shf_l_clamp(low, high, count), from(32 - std::min(count, 32U)));
    EXPECT_EQ(shf_r_wrap(low, high, count), from(count % 32));
    EXPECT_EQ(shf_l_wrap(low, high, count), from(32 - count % 32));
  });
}

TEST(Ptx, PermuteModesPickTheirBytes) {
  constexpr std::uint32_t kSelectors[4][6] = {{0x3210, 0x5670, 0x0000, 0x3210, 0x0000, 0x1010},
                                              {0x4321, 0x6701, 0x1111, 0x3211, 0x1110, 0x3232},
                                              {0x5432, 0x7012, 0x2222, 0x3222, 0x2210, 0x1010},
                                              {0x6543, 0x0123, 0x3333, 0x3333, 0x3210, 0x3232}};
  for (std::uint32_t selector = 0; selector < 16; ++selector) {
    const std::uint32_t results[] = {
        prmt_f4e(kLow, kHigh, selector), prmt_b4e(kLow, kHigh, selector),
        prmt_rc8(kLow, kHigh, selector), prmt_ecl(kLow, kHigh, selector),
        prmt_ecr(kLow, kHigh, selector), prmt_rc16(kLow, kHigh, selector)};
    for (int mode = 0; mode < 6; ++mode) {
      EXPECT_EQ(results[mode], prmt(kLow, kHigh, kSelectors[selector % 4][mode])) << mode;
    }
  }
}

// The three constants run through all eight rows, so applying a table to them gives it back.
template <int... Tables>
constexpr bool tables_come_back(std::integer_sequence<int, Tables...>) {
  return ((lop3<Tables>(0xF0F0F0F0, 0xCCCCCCCC, 0xAAAAAAAA) == Tables * 0x01010101U) && ...);
}
static_assert(tables_come_back(std::make_integer_sequence<int, 256>{}));
static_assert(lop3<~kLop3A | (kLop3B & kLop3C)>(kLow, kHigh, 0xFF00) == (~kLow | (kHigh & 0xFF00)));

template <typename T>
void expect_bit_fields(std::uint32_t position, std::uint32_t length) {
  using Bits = std::make_unsigned_t<T>;
  constexpr int kWidth = 8 * sizeof(T);
  const auto a = static_cast<Bits>(mix(position * 71 + length));
  const auto b = static_cast<Bits>(mix(a));
  const int first = position % 256;
  const int end = std::min<int>(first + length % 256, kWidth);
  const bool fill = std::is_signed_v<T> && length % 256 != 0 && bit_of(a, end - 1);
  EXPECT_EQ(static_cast<Bits>(bfe(static_cast<T>(a), position, length)),
            assemble(kWidth, [&](int i) { return first + i < end ? bit_of(a, first + i) : fill; }));
  EXPECT_EQ(static_cast<Bits>(bfi<T>(a, b, position, length)), assemble(kWidth, [&](int i) {
              return first <= i && i < end ? bit_of(a, i - first) : bit_of(b, i);
            }));
}

TEST(Ptx, BitFieldsStopAtTheTopOfTheWord) {
  for_each_count([](std::uint32_t position) {
    for_each_count([position](std::uint32_t length) {
      expect_bit_fields<std::int32_t>(position, length);
      expect_bit_fields<std::uint32_t>(position, length);
      expect_bit_fields<std::int64_t>(position, length);
      expect_bit_fields<std::uint64_t>(position, length);
      const auto mask = [](std::int64_t first, std::int64_t width) {
        return assemble(32, [&](int i) { return first <= i && i < first + width; });
      };
      EXPECT_EQ(bmsk_clamp(position, length), mask(position, length));
      EXPECT_EQ(bmsk_wrap(position, length), mask(position % 32, length % 32));
    });
  });
}

}  // namespace
}  // namespace subtile::ptx
