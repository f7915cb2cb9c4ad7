// test_floats.py judges every float code against ml_dtypes; these are the rules beyond that.

#include <gtest/gtest.h>

#include <cstdint>
#include <limits>
#include <type_traits>

#include "core/samples.hpp"
#include "subtile/core.hpp"

namespace subtile::testing {
namespace {

constexpr float kInfinity = std::numeric_limits<float>::infinity();
constexpr float kNan = std::numeric_limits<float>::quiet_NaN();

template <typename T, int Bits>
constexpr bool kIsNumberOf =
    sizeof_bits<T>::value == Bits && sizeof_bits_v<const T> == Bits && std::is_trivial_v<T> &&
    sizeof(T) == (Bits + 7) / 8 && !std::is_convertible_v<int, T> &&
    !std::is_convertible_v<float, T> && int(T(1)) == 1 && float(T(1.0F)) == 1;

static_assert(kIsNumberOf<bin1_t, 1> && kIsNumberOf<uint1b_t, 1>);
static_assert(kIsNumberOf<int2b_t, 2> && kIsNumberOf<uint2b_t, 2>);
static_assert(kIsNumberOf<int4b_t, 4> && kIsNumberOf<uint4b_t, 4>);
static_assert(kIsNumberOf<float_e2m1_t, 4> && kIsNumberOf<float_ue8m0_t, 8>);
static_assert(kIsNumberOf<float_e2m3_t, 6> && kIsNumberOf<float_e3m2_t, 6>);
static_assert(kIsNumberOf<float_e4m3_t, 8> && kIsNumberOf<float_e5m2_t, 8>);
static_assert(kIsNumberOf<half_t, 16> && kIsNumberOf<bfloat16_t, 16>);
static_assert(sizeof_bits_v<bool> == 8 && sizeof_bits_v<double> == 64);

static_assert(bin1_t(2) && bin1_t(0.5F) && !bin1_t(0) && !bin1_t::from_bits(2));
static_assert(std::is_convertible_v<bool, bin1_t>);

static_assert(float_e2m1_t::max() == 6 && float_e2m3_t::max() == 7.5F && float_e3m2_t::max() == 28);
static_assert(float_e4m3_t::lowest() == -448 && float_e5m2_t::max() == 57344);
static_assert(half_t::max() == 65504 && float_ue8m0_t::max() == 0x1p127F);
static_assert(half_t(-0.0F) == half_t(0) && half_t(-2) < half_t(1));
static_assert(half_t(int4b_t(-3)) == -3 && uint4b_t(half_t(9.5F)) == 9);

template <typename T>
void expect_twos_complement(int lowest, int max) {
  EXPECT_EQ(T::lowest(), lowest);
  EXPECT_EQ(T::max(), max);
  const int codes = max - lowest + 1;
  for (int value = lowest; value <= max; ++value) {
    const int code = (value + codes) % codes;
    EXPECT_EQ(T(value).bits(), code);
    EXPECT_EQ(T::from_bits(code + 5 * codes), value);
    EXPECT_EQ(T(value - 3LL * codes), value);
    EXPECT_EQ(T(value + (value < 0 ? -0.75F : 0.75F)), value);
  }
  EXPECT_EQ(T(kInfinity), max);
  EXPECT_EQ(T(-1e30), lowest);
  EXPECT_EQ(T(kNan), 0);
}

template <int... Bits>
void expect_twos_complement_at_widths() {
  (expect_twos_complement<Signed<Bits>>(-(1 << (Bits - 1)), (1 << (Bits - 1)) - 1), ...);
  (expect_twos_complement<Unsigned<Bits>>(0, (1 << Bits) - 1), ...);
}

TEST(IntegerSubbyte, HoldsEveryValueOfEveryWidth) {
  expect_twos_complement_at_widths<1, 2, 3, 4, 5, 6, 7, 8>();
}

TEST(NarrowFloat, SaturatesOnlyWithoutInfinity) {
  EXPECT_EQ(float_e2m1_t(-kInfinity), -6);
  EXPECT_EQ(float_e4m3_t(1e9), 448);
  EXPECT_EQ(float_e4m3_t(-kInfinity), -448);
  EXPECT_EQ(float_ue8m0_t(kInfinity), 0x1p127F);
  EXPECT_EQ(float_e5m2_t(61439), 57344);
  EXPECT_EQ(float_e5m2_t(61440), kInfinity);
  EXPECT_EQ(half_t(-1e300), -kInfinity);
  EXPECT_EQ(bfloat16_t(1e300), kInfinity);
}

TEST(NarrowFloat, GivesNanTheCodeThatCvtDoes) {
  for (const float nan : {kNan, -kNan, bit_cast<float>(0x7F800001)}) {
    EXPECT_EQ(half_t(nan).bits(), 0x7FFF);
    EXPECT_EQ(bfloat16_t(nan).bits(), 0x7FFF);
    EXPECT_EQ(float_e4m3_t(nan).bits(), 0x7F);
    EXPECT_EQ(float_e5m2_t(nan).bits(), 0x7F);
    EXPECT_EQ(float_ue8m0_t(nan).bits(), 0xFF);
    EXPECT_EQ(float_e2m1_t(nan), 6);
  }
}

TEST(NarrowFloat, ScalesCoverTheWholeExponentRange) {
  EXPECT_EQ(float_ue8m0_t::from_bits(0), 0x1p-127F);
  EXPECT_EQ(float_ue8m0_t::from_bits(107), 0x1p-20F);
  EXPECT_EQ(value_bits(float_ue8m0_t::from_bits(255)), value_bits(kNan));
  for (const float tiny : {0.0F, -0.0F, 0x1p-140F, 0x1.7p-127F}) {
    EXPECT_EQ(float_ue8m0_t(tiny).bits(), 0);
  }
  EXPECT_EQ(float_ue8m0_t(0x1.8p-127F).bits(), 1);
  EXPECT_EQ(float_ue8m0_t(-1).bits(), 255);
}

// Each input lies just beside a tie, and would land on it if it became the nearest float first.
TEST(NarrowFloat, RoundsWideInputsOnce) {
  EXPECT_EQ(half_t(1 + 0x1p-11 + 0x1p-40), 1 + 0x1p-10F);
  EXPECT_EQ(half_t(-1 - 0x3p-11 + 0x1p-40), -1 - 0x1p-10F);
  EXPECT_EQ(float_e2m1_t(0.25 + 0x1p-50), 0.5F);
  EXPECT_EQ(bfloat16_t((1 << 30) + (1 << 22) + 1), 0x1.02p30F);
  EXPECT_EQ(bfloat16_t(-(1LL << 62) - (1LL << 54) - 1), -0x1.02p62F);
  EXPECT_EQ(bfloat16_t(INT64_MIN), -0x1p63F);
  EXPECT_EQ(float_ue8m0_t((3 << 29) - 1), 0x1p30F);
}

}  // namespace
}  // namespace subtile::testing
