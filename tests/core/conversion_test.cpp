// The routes that the device takes, run on the host against the scalar conversions.

#include <gtest/gtest.h>

#include <cmath>
#include <cstdint>
#include <utility>

#include "core/samples.hpp"
#include "subtile/core.hpp"

namespace subtile::testing {
namespace {

static_assert(pair_bits(Pair<half_t>{1, -2}) == 0xC0003C00);
static_assert(pair_from_bits<bfloat16_t>(0xC0003F80) == pack_pair<bfloat16_t>(1, -2));
static_assert(broadcast_low(Pair<half_t>{1, 2}) == Pair<half_t>{1, 1});
static_assert(broadcast_high(Pair<half_t>{1, 2}) == Pair<half_t>{2, 2});
static_assert(fields_to_pair<half_t, 4, 12, 8>(0xF0001000) == Pair<half_t>{-7, 7});
static_assert(convert<int4b_t>(Array<half_t, 4>{2.5, 3.5, -100, 100}) ==
              Array<int4b_t, 4>{2, 4, -8, 7});
static_assert(convert<uint2b_t>(Array<int, 3>{-1, 2, 1 << 30}) == Array<uint2b_t, 3>{0, 2, 3});

// A route from a word to a pair, and the value that it should give for each field.
struct Route {
  std::uint32_t (*run)(std::uint32_t word);
  float (*value)(std::uint32_t code);
};

template <typename T>
void expect_every_code(int bits, int position, int stride, Route route) {
  const std::uint32_t mask = (1U << bits) - 1;
  for (std::uint32_t low = 0; low <= mask; ++low) {
    const std::uint32_t high = mask - low;
    const std::uint32_t noise = mix32(low) & ~((mask << stride | mask) << position);
    const auto pair = pair_from_bits<T>(route.run(noise | (high << stride | low) << position));
    ASSERT_EQ(value_bits(pair[0]), value_bits(route.value(low))) << bits << " bits at " << position;
    ASSERT_EQ(value_bits(pair[1]), value_bits(route.value(high)))
        << bits << " bits at " << position;
  }
}

template <auto Function>
std::uint32_t bits_from(std::uint32_t word) {
  return pair_bits(Function(word));
}

template <typename Number, int Zero = 0>
float value_of(std::uint32_t code) {
  return static_cast<float>(Number::from_bits(code)) - Zero;
}

template <typename T, int Bits, int Position>
void expect_integer_fields() {
  constexpr int kMiddle = 1 << (Bits - 1);
  constexpr int kZero = Bits == 8 ? 256 : 128;
  const Route routes[] = {
      {[](std::uint32_t word) {
         return pair_bits(fields_to_pair<T, Bits, Position, kMiddle>(word));
       },
       value_of<Unsigned<Bits>, kMiddle>},
      {[](std::uint32_t word) {
         return pair_bits(fields_to_pair<T, Bits, Position>(word, Pair<T>{kZero, kZero}));
       },
       value_of<Unsigned<Bits>, kZero>},
      {bits_from<signed_fields_to_pair<T, Bits, Position>>, value_of<Signed<Bits>>},
      {bits_from<biased_fields_to_pair<T, Bits, Position>>,
       value_of<Unsigned<Bits>, -kFieldBias<T, Bits, Position>>}};
  for (const Route& route : routes) expect_every_code<T>(Bits, Position, 16, route);
}

template <int Bits, int... Positions>
void expect_integer_fields_at(std::integer_sequence<int, Positions...>) {
  (expect_integer_fields<half_t, Bits, Positions>(), ...);
  (expect_integer_fields<bfloat16_t, Bits, Positions>(), ...);
}

template <int... Bits>
void expect_integer_fields_of_widths() {
  (expect_integer_fields_at<Bits>(std::make_integer_sequence<int, 17 - Bits>{}), ...);
}

TEST(Fields, IntegersAreExactAtEveryWidthAndPosition) {
  expect_integer_fields_of_widths<1, 2, 3, 4, 5, 6, 7, 8>();
}

template <typename F, int... Positions>
void expect_float_fields_at(std::integer_sequence<int, Positions...>) {
  (expect_every_code<half_t>(F::kBits, Positions, 16,
                             {bits_from<float_fields_to_pair<half_t, F, Positions>>, value_of<F>}),
   ...);
  (expect_every_code<bfloat16_t>(
       F::kBits, Positions, 16,
       {bits_from<float_fields_to_pair<bfloat16_t, F, Positions>>, value_of<F>}),
   ...);
}

TEST(Fields, SmallFloatsAreExactAtEveryPosition) {
  expect_float_fields_at<float_e2m1_t>(std::make_integer_sequence<int, 13>{});
  expect_float_fields_at<float_e2m3_t>(std::make_integer_sequence<int, 11>{});
  expect_float_fields_at<float_e3m2_t>(std::make_integer_sequence<int, 11>{});
}

template <typename T, typename F>
void expect_float8() {
  expect_every_code<T>(8, 0, 8, {bits_from<float8_to_pair<T, F, 0>>, value_of<F>});
  expect_every_code<T>(8, 16, 8, {bits_from<float8_to_pair<T, F, 1>>, value_of<F>});
  for (std::uint32_t code = 0; code <= F::max().bits(); ++code) {
    const std::uint32_t word = code * 0x01010101 | 0x00808000;
    EXPECT_EQ(pair_bits(finite_float8_to_pair<T, F, 0>(word)),
              pair_bits(float8_to_pair<T, F, 0>(word)));
    EXPECT_EQ(pair_bits(finite_float8_to_pair<T, F, 1>(word)),
              pair_bits(float8_to_pair<T, F, 1>(word)));
  }
}

TEST(Fields, EightBitFloatsKeepInfinityAndNan) {
  expect_float8<half_t, float_e4m3_t>();
  expect_float8<half_t, float_e5m2_t>();
  expect_float8<bfloat16_t, float_e4m3_t>();
  expect_float8<bfloat16_t, float_e5m2_t>();
}

template <typename To, typename From, int N>
int count_route_errors() {
  static_assert(detail::kConvertsByWords<To, From>);
  int errors = 0;
  for (int seed = 0; seed < 64; ++seed) {
    const auto source = scrambled_array<From, N>(seed);
    const auto by_words = detail::convert_by_words<To>(source);
    const auto by_elements = convert<To>(source);
    for (int i = 0; i < N; ++i) errors += value_bits(by_words[i]) != value_bits(by_elements[i]);
  }
  return errors;
}

template <typename To, typename... Froms>
int count_route_errors_from() {
  return (... + (count_route_errors<To, Froms, 32>() + count_route_errors<To, Froms, 5>()));
}

TEST(Convert, WordRoutesMatchElementByElement) {
  EXPECT_EQ(
      (count_route_errors_from<half_t, uint1b_t, int2b_t, Unsigned<3>, int4b_t, Signed<5>,
                               Unsigned<6>, Signed<7>, std::uint8_t, float_e3m2_t, float_e5m2_t>()),
      0);
  EXPECT_EQ((count_route_errors_from<bfloat16_t, Signed<3>, uint4b_t, std::int8_t, float_e2m1_t,
                                     float_e4m3_t, float>()),
            0);
  EXPECT_EQ((count_route_errors_from<std::int8_t, Signed<1>, uint2b_t, Signed<3>, int4b_t,
                                     Unsigned<5>, Signed<6>, Unsigned<7>, half_t>()),
            0);
  EXPECT_EQ((count_route_errors_from<int4b_t, bfloat16_t>()), 0);
  EXPECT_EQ((count_route_errors_from<float_e4m3_t, half_t>()), 0);
}

TEST(Convert, RoundsToTheNearestIntegerInRange) {
  for (std::uint32_t code = 0; code < 1 << 16; ++code) {
    const Array<half_t, 1> source{half_t::from_bits(code)};
    const float nearest = std::isnan(+source[0]) ? 0 : std::nearbyint(+source[0]);
    ASSERT_EQ(convert<std::int8_t>(source)[0], std::fmin(std::fmax(nearest, -128), 127));
    ASSERT_EQ(convert<Unsigned<3>>(source)[0], std::fmin(std::fmax(nearest, 0), 7));
  }
}

}  // namespace
}  // namespace subtile::testing
